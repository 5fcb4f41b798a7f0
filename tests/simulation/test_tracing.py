"""`jit`, `vmap` and derivatives through `simulate`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import simulate
from tests import problems
from tests.simulation.reference import STARTS, TIMES, jit_once

pytestmark = pytest.mark.slow
TRANSITIONS = np.array([[0.2, 0.8, 0.0], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]])
FEATURES = np.array([[1.0, 0.5], [2, -1], [-1, 0.3]])


def test_jit_and_vmap_match_the_eager_call_through_both_solvers():
    td, hs, ts = problems.example(), np.array([0.1, 0.4]), 1000 * TIMES
    traced = jax.jit(jax.vmap(lambda h: simulate(td.with_h(h), STARTS, ts)))(hs)
    eager = [simulate(td.with_h(h), STARTS, ts) for h in hs]
    assert np.all(traced.stiff)
    assert_array_equal(traced.steps, [run.steps for run in eager])
    assert_allclose(traced.theta, [run.theta for run in eager], atol=1e-10)
    assert "8 finished" in repr(traced)


def curved(theta):
    return FEATURES @ theta + 0.3 * jnp.sin(FEATURES @ theta)


def test_gradients_in_starts_rewards_and_h_match_finite_differences():
    """The second start overflows, and must add nothing to any derivative."""
    value = jaxtd.Formula(curved, 2)

    def loss(point):
        start, rewards, h = point[:2], point[2:5], point[5]
        td = jaxtd.TD(jaxtd.MRP(TRANSITIONS, rewards, 0.9), value).with_h(h)
        starts = jnp.stack([start, start + 1e200])
        theta = simulate(td, starts, [1, 4], rtol=1e-11, atol=1e-12).theta
        return jnp.sum(theta[0] ** 2)

    point = np.array([0.5, -1, 1, 0, -2, 0.2])
    expected = [(loss(point + step) - loss(point - step)) / 2e-4 for step in 1e-4 * np.eye(6)]
    assert np.abs(expected).min() > 1e-3
    assert_allclose(jit_once(jax.grad(loss))(point), expected, rtol=1e-5)


def test_forward_derivative_at_an_equilibrium_is_the_linearised_flow():
    """θ does not move there, so only the derivative can keep the steps short enough."""
    td = problems.example()
    final = jax.jacfwd(lambda start: simulate(td, start, [3], method="explicit").theta[0, 0])
    found = jit_once(final)(np.zeros(2))
    rates, modes = np.linalg.eig(td.process.matrix)
    assert_allclose(found, modes * np.exp(-3 * rates) @ np.linalg.inv(modes), atol=1e-7)


def test_batched_and_second_derivatives_match_a_closed_form():
    """θ̇ = −θ/2 − hΩθ turns θ by ht."""
    td = jaxtd.TD(jaxtd.RawProcess([[0.5, 1], [-1, 0.5]], [0, 0]), jaxtd.Tabular(2))

    def first(h):
        return simulate(td.with_h(h), [1.0, 0], [2.0]).theta[0, 0, 0]

    hs = np.array([0.3, 0.9])
    slopes, bends = jit_once(jax.vmap(lambda h: jax.jvp(jax.grad(first), (h,), (1.0,))))(hs)
    assert_allclose(slopes, -2 * np.sin(2 * hs) / np.e, rtol=1e-6)
    assert_allclose(bends, -4 * np.cos(2 * hs) / np.e, rtol=1e-6)
