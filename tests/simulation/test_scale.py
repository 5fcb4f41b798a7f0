"""Default accuracy is relative to θ's own size, whatever the value function."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import simulate
from tests.simulation.reference import jit_once

pytestmark = pytest.mark.slow
TRANSITIONS = np.array([[0.2, 0.8, 0.0], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]])
REWARDS, START = np.array([1.0, 0, -2]), np.array([0.5, -1, 2])
FEATURES = np.array([[1.0, 0.5, 0], [2, -1, 1], [-1, 0.3, 2]])
IDENTITY = jaxtd.Formula(lambda theta: theta, 3)


def relative_error(theta, td, features, start, ts):
    rates = features.T @ td.process.matrix @ features
    limit = np.linalg.solve(features, td.process.true_values)
    truth = np.array([limit + scipy.linalg.expm(-t * rates) @ (start - limit) for t in ts])
    return np.max(np.linalg.norm(theta - truth, axis=1) / np.linalg.norm(truth, axis=1))


@pytest.mark.parametrize("horizon", [30, 1e5])
@pytest.mark.parametrize("share", [1, 0], ids=["tiny", "zero"])
@pytest.mark.parametrize("scale", [1e-9, 1e-30])
def test_tiny_rewards_cost_a_formula_no_digits(scale, share, horizon):
    td = jaxtd.TD(jaxtd.MRP(TRANSITIONS, scale * REWARDS, 0.9), IDENTITY)
    start, ts = share * scale * START, np.geomspace(1, horizon, 6)
    assert relative_error(simulate(td, start, ts).theta[0], td, np.eye(3), start, ts) < 1e-7


def test_huge_features_cost_no_digits_under_jit():
    td = jaxtd.TD(jaxtd.MRP(TRANSITIONS, REWARDS, 0.9), jaxtd.Linear(1e8 * FEATURES))
    solve, ts = jit_once(lambda start: simulate(td, start, ts).theta[0]), 1e-16 * np.arange(1, 30)
    for start in 1e-8 * START, 0 * START:
        assert relative_error(solve(start), td, 1e8 * FEATURES, start, ts) < 1e-7


def test_the_escape_from_a_saddle_is_timed_from_a_tiny_start():
    """θ̇ = 2θ(1 − θ²), so θ² is logistic."""
    td = jaxtd.TD(jaxtd.RawProcess([[1]], [1]), jaxtd.Formula(lambda theta: theta**2, 1))
    ts = np.array([5, 10, 10.5, 12])
    expected = (1 + (1e18 - 1) * np.exp(-4 * ts)) ** -0.5
    assert_allclose(simulate(td, [1e-9], ts).theta[0, :, 0], expected, rtol=1e-6)


def test_rounding_at_an_equilibrium_near_zero_is_not_followed():
    value = jaxtd.Formula(lambda theta: theta + 0.1 + 0.2, 1)
    run = simulate(jaxtd.TD(jaxtd.RawProcess([[1]], [0.3]), value), [[0], [1e-14]], [1e4])
    assert np.all(run.ok & (run.steps < 2000))
    assert_allclose(run.theta, 0, atol=1e-15)
