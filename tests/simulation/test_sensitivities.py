"""First derivatives of stiff solves, against matrix exponentials and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import simulate
from jaxtd.simulation import sensitivities
from tests import problems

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
    expected = jax.jit(jax.jacfwd(exact))(point)
    for mode in jax.jacfwd, jax.jacrev:
        assert_allclose(jax.jit(mode(solved))(point), expected, rtol=1e-5, atol=2e-6)


def test_a_networks_gradient_matches_finite_differences_with_a_traced_tolerance():
    td, theta = problems.network()
    weights, direction = np.random.default_rng(0).normal(size=(2, theta.size))

    def loss(step, h, rtol=1e-11):
        run = simulate(td.with_h(h), theta + step * direction, [30, 3000], "td", rtol, rtol / 100)
        return 1e45 * jnp.sum(run.theta[0] @ weights)  # beyond float32

    assert simulate(td, theta, [30, 3000]).stiff[0]
    h, gap = float(td.h), 1e-5
    expected = [loss(gap, h) - loss(-gap, h), loss(0, h + gap) - loss(0, h - gap)]
    found = jax.jit(jax.grad(loss, (0, 1)))(0.0, h, 1e-8)
    assert_allclose(found, np.array(expected) / (2 * gap), rtol=2e-5)


def test_a_float32_parameter_gets_its_gradient():
    """V = aθ with V* = 0 decays as exp(−a²t)."""

    def final(a):
        value = jaxtd.Formula(jax.tree_util.Partial(jnp.multiply, a), 1)
        td = jaxtd.TD(jaxtd.RawProcess([[1.0]], [0.0]), value)
        return simulate(td, [1.0], [1.0], method="implicit").theta.sum()

    assert_allclose(jax.jit(jax.grad(final))(np.float32(1.5)), -3 * np.exp(-2.25), rtol=1e-6)
