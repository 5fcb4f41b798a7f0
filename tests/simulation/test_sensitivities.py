"""First derivatives of stiff solves, against matrix exponentials and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import simulate
from jaxtd.simulation import sensitivities
from tests import problems
from tests.simulation.reference import error, jit_once, network_solution, scipy_solution

pytestmark = pytest.mark.slow
TRANSITIONS = np.array([[0.2, 0.8, 0.0], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]])
FEATURES = np.diag([1e3, 1, 0.1]) @ np.array([[1.0, 0.5, 0], [2, -1, 1], [-1, 0.3, 2]])


def test_both_modes_match_a_closed_form_across_segments(monkeypatch):
    """Tsit5 would need ten million steps. The second start overflows, and must add nothing."""
    monkeypatch.setattr(sensitivities, "_STEPS", 100)
    value = jaxtd.Linear(FEATURES)

    def parts(point):
        td = jaxtd.TD(jaxtd.MRP(TRANSITIONS, point[3:6], 0.9), value).with_h(point[6])
        return td, point[:3], jnp.array([0, 2, 2, 1000]) * point[7]

    def solved(point):
        td, start, ts = parts(point)
        return simulate(td, jnp.stack([start, start + 1e200]), ts).theta[0]

    def exact(point):
        td, start, ts = parts(point)
        rates = FEATURES.T @ td.flow().operator.entries @ FEATURES
        limit = jnp.linalg.solve(FEATURES, td.process.true_values)
        decays = [jax.scipy.linalg.expm(-t * rates, max_squarings=40) for t in ts]
        return limit + jnp.stack(decays) @ (start - limit)

    point = np.array([0.5, -1, 1, 1, 0, -2, 0.2, 0.1])
    expected = jit_once(jax.jacfwd(exact))(point)
    for mode in jax.jacfwd, jax.jacrev:
        assert_allclose(jit_once(mode(solved))(point), expected, rtol=1e-5, atol=2e-6)


def test_a_network_with_weight_decay_is_right_and_has_the_right_gradient():
    """The tolerance is traced too."""
    plain, theta = problems.network()
    weights, direction = np.random.default_rng(0).normal(size=(2, theta.size))

    def loss(step, h, decay, rtol=1e-11):
        td = jaxtd.TD(plain.process, plain.value, weight_decay=decay)
        run = simulate(td.with_h(h), theta + step * direction, [30, 3000], "td", rtol, rtol / 100)
        return 1e45 * jnp.sum(run.theta[0] @ weights)  # beyond float32

    td = jaxtd.TD(plain.process, plain.value, weight_decay=1e-3)
    run = simulate(td, theta, [30, 3000])
    assert run.stiff[0]
    assert error(run.theta[0], network_solution(td, theta, [30, 3000])) < 1e-6
    point, gaps = np.array([0, td.h, 1e-3]), np.array([1e-5, 1e-5, 1e-7])
    expected = [loss(*(point + gap)) - loss(*(point - gap)) for gap in np.diag(gaps)]
    found = jit_once(jax.grad(loss, (0, 1, 2)))(*point, 1e-8)
    assert_allclose(found, np.array(expected) / (2 * gaps), rtol=2e-5)


def test_a_target_network_is_right_and_has_the_right_gradient():
    """The reference is written from the transitions and rewards, with θ̄ away from θ at first."""
    plain, theta = problems.network(width=6)
    mrp, value, ts = plain.process, plain.value, [30, 1000]
    weights, direction, offset = np.random.default_rng(0).normal(size=(3, theta.size))

    @jax.jit
    def field(state):
        theta, target = jnp.split(state, 2)
        values, pull_back = jax.vjp(value, theta)
        errors = mrp.rewards + mrp.discount * mrp.transitions @ value(target) - values
        return jnp.concatenate([pull_back(mrp.stationary * errors)[0], 0.5 * (theta - target)])

    def solve(step, rate, rtol=1e-11):
        rule, start = jaxtd.TargetTD(mrp, value, rate=rate), theta + step * direction
        return simulate(rule, start, ts, "td", rtol, rtol / 100, auxiliary=start + 0.1 * offset)

    def loss(*arguments):
        run = solve(*arguments)
        return jnp.sum((run.theta + 2 * run.auxiliary)[0] @ weights)

    run, truth = solve(0, 0.5, 1e-8), scipy_solution(field, np.r_[theta, theta + 0.1 * offset], ts)
    assert run.stiff[0] and run.steps[0] < 800
    assert error(np.concatenate([run.theta[0], run.auxiliary[0]], axis=1), truth) < 1e-6
    point = np.array([0, 0.5])
    expected = [(loss(*(point + gap)) - loss(*(point - gap))) / 2e-5 for gap in 1e-5 * np.eye(2)]
    assert_allclose(jit_once(jax.grad(loss, (0, 1)))(*point, 1e-8), expected, rtol=2e-5)


def test_a_float32_parameter_gets_its_gradient():
    """V = aθ with V* = 0 decays as exp(−a²t)."""

    def final(a):
        value = jaxtd.Formula(jax.tree_util.Partial(jnp.multiply, a), 1)
        td = jaxtd.TD(jaxtd.RawProcess([[1.0]], [0.0]), value)
        return simulate(td, [1.0], [1.0], method="implicit").theta.sum()

    assert_allclose(jit_once(jax.grad(final))(np.float32(1.5)), -3 * np.exp(-2.25), rtol=1e-6)
