"""The bound for homogeneous value functions."""

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import TD, problems
from tests.problems import linear, network

KEY = jax.random.key(0)


@pytest.mark.parametrize("algorithm", [{}, {"steps": 2}, {"trace": 0.5}])
@pytest.mark.slow
def test_homogeneous_models_shrink_whenever_they_are_above_the_bound(algorithm):
    model = eqx.nn.MLP(4, "scalar", 6, 1, use_bias=False, use_final_bias=False, key=KEY)
    value = jaxtd.Network(model, np.random.default_rng(0).normal(size=(8, 4)))
    for seed in range(6):
        mrp, rng = linear(seed).process, np.random.default_rng(seed)
        td = TD(mrp, value, **algorithm)
        theta = rng.normal(size=(200, value.size)) * np.geomspace(0.1, 10, 200)[:, None]
        claim = jaxtd.homogeneous_bound(td, theta)
        size, growth = claim.measure(theta), np.sum(theta * np.asarray(td.field(theta)), axis=1)
        assert claim["degree"] == pytest.approx(2)
        assert np.any(size > claim.bound) and np.all(growth[size > claim.bound] < 0)
        if not algorithm:
            rewards = np.asarray(mrp.rewards)
            assert claim.bound == pytest.approx(
                10 * (rewards**2 @ np.asarray(mrp.stationary)) ** 0.5
            )
            assert np.all(growth <= -0.2 * size * (size - claim.bound) + 1e-9)


@pytest.mark.slow
def test_the_homogeneous_bound_refuses_tanh_and_off_policy_weights():
    (td, theta), baird = network(), problems.baird()
    assert "homogeneous" in repr(jaxtd.homogeneous_bound(td, theta).failed)
    assert jaxtd.homogeneous_bound(baird.td, baird.start).bound is None


@pytest.mark.slow
def test_a_linear_part_plus_a_homogeneous_one_nears_the_projection_of_the_true_values():
    rng = np.random.default_rng(0)
    features, mixing = rng.normal(size=(2, 8, 2))
    value = jaxtd.Formula(lambda x: features @ x[:2] + (mixing @ x[2:]) ** 3, 4)
    theta = rng.normal(size=(200, 4)) * np.geomspace(0.1, 10, 200)[:, None]
    for seed in range(6):
        mrp = linear(seed).process
        td, masses, target = TD(mrp, value), np.asarray(mrp.stationary), np.asarray(mrp.true_values)
        best = np.linalg.solve(features.T * masses @ features, features.T * masses @ target)
        left = (np.eye(8) - 0.9 * np.asarray(mrp.transitions)) @ (target - features @ best)
        claim = jaxtd.homogeneous_bound(td, theta, linear=2)
        assert_allclose([claim["degree"], claim.bound], [3, 10 * (left**2 @ masses) ** 0.5])
        # The derivative of ‖θ₁ − best‖²/2 + ‖θ₂‖²/(2k) along the flow.
        growth = np.sum(np.c_[theta[:, :2] - best, theta[:, 2:] / 3] * td.field(theta), axis=1)
        size = claim.measure(theta)
        assert np.any(size > claim.bound)
        assert np.all(growth <= -0.1 * size * (size - claim.bound) + 1e-9)
    assert "homogeneous" in repr(jaxtd.homogeneous_bound(td, theta).failed)
    assert "Φθ₁ + f(θ₂)" in repr(jaxtd.homogeneous_bound(td, theta, linear=3).failed)
    with pytest.raises(ValueError, match="linear is 4"):
        jaxtd.homogeneous_bound(td, theta, linear=4)
