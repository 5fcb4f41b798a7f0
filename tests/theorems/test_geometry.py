import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import TD, problems
from tests.problems import linear, network

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("states", "steps", "expected"),
    [
        (3, 1, [8.909465020576134, 22.970736168267024, 198.73662551440324, 1236.8539094650187]),
        (3, 2, [79.86612813087434, 183.10709117286754, 1485.139129197787, 9178.050453782445]),
        (20, 1, [1.9883806630866183, 3.7455018419072714, 25.709516577165417, 155.43447860728392]),
    ],
)
def test_rho_on_rings(states, steps, expected):
    def rho(forward):
        ring = jaxtd.ring(states, forward, 0.5 - forward)
        return jaxtd.reversibility_coefficient(TD(ring, jaxtd.Tabular(states), steps))

    assert_allclose([rho(x) for x in (0.5, 0.4, 0.3, 0.27, 0.25)], [*expected, np.inf], rtol=1e-11)


def test_well_conditioned_models_converge_at_the_promised_rate():
    value, ts = jaxtd.Formula(lambda x: x + 0.05 * jnp.sin(x[::-1]), 8), np.linspace(0, 200, 9)
    for seed in range(8):
        td = TD(linear(seed).process, value)
        run = jaxtd.simulate(td, np.random.default_rng(seed).normal(size=8), ts, method="explicit")
        claim, energy = jaxtd.conditioning_test(td, run.theta), np.asarray(td.energy(run.theta))
        assert claim.estimated and claim["rate"] > 0
        assert_allclose(claim.measure(run.theta), energy / energy[0, 0], atol=1e-14)
        assert np.all(claim.measure(run.theta) <= claim.bound_at(ts))


def test_the_conditioning_test_turns_at_rho():
    def claim(condition):
        value = jaxtd.Linear(np.diag([1, 1, condition**0.5]))
        return jaxtd.conditioning_test(TD(jaxtd.ring(3), value), np.zeros(3))

    assert claim(8.9).applies and not claim(8.9).estimated
    assert "below ρ" in repr(claim(8.92).failed)
    assert "for each state" in repr(jaxtd.conditioning_test(problems.spiral().td, [0]).failed)


@pytest.mark.parametrize("algorithm", [{}, {"steps": 2}, {"trace": 0.5}])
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


def test_the_homogeneous_bound_refuses_tanh_and_off_policy_weights():
    (td, theta), baird = network(), problems.baird()
    assert "homogeneous" in repr(jaxtd.homogeneous_bound(td, theta).failed)
    assert jaxtd.homogeneous_bound(baird.td, baird.start).bound is None


def test_the_gap_shrinks_like_the_root_of_the_step_size_and_t_moves_the_mean():
    td = TD(jaxtd.ring(8, 0.6, 0.3), linear().value)
    start, transform = np.array([3.0, -2, 4]), jaxtd.affine_transform(td)
    claim = jaxtd.sampling_gap(td, start, 4, [3e-3, 1e-3, 2e-4], key=KEY, transform=transform)
    assert claim.estimated
    assert_allclose([claim["exponent"], claim["transformed_exponent"]], 0.5, atol=0.05)
    assert claim["transformed_from_gradient"][-1] < claim["from_gradient"][-1] / 2


def test_the_gap_is_refused_where_runs_fail():
    claim = jaxtd.sampling_gap(linear(), np.ones(3), 4000, [10, 5], key=KEY)
    assert "no sampled run fails" in repr(claim.failed) and claim.bound is None
    with pytest.raises(ValueError, match="two different sizes"):
        jaxtd.sampling_gap(linear(), np.ones(3), 1, [0.01], key=KEY)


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
