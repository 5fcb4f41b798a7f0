"""Starts that fail are outcomes, and bad input is refused before anything compiles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import Outcome, simulate
from tests import problems
from tests.simulation.reference import STARTS, TIMES, compilations

CYCLE = np.array([[0.5, 0.0, 0.5], [0.5, 0.5, 0.0], [0.0, 0.5, 0.5]])


def spiral(v0):
    """V(θ) = exp(θ(P − Pᵀ + εI))v₀, which rotates v₀ in the plane of vectors that sum to 0."""
    speed = np.sqrt(3) / 2
    plane = jnp.array(np.stack([v0, (CYCLE - CYCLE.T) @ v0 / speed], axis=1), float)

    def values(plane, theta):
        turned = jnp.concatenate([jnp.cos(speed * theta), jnp.sin(speed * theta)])
        return jnp.exp(0.05 * theta) * (plane @ turned)

    value = jaxtd.Formula(jax.tree_util.Partial(values, plane), 1)
    return jaxtd.TD(jaxtd.MRP(CYCLE, np.zeros(3), 0.9), value)


@pytest.mark.parametrize("method", ["auto", "implicit"])
@pytest.mark.slow
def test_one_member_diverges_and_the_others_match_their_closed_forms(method):
    run = simulate(spiral([1, -1, 0]), [[0], [40], [-10]], [0.5, 2], method=method)
    assert_array_equal(run.outcome, [Outcome.FINISHED, Outcome.DIVERGED, Outcome.FINISHED])
    assert_allclose(run.theta[:, 1, 0], [0.40648398477808934, np.nan, -9.852377071548242], 1e-7)
    assert_allclose(run.stop_time, [2, 0.919613668053599, 2], rtol=1e-5)
    assert_allclose(run.theta[1, 0], 40 - 10 * np.log(1 - 0.5 / 0.919613668053599), rtol=1e-6)
    assert "3 starts, 2 finished, 1 diverged" in repr(run)


@pytest.mark.slow
def test_the_spiral_of_tsitsiklis_and_van_roy():
    run = simulate(spiral([10, -7, -3]), [[0]], [0.1, 0.5, 0.6, 1])
    known = [1.7119370167290389, 15.450947228724994, 28.832968442242038, np.nan]
    assert_allclose(run.theta[0, :, 0], known, rtol=1e-6)
    assert_allclose(run.stop_time[0], 0.6355595572268418, rtol=1e-6)


@pytest.mark.parametrize(
    ("size", "outcome"),
    [
        (1e8, Outcome.FINISHED),
        (1e16, Outcome.STEP_LIMIT),
        (1e20, Outcome.STEP_LIMIT),
        (1e50, Outcome.STEP_LIMIT),
        (1e200, Outcome.NOT_FINITE),
    ],
)
@pytest.mark.slow
def test_a_huge_start_ends_soon_and_changes_no_other(size, outcome):
    starts = STARTS.copy()
    starts[1] = size, -0.3 * size
    clean, run = (simulate(problems.example(), each, TIMES) for each in (STARTS, starts))
    assert run.outcome[1] == outcome
    assert run.steps[1] < 1000
    assert_array_equal(np.delete(run.theta, 1, axis=0), np.delete(clean.theta, 1, axis=0))


@pytest.mark.slow
def test_a_long_stiff_solve_is_not_mistaken_for_a_huge_start():
    run = simulate(problems.example(), 1e6 * STARTS, 1e6 * TIMES, rtol=1e-12, atol=1e-14)
    assert np.all(run.ok & run.stiff & (run.steps > 1000))


@pytest.mark.slow
def test_the_step_limit_keeps_what_was_reached():
    whole, cut = (simulate(problems.example(), STARTS, TIMES, max_steps=n) for n in (9999, 60))
    assert_array_equal(cut.outcome, Outcome.STEP_LIMIT)
    reached = np.asarray(cut.stop_time)[:, None] >= TIMES
    assert reached[:, 1:].any()
    assert_array_equal(cut.theta, np.where(reached[..., None], whole.theta, np.nan))


@pytest.mark.slow
def test_a_field_that_turns_nan_is_not_finite():
    td = jaxtd.TD(jaxtd.RawProcess([[1]], [-1]), jaxtd.Formula(lambda x: x + 0 * jnp.sqrt(x), 1))
    run = simulate(td, [[1]], [0.5, 2])
    assert run.outcome[0] == Outcome.NOT_FINITE
    assert_allclose(run.stop_time[0], np.log(2), rtol=1e-6)


@pytest.mark.slow
def test_times_may_repeat_or_all_be_zero():
    td = problems.example()
    still = simulate(td, STARTS, 0 * TIMES)
    assert np.all(still.ok)
    assert_array_equal(still.theta[:, -1], STARTS)
    index = [2, 2, 2, 3, 4, 5, 6, 7, 8, 10, 10]
    expected = np.asarray(simulate(td, STARTS, TIMES).theta)[:, index]
    assert_array_equal(simulate(td, STARTS, TIMES[index]).theta, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ts": [0, 2, 1]}, r"sorted.*ts\[1\] = 2"),
        ({"ts": [-1, 1]}, "starts at time 0"),
        ({"ts": []}, "at least one time"),
        ({"ts": [0, np.inf]}, r"ts\[1\] is inf"),
        ({"starts": np.ones((2, 3))}, "length 2"),
        ({"starts": np.ones((2, 3, 2))}, r"\[start, m\]"),
        ({"starts": [[0, 0], [np.nan, 0]]}, r"starts\[1, 0\] is NaN"),
        ({"flow": "TD"}, "flow must be"),
        ({"method": "bdf"}, "method must be"),
        ({"rtol": 1e-16}, "at least 1e-14"),
        ({"atol": 0}, "atol must be one positive"),
        ({"max_steps": 0}, "max_steps"),
        ({"summary": lambda theta: theta @ np.ones(7)}, "summary must be"),
        ({"td": []}, "not empty"),
        ({"starts": np.ones((10**6, 2)), "ts": np.ones(10**6)}, r"14,901\.2 GiB.*summary="),
    ],
)
def test_bad_input_is_refused_before_compiling(change, message):
    arguments = {"td": problems.example(), "starts": STARTS, "ts": TIMES} | change
    errors = ValueError, TypeError, MemoryError
    with compilations() as seen, pytest.raises(errors, match=message):
        simulate(**arguments)
    assert not seen


def test_float32_is_refused():
    td = problems.example()
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        simulate(td, STARTS, TIMES)


def test_a_discount_too_near_1_for_float64_is_refused():
    def td(discount):
        return jaxtd.TD(jaxtd.MRP([[0, 1], [1, 0]], [1, 2], discount), jaxtd.Tabular(2))

    # The mean grows at half the mean reward, and the difference settles at ½.
    expected = 7.5 + np.array([-0.25, 0.25]) * (1 - np.exp(-10))
    assert_allclose(simulate(td(1 - 1e-9), [0, 0], [10]).theta[0, 0], expected, rtol=1e-6)
    assert_allclose(simulate(td(1 - 1e-12), [0, 0], [10], rtol=1e-4).theta[0, 0], expected, 1e-2)
    with pytest.raises(ValueError, match="Lower the discount"):
        simulate(td(1 - 1e-12), [0, 0], [10])
    with pytest.raises(ValueError, match="Lower the discount"):
        td(1 - 2**-53).field([0, 0])


@pytest.mark.slow
def test_a_first_step_that_overflows_is_only_too_long():
    td, unit = problems.example(), 1e-12
    tiny = jaxtd.TD(td.process, jaxtd.Formula(lambda theta: theta.sum() ** 2 / unit + theta, 2))
    run = simulate(tiny, unit * STARTS, 10 * TIMES, atol=1e-10 * unit, method="explicit")
    assert_allclose(run.theta / unit, simulate(td, STARTS, 10 * TIMES).theta, atol=1e-6)
