"""The identities between the rules, and the published results on Baird's problem and the spiral."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from tests.rules import cases
from tests.rules.cases import BAIRD, on_baird

PHI = np.asarray(BAIRD.features)
TABLE = np.full(7, 1 / 7), np.zeros(7), 0.99 * np.eye(7)[[6] * 7]
C, B = PHI.T @ PHI / 7, PHI.T @ TABLE[2] @ PHI / 7


def stepped(matrix, start, step):
    return np.linalg.matrix_power(np.eye(len(start)) + step * matrix, 1000) @ start


def test_the_errors_at_bairds_start():
    assert BAIRD.td.value_error(BAIRD.start) == pytest.approx(5.318432, abs=1e-6)
    assert BAIRD.td.projected_bellman_error(BAIRD.start) == pytest.approx(8.221408, abs=1e-6)


@pytest.mark.slow
def test_td_diverges_as_in_figure_11_2():
    theta = np.asarray(jaxtd.mean_path(BAIRD.td, BAIRD.start, 1000, 0.01).theta)[0, -1]
    assert_allclose(theta, stepped(B - C, BAIRD.start, 0.01))
    assert_allclose(theta[[7, 6, 0]], [335.001209, 6.850030, 114.433716], atol=1e-6)
    run = jaxtd.mean_path(BAIRD.td, BAIRD.start, 1000, 2.0)
    assert run.outcome[0] == jaxtd.Outcome.DIVERGED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "top", "error"),
    [
        (jaxtd.TDC, {}, [B - C, -B.T], 1.935465),
        (jaxtd.TDC, {"regularization": 1}, [B - C, -B.T], 5.734009),
        (jaxtd.GTD2, {}, [0 * C, C - B.T], 1.935281),
    ],
)
def test_gradient_td_settles_as_in_figure_11_5(kind, options, top, error):
    rule = on_baird(kind, ratio=10, **options)
    run = jaxtd.mean_path(rule, BAIRD.start, 1000, 0.005)
    bottom = [10 * (B - C), -10 * (C + options.get("regularization", 0) * np.eye(8))]
    expected = stepped(np.block([top, bottom]), np.r_[BAIRD.start, np.zeros(8)], 0.005)
    assert_allclose(cases.states(run)[0, -1], expected, atol=1e-11)
    assert rule.value_error(run)[0, -1] == pytest.approx(error, abs=1e-6)
    if kind is jaxtd.TDC and not options:
        assert rule.projected_bellman_error(run)[0, -1] == pytest.approx(0.0073786, abs=1e-7)


@pytest.mark.slow
def test_emphatic_td_ends_as_in_figure_11_6():
    run = jaxtd.mean_path(on_baird(jaxtd.EmphaticTD), BAIRD.start, 20_000, 0.03)
    assert_allclose(run.theta[0, -1], 22 / 13 * np.array([1, 1, 1, 1, 1, 1, 4, -2]))


@pytest.mark.slow
def test_a_periodic_target_converges_from_a_period_of_77():
    rules = [on_baird(jaxtd.TargetTD, period=period) for period in (76, 77)]
    run = jaxtd.mean_path(rules, BAIRD.start, 76 * 77 * 40, 0.01, save=[100, 76 * 77 * 10])
    theta = target = BAIRD.start
    for count in range(1, 101):
        theta = theta + 0.01 * (B @ target - C @ theta)
        target = theta if count == 77 else target
    assert_allclose(cases.states(run)[1, 0, 0], np.r_[theta, target])
    errors = np.asarray(rules[0].value_error(run))[:, 0]
    assert (errors[:, 2] < errors[:, 1]).tolist() == [False, True]


@pytest.mark.slow
def test_a_polyak_target_takes_the_steps_of_its_rate():
    run = jaxtd.mean_path(on_baird(jaxtd.TargetTD, polyak=0.005), BAIRD.start, 1000, 0.01)
    matrix = np.block([[-C, B], [0.5 * np.eye(8), -0.5 * np.eye(8)]])
    assert_allclose(cases.states(run)[0, -1], stepped(matrix, np.tile(BAIRD.start, 2), 0.01))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "formula"])
def test_gradient_td_descends_the_projected_error_once_w_has_settled(kind):
    (d, rewards, onward), theta = cases.tables(), cases.point(3)[0]

    def settled(theta):
        values, jacobian, _ = cases.derivatives(kind)(theta)
        drive = jacobian.T @ (d * (rewards + onward @ values - values))
        w = np.linalg.solve(jacobian.T @ (d[:, None] * jacobian), drive)
        return w, w @ drive

    slope = [(settled(theta + x)[1] - settled(theta - x)[1]) / 2e-6 for x in 1e-6 * np.eye(3)]
    for make in (jaxtd.GTD2, jaxtd.TDC):
        rule = make(cases.process(), cases.value(kind)[0])
        field = cases.whole_field(rule, np.r_[theta, settled(theta)[0]])
        assert_allclose(field, np.r_[slope, 0, 0, 0] / -2, atol=1e-7)
    squared = jax.jit(jax.grad(lambda x: rule.projected_bellman_error(x) ** 2))
    assert_allclose(squared(theta), slope, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "number"), [("tdrc", "regularization"), ("target", "rate")])
def test_a_remedy_becomes_td_as_its_number_grows(name, number):
    rules, start = [cases.rule(name, **{number: x}) for x in (1e2, 1e4)], cases.point(3)[0]
    plain = jaxtd.mean_path(cases.rule("td"), start, 50_000, 2e-5).theta
    paths = np.asarray(jaxtd.mean_path(rules, start, 50_000, 2e-5).theta)
    gaps = np.abs(paths - np.asarray(plain)).max(axis=(1, 2, 3))
    assert gaps[1] < 1e-3 and gaps[0] / gaps[1] == pytest.approx(100, rel=0.1)


@pytest.mark.slow
def test_on_the_spiral_td_diverges_and_gradient_td_converges():
    td, start, _ = jaxtd.problems.spiral()
    assert not jaxtd.mean_path(td, start, 20_000, 1e-3).ok[0]
    for make in (jaxtd.GTD2, jaxtd.TDC):
        rule = make(td.process, td.value, ratio=10)
        errors = np.asarray(rule.value_error(jaxtd.mean_path(rule, start, 200_000, 1e-3)))[0]
        assert errors[-1] < errors[0] / 2 and (np.diff(errors) < 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["q", "dqn", "sarsa"])
def test_tabular_control_ends_at_the_values_of_value_iteration(name):
    for episodic in (False, True):
        _, rewards, onward = cases.tables(True, True, episodic)
        values = np.zeros(len(rewards))
        for _ in range(200):
            values = rewards + onward @ cases.next_values(name, values)
        rule = cases.rule(name, "tabular", True, episodic, weight_decay=0)
        run = jaxtd.mean_path(rule, np.zeros(len(values)), 10_000, 1.0)
        assert_allclose(run.theta[0, -1], values, atol=1e-12)
        assert rule.value_error(values) < 1e-12 and rule.bellman_error(values) < 1e-12


def test_emphatic_td_is_td_under_its_emphasis():
    rule, theta = cases.rule("emphatic", weight_decay=0), cases.point(3)[0]
    td = jaxtd.TD(cases.process(), rule.value, weights=rule.emphasis)
    assert jnp.sum(rule.emphasis) == pytest.approx(1 / (1 - cases.DISCOUNT))
    assert_allclose(rule.field(theta), np.asarray(td.field(theta)) / (1 - cases.DISCOUNT))
