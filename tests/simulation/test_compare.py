"""`compare` on Example 4.1, whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import Outcome, compare
from tests import problems
from tests.simulation.reference import STARTS, TIMES, compilations, jit_once, scipy_solution

SWAP = np.array([[-1.0, 1], [1, -1]])


def linear_map(matrix):
    return jax.tree_util.Partial(jnp.matmul, jnp.asarray(matrix))


@pytest.mark.slow
def test_example_values_and_table():
    hs = [0.1, 0.05, 0.025, 0.0125]
    tds = [problems.example().with_h(h) for h in hs]
    transforms = [problems.example_transform(h) for h in hs]
    result = compare(tds, transforms, [[-1, 3]], np.linspace(0, 10, 1001))
    theta = np.asarray(result.td)[0, 0]
    known = [[-1.22148058, 1.50865252], [-0.03215032, 0.04629146]]
    assert_allclose(theta[[100, 1000]], known, atol=3e-8)
    before = np.array([0.0398772, 0.0196554, 0.0097648, 0.0048675])
    after = np.array([0.0094743, 0.0026303, 0.00068993, 0.00017650])
    assert_allclose(np.max(result.distance, axis=-1)[:, 0], before, rtol=1e-4)
    assert_allclose(np.max(result.transformed_distance, axis=-1)[:, 0], after, rtol=1e-4)
    assert_allclose(result.gain[:, 0], before / after, rtol=1e-4)
    s = theta.sum(axis=1)
    assert_allclose(result.second_order[0, 0], np.outer(2 * s**2 + s, [1, -1]), atol=1e-10)
    assert_allclose(result.defect, 0, atol=1e-8)


@pytest.mark.slow
def test_integrating_the_transformed_equation_gives_the_same_z():
    """Equation (11), ż = −𝒮(z) + h²R^h, for a T that is neither linear nor exact."""
    td = problems.example()

    def transform(theta):
        return 0.1 * jnp.sin(theta[::-1])

    @jax.jit
    def field(z):
        theta = jax.lax.fori_loop(0, 16, lambda _, theta: z - transform(theta), z)
        return td.h**2 * td.remainder(transform, theta) - td.gradient(z)

    result = compare(td, transform, STARTS, TIMES)
    z = scipy_solution(field, STARTS[0] + 0.1 * np.sin(STARTS[0, ::-1]), TIMES)
    assert_allclose(result.transformed[0], z, atol=1e-7)
    assert_allclose(result.defect, -100 * td.residual(transform, result.td), atol=1e-9)
    assert_allclose(result.remainder, result.defect + result.second_order, atol=1e-9)


@pytest.mark.slow
def test_gain_in_theta_pulls_the_distance_back():
    result = compare(problems.example(), linear_map(-0.5 * np.eye(2)), STARTS, TIMES)
    assert_allclose(result.gain_in_theta, result.gain / 2, rtol=1e-10)
    collapsed = compare(problems.example(), linear_map(SWAP / 2), STARTS, TIMES)
    assert_array_equal(collapsed.gain_in_theta, 0)


@pytest.mark.slow
def test_a_reversible_process_gives_no_gain_and_no_remainder():
    result = compare(problems.example(0), problems.example_transform(0), STARTS, TIMES)
    assert np.all(result.ok)
    assert np.isnan(result.gain).all()
    assert result.remainder is None
    assert "gain: none" in repr(result)


@pytest.mark.slow
def test_failed_starts_are_counted_and_give_no_gain():
    starts = STARTS.copy()
    starts[2] = 1e200
    result = compare(problems.example(), problems.example_transform(), starts, TIMES)
    assert_array_equal(result.ok, [True, True, False, True])
    assert_array_equal(np.isnan(result.gain), [False, False, True, False])
    assert "1 not finite" in repr(result)
    broken = compare(problems.example(), linear_map(np.nan * SWAP), STARTS, TIMES)
    assert_array_equal(broken.outcome, Outcome.NOT_FINITE)


@pytest.mark.slow
def test_new_numbers_do_not_compile():
    compare(problems.example(), problems.example_transform(), STARTS, TIMES)
    td, transform = problems.example(0.2), problems.example_transform(0.2)
    with compilations() as seen:
        compare(td, transform, STARTS / 2, TIMES / 2, rtol=1e-6)
    assert not seen


@pytest.mark.slow
def test_jit_matches_the_eager_call():
    arguments = problems.example(), problems.example_transform(), STARTS, TIMES
    traced, eager = jit_once(compare)(*arguments), compare(*arguments)
    for name in ("transformed", "gain", "gain_in_theta", "remainder"):
        assert_allclose(getattr(traced, name), getattr(eager, name), atol=1e-8)


def nearly_exact(gap):
    """Example 4.1 at a tiny h, with a T that is exact but for a share `gap`."""
    return problems.example(1e-4), linear_map((1 - gap) * 1e-4 * SWAP)


@pytest.mark.slow
def test_a_gain_near_the_solvers_error_is_right_or_absent():
    for gap, known in (1e-1, True), (1e-2, True), (1e-4, False), (0, False):
        arguments = *nearly_exact(gap), STARTS, TIMES
        truth = compare(*arguments, 1e-13, 1e-15, remainder=False)
        result = compare(*arguments, remainder=False)
        for name in ("gain", "gain_in_theta"):
            found, right = (np.asarray(getattr(x, name)) for x in (result, truth))
            assert np.isfinite(found).any() == known
            assert_allclose(found, np.where(np.isnan(found), np.nan, right), rtol=0.02)
    assert "too near the solver's error" in repr(result)


@pytest.mark.slow
def test_noise_that_the_inverse_magnifies_gives_no_gain_in_theta():
    """T squashes θ₃, where z and g(z₀) agree, so that a tiny error there would decide the gain."""
    process = jaxtd.RawProcess([[2, 1, 0], [0, 1, 0], [0, 0, 1]], [0, 0, 0])
    td = jaxtd.TD(process, jaxtd.Formula(lambda theta: theta, 3))
    for squash, known in (0.5, True), (1e-9, False):
        result = compare(td, linear_map(np.diag([0, 0, squash - 1])), np.ones(3), TIMES)
        assert_allclose(result.gain, 1, rtol=1e-6)
        assert np.isfinite(result.gain_in_theta[0]) == known


@pytest.mark.slow
def test_derivatives_of_the_gains_match_finite_differences():
    def gains(size):
        transform = linear_map(size * SWAP)
        result = compare(
            problems.example(),
            transform,
            STARTS,
            TIMES,
            1e-11,
            1e-13,
            remainder=False,
            method="explicit",
        )
        return result.gain.sum() + result.gain_in_theta.sum()

    expected = (gains(0.05 + 1e-5) - gains(0.05 - 1e-5)) / 2e-5
    assert_allclose(jit_once(jax.grad(gains))(0.05), expected, rtol=1e-4)


@pytest.mark.slow
def test_tiny_rewards_leave_the_gain_of_linear_values_unchanged():
    td, gains = problems.linear(), []
    for scale in (1, 1e-12):
        chain = jaxtd.MRP(td.process.transitions, scale * td.process.rewards, 0.9)
        small = jaxtd.TD(chain, td.value)
        T = jaxtd.affine_transform(small)
        gains.append(compare(small, T, scale * np.ones(3), TIMES, remainder=False).gain[0])
    assert_allclose(gains[1], gains[0], rtol=1e-8, equal_nan=False)


@pytest.mark.slow
def test_no_starts_give_an_empty_comparison():
    result = compare(problems.example(), jnp.sin, np.empty((0, 2)), TIMES, remainder=False)
    assert result.transformed.shape == (0, 11, 2)
    assert result.gain.shape == result.ok.shape == (0,)
    assert "0 starts" in repr(result)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transform": jnp.sum}, "T must return"),
        ({"transform": lambda theta: theta.astype("float32")}, "T returns float32"),
        ({"transform": [jnp.sin] * 2}, "2 transformations for 1 problems"),
        ({"flow": "td"}, "unexpected argument 'flow'"),
        ({"rtol": 2}, "rtol is 2"),
        ({"method": "bdf"}, "method must be"),
    ],
)
def test_bad_input_is_refused_before_compiling(change, message):
    arguments = {"td": problems.example(), "transform": jnp.cos, "starts": STARTS, "ts": TIMES}
    with compilations() as seen, pytest.raises((ValueError, TypeError), match=message):
        compare(**arguments | change)
    assert not seen
