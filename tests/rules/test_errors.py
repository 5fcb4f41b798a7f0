"""The value error, the Bellman error and the projected Bellman error."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from tests.rules import cases
from tests.rules.cases import BAIRD, N

NAMES = "value_error", "bellman_error", "projected_bellman_error"


def projected(jacobian, d, errors):
    columns = np.sqrt(d)[:, None] * jacobian
    return np.linalg.norm(columns @ np.linalg.lstsq(columns, np.sqrt(d) * errors)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [("td", "linear"), ("emphatic", "tabular")]
    + [
        pytest.param(*pair, marks=pytest.mark.slow)
        for pair in [
            ("gtd2", "formula"),
            ("target", "network"),
            ("dqn", "linear"),
        ]
    ],
)
def test_the_errors_are_their_formulas(name, kind):
    for setting in cases.SETTINGS:
        rule, control = cases.rule(name, kind, *setting), name in cases.CONTROL
        (d, rewards, onward), theta = (
            cases.tables(control, *setting),
            cases.point(rule.value.size)[0],
        )
        (values, jacobian, _), truth = cases.derivatives(kind, control)(theta), 0 * rewards
        for _ in range(200):
            truth = rewards + onward @ cases.next_values(name, truth)
        delta = rewards + onward @ cases.next_values(name, values) - values
        expected = (d @ (values - truth) ** 2) ** 0.5, (d @ delta**2) ** 0.5
        found = [getattr(rule, error)(theta) for error in NAMES]
        assert_allclose(found, [*expected, projected(jacobian, d, delta)], rtol=1e-9)


@pytest.mark.slow
def test_the_projection_depends_on_the_span_alone():
    rule, theta = cases.rule("td"), cases.point(3)[0]
    features, expected = np.asarray(rule.value.features), rule.projected_bellman_error(theta)
    mixing = np.c_[np.diag([1e-12, 1, 1e9]), [1, 1, 0], np.zeros(3)]
    dependent = jaxtd.TD(cases.process(), jaxtd.Linear(features @ mixing))
    assert_allclose(dependent.projected_bellman_error([*theta / [1e-12, 1, 1e9], 0, 7]), expected)
    wide = jaxtd.Formula(lambda x: features @ x.reshape(3, -1).mean(axis=1), 3003)
    error = jaxtd.TD(cases.process(), wide).projected_bellman_error
    assert_allclose(error(theta.repeat(1001)), expected)
    assert not re.search(r"3003, ?3003", str(jax.make_jaxpr(error)(theta.repeat(1001))))


@pytest.mark.slow
def test_a_run_has_errors_until_it_diverges():
    run = jaxtd.mean_path(BAIRD.td, BAIRD.start, 1000, 2.0)
    theta = np.asarray(run.theta)
    for name in NAMES:
        errors = np.asarray(getattr(BAIRD.td, name)(run))
        assert np.isnan(errors).any() and np.nanmax(errors) > 1e90
        assert (np.isnan(errors) == np.isnan(theta).any(axis=-1)).all()
        assert_allclose(errors[0, 3], getattr(BAIRD.td, name)(theta[0, 3]))
    assert np.isnan(cases.rule("gtd2", "formula").projected_bellman_error([np.nan, 0, 0]))


def test_errors_neither_overflow_nor_underflow():
    for size in (1e-200, 1e200):
        assert BAIRD.td.value_error(size * BAIRD.start) / size == pytest.approx(5.318432)


@pytest.mark.slow
def test_a_traced_td_whose_h_was_changed_has_no_errors():
    td = jaxtd.TD(jaxtd.ring(N), jaxtd.Tabular(N))
    error = jax.jit(lambda td: td.bellman_error(jnp.zeros(N)))
    assert error(td) == pytest.approx(N**-0.5) and np.isnan(error(td.with_h(0.01)))
