"""Rare states, features and rewards of extreme sizes, and large sparse chains."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import TD
from tests import problems

EVERYWHERE = jaxtd.Box(-1e40, 1e40)


def rare_chain(seed, rarest=1e-40):
    random = np.random.default_rng(seed)
    moves = random.random((6, 6)) * random.permutation(np.geomspace(1, rarest, 6))
    rewards = random.choice([1e-12, 1, 1e12]) * random.normal(size=6)
    return jaxtd.MRP(moves / moves.sum(axis=1, keepdims=True), rewards, [0.1, 0.9][seed % 2])


@pytest.mark.parametrize("seed", range(8))
def test_rare_states_keep_their_values_and_rates(seed):
    chain = rare_chain(seed)
    td, values, masses = TD(chain, jaxtd.Tabular(6)), chain.true_values, np.array(chain.stationary)
    found, lemma = jaxtd.equilibria(td, EVERYWHERE), jaxtd.progress_bound(td)
    assert (found.stability, found.complete) == (("stable",), True)
    for theta in (jaxtd.fixed_point(td), found.theta[0], lemma["fixed_point"]):
        assert_allclose(theta, values, rtol=1e-10)
    assert lemma["constant"] * (1 - 1e-9) <= lemma["tightest"]
    # The rarest state is far slower than the others, and almost never returns to itself.
    claim = jaxtd.linear_convergence(td)
    assert_allclose([claim["rate"], claim["asymptotic_rate"]], masses.min(), rtol=1e-6)
    # 𝒜 vanishes at V*, and so must T.
    shift = jaxtd.affine_transform(td).function.unwrap()
    size = np.abs(np.asarray(values)).max()
    assert_allclose(np.asarray(shift.matrix) @ np.asarray(values), -shift.offset, atol=1e-9 * size)


@pytest.mark.parametrize("seed", range(4))
def test_the_units_of_features_change_nothing(seed):
    td, units = problems.linear(seed), np.array([1e-9, 1e-1, 1e-15])
    scaled = TD(td.process, jaxtd.Linear(np.asarray(td.value.features) * units))
    assert_allclose(jaxtd.fixed_point(scaled) * units, jaxtd.fixed_point(td), rtol=1e-10)
    plain, lemma = jaxtd.progress_bound(td), jaxtd.progress_bound(scaled)
    assert lemma["tightest"] == pytest.approx(plain["tightest"], rel=1e-10)
    assert lemma.measure(1 / units) == pytest.approx(plain.measure(np.ones(3)), rel=1e-10)
    assert jaxtd.affine_transform(scaled).report.residual < 1e-12


def test_a_direction_that_rounding_hides_gives_no_number_and_no_obstruction():
    for seed in range(6):
        features = np.random.default_rng(seed).normal(size=(6, 3))
        td = TD(rare_chain(seed, 1e-100), jaxtd.Linear(features))
        assert "too rare" in repr(jaxtd.progress_bound(td).failed)
        assert jaxtd.diagnose(td, EVERYWHERE).verdict != "obstructed"


def in_units(unit, theta):
    return theta.sum() ** 2 / unit + theta


@pytest.mark.slow
def test_results_scale_with_the_values():
    def results(unit):
        value = jaxtd.Formula(Partial(in_units, jnp.asarray(unit)), 2)
        td, box = TD(problems.example().process, value), jaxtd.Box(-unit, 2 * unit)
        assert jaxtd.diagnose(td, box).verdict == "exists"
        chain = jaxtd.MRP(problems.linear().process.transitions, unit * np.arange(8), 0.9)
        linear, key = TD(chain, problems.linear().value), jax.random.key(0)
        gaps = jaxtd.sampling_gap(linear, np.zeros(3), 200, [0.1, 0.02], key=key)["gaps"]
        shift = np.asarray(jaxtd.characteristic_transform(td, [unit, 2 * unit], [1, 100]).shift)
        return np.r_[jaxtd.equilibria(td, box).theta[:2].ravel(), shift.ravel(), gaps] / unit

    for unit in (1e-12, 1e12):
        assert_allclose(results(unit), results(1.0), rtol=1e-6, atol=1e-9)


def test_one_point_does_not_make_a_function_homogeneous():
    td = TD(jaxtd.MRP([[1.0]], [1], 0.5), jaxtd.Formula(lambda x: x**3 + x, 1))
    assert "homogeneous" in repr(jaxtd.homogeneous_bound(td, [1.0]).failed)


@pytest.mark.slow
def test_a_large_sparse_problem_stays_sparse_or_is_refused():
    size = 12_000  # One full matrix would take over a gigabyte.
    matrix = scipy.sparse.diags_array([-1.2, 2, -0.8], offsets=[-1, 0, 1], shape=(size, size))
    process, ones = jaxtd.RawProcess(matrix, np.zeros(size)), np.ones(size)
    # S has eigenvalues from 7e-8 to 4, too close together for Lanczos' method to settle.
    claim = jaxtd.tangent_kernel(TD(process, jaxtd.Tabular(size)), ones)
    assert "error of Lanczos" in repr(claim.failed)
    # E = 1 and ‖∇E‖² = 2.
    assert 0.25 * (1 - 2e-4) <= claim.measure(ones) <= 0.25
    with pytest.raises(ValueError, match="factored whole"):
        jaxtd.tangent_kernel(TD(process, jaxtd.Formula(jnp.sin, size)), ones)


def test_a_claim_refuses_a_theta_of_another_size_and_promises_nothing_before_time_0():
    claim = jaxtd.linear_convergence(problems.linear())
    with pytest.raises(ValueError, match="last axis must have length 3"):
        claim.measure(np.ones((4, 1)))
    assert_allclose(claim.bound_at([-1, 0]), [np.nan, 1])
