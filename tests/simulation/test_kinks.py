"""Value functions with kinks, against closed forms and Euler's method with tiny steps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import Outcome, compare, simulate
from tests import problems
from tests.simulation.reference import compilations, jit_once

TIMES = np.r_[0, np.geomspace(0.02, 20, 10)]
SIZE = 20  # too many parameters for the trial with Tsit5


def errors(theta, truth, scale=1):
    distances = np.linalg.norm(np.asarray(theta) - truth, axis=-1)
    return (distances / np.maximum(np.linalg.norm(truth, axis=-1), scale)).max(axis=-1)


@functools.cache
def network():
    """A ReLU network, eight starts, and their paths by Euler's method, to about 2e-6."""
    td, theta = problems.network(width=8, activation=jax.nn.relu)
    starts = theta + 0.2 * np.random.default_rng(0).normal(size=(8, theta.size))
    field = jax.vmap(td.flow())

    def advance(theta, interval):
        count = jnp.ceil(interval / (2e-5 + 4e-6 * interval)).astype(int)
        theta = jax.lax.fori_loop(0, count, lambda _, y: y + interval / count * field(y), theta)
        return theta, theta

    truth = jax.lax.scan(advance, starts, np.diff(TIMES / 4, prepend=0))[1]
    return td, starts, np.swapaxes(truth, 0, 1)


def absolute(size, scale=1.0, rates=1.0):
    """V = |θ| with V* = −scale, whose entries each run into 0 and slide there for good."""
    process = jaxtd.RawProcess(np.diag(rates * np.ones(size)), np.full(size, -scale))
    return jaxtd.TD(process, jaxtd.Formula(jnp.abs, size))


def absolute_path(start, ts, rates=1.0):
    return np.sign(start) * np.maximum((np.abs(start) + 1) * np.exp(-rates * ts[:, None]) - 1, 0)


def clipped(theta):
    return jnp.clip(theta, -1e200, 1e200)


@pytest.mark.slow
def test_a_relu_network_is_accurate_and_states_its_error():
    td, starts, truth = network()
    run = simulate(td, starts, TIMES / 4)
    true = errors(run.theta, truth)
    assert true.max() < 1e-4
    assert np.all((0.5 * true < run.error) & (run.error < 5 * true))
    assert "kinks" in repr(run)


@pytest.mark.slow
def test_a_looser_tolerance_is_cheaper_and_compiles_nothing():
    td, starts, truth = network()
    default = simulate(td, starts, TIMES / 4)
    with compilations() as seen:
        loose = simulate(td, starts, TIMES / 4, rtol=1e-6)
    assert not seen
    assert errors(loose.theta, truth).max() < 1e-3
    assert 3 * loose.steps.sum() < default.steps.sum()


@pytest.mark.parametrize("size", [2, SIZE])
@pytest.mark.slow
def test_sliding_is_solved_to_the_root_of_rtol_at_any_scale(size):
    start, ts = np.linspace(-1, 2, size) / size**0.5, TIMES / 10
    truth = absolute_path(start, ts)
    for scale, rtol in (1, 1e-6), (1, 1e-8), (1, 1e-9), (1e-12, 1e-6):
        run = simulate(absolute(size, scale), scale * start, ts, rtol=rtol)
        assert errors(run.theta / scale, truth) < rtol**0.5
        assert run.error > errors(run.theta, scale * truth) / 2


@pytest.mark.slow
def test_a_start_that_rests_on_a_kink_at_zero_finishes():
    run = simulate(absolute(SIZE), np.zeros(SIZE), TIMES / 100, rtol=1e-6)
    assert run.ok[0]
    assert np.abs(run.theta).max() < 1e-3


@pytest.mark.slow
def test_a_formula_that_only_crosses_kinks_keeps_its_digits():
    """V = θ above 0 and 2θ below, with V* = 1. θ reaches 0 at t = ln(3)/4."""
    value = jaxtd.Formula(lambda theta: jnp.minimum(theta, 2 * theta), 1)
    run = simulate(jaxtd.TD(jaxtd.RawProcess([[1.0]], [1.0]), value), [-1.0], TIMES)
    since = TIMES[:, None] - np.log(3) / 4
    true = errors(run.theta, np.where(since < 0, (1 - np.exp(-4 * since)) / 2, 1 - np.exp(-since)))
    assert true / 2 < run.error[0] < 5 * true < 1e-5


@pytest.mark.slow
def test_a_stiff_flow_takes_the_steps_that_stability_allows():
    matrix = np.diag(np.geomspace(0.05, 2000, SIZE)) + 0.05 * np.eye(SIZE, k=1)
    td = jaxtd.TD(jaxtd.RawProcess(matrix, np.zeros(SIZE)), jaxtd.Formula(clipped, SIZE))
    run = simulate(td, np.ones(SIZE), TIMES)
    true = errors(run.theta, np.array([scipy.linalg.expm(-t * matrix).sum(1) for t in TIMES]))
    assert true / 2 < run.error[0] < 1e-4
    assert run.steps[0] < 8 * 2000 * TIMES[-1] / 16


@pytest.mark.slow
def test_each_start_has_its_own_outcome():
    matrix = np.diag(np.r_[-20.0, np.ones(SIZE - 1)])
    td = jaxtd.TD(jaxtd.RawProcess(matrix, np.zeros(SIZE)), jaxtd.Formula(clipped, SIZE))
    starts = np.eye(SIZE)[[1, 0]]
    run = simulate(td, starts, TIMES, rtol=1e-4)
    assert_array_equal(run.outcome, [Outcome.FINISHED, Outcome.DIVERGED])
    assert_allclose(run.theta[0, :, 1], np.exp(-TIMES), atol=1e-2)
    assert_allclose(run.stop_time[1], np.log(1e100) / 20, rtol=0.01)
    assert np.isnan(run.theta[1, -1]).all()
    cut = simulate(td, starts, TIMES, max_steps=5)
    assert_array_equal(cut.outcome, Outcome.STEP_LIMIT)
    assert np.isnan(cut.error).all()
    roots = jaxtd.TD(absolute(SIZE).process, jaxtd.Formula(lambda x: jnp.abs(x) ** 0.5, SIZE))
    assert simulate(roots, np.zeros(SIZE), TIMES).outcome[0] == Outcome.NOT_FINITE


@pytest.mark.slow
def test_lists_and_summaries_work_under_jit_and_vmap():
    rates, ts = (1.0, 2.0), TIMES / 10
    tds, starts = [absolute(2, rates=rate) for rate in rates], np.array([[0.1, 1], [-9, 8]])

    def solve(start, rtol):
        return simulate(tds, start, ts, rtol=rtol, summary=lambda path: path[-4])

    run = jit_once(jax.vmap(solve, (0, None)))(starts, 1e-8)
    truth = [[[absolute_path(start, ts, rate)[-4]] for rate in rates] for start in starts]
    assert_allclose(run.summary, truth, atol=1e-4)
    assert np.all((run.error > 0) & (run.error < 1e-4))


@pytest.mark.slow
def test_a_named_method_keeps_the_tolerances_of_each_step():
    td, starts, truth = network()
    run = simulate(td, starts[0], TIMES / 4, rtol=1e-7, atol=1e-7, method="explicit")
    assert errors(run.theta, truth[0]) / 2 < run.error[0] < 1e-2


def test_derivatives_are_refused():
    with pytest.raises(ValueError, match="kinks"):
        jax.make_jaxpr(jax.grad(lambda x: simulate(absolute(SIZE), x, TIMES).theta.sum()))(
            np.ones(SIZE)
        )


@pytest.mark.slow
def test_a_network_is_compared_without_a_remainder():
    td, starts, _ = network()
    result = compare(td, jnp.zeros_like, starts, TIMES / 4)
    assert result.remainder is None
    assert_allclose(result.gain, 1)
    assert "ReLU" in repr(result)
    assert "error about" in repr(result)


@pytest.mark.slow
def test_a_gain_is_right_or_absent():
    """The first two entries are a linear problem with a known T. The others chatter at 0."""
    matrix = scipy.linalg.block_diag([[2, 1.1], [0.9, 1]], np.eye(SIZE - 2))
    process = jaxtd.RawProcess(matrix, np.r_[0, 0, np.full(SIZE - 2, -0.02)])
    td = jaxtd.TD(process, jaxtd.Formula(lambda x: x.at[2:].set(jnp.abs(x[2:])), SIZE))
    linear = jaxtd.TD(jaxtd.RawProcess(matrix[:2, :2], [0, 0]), jaxtd.Tabular(2))
    start, best = np.r_[-1, 2, np.linspace(0, 0.01, SIZE - 2)], 0.1 * np.array([[-1, 1], [1, -1]])
    gains = []
    for share in (0.5, 0.9, 1):
        small = jax.tree_util.Partial(jnp.matmul, share * best)
        whole = jax.tree_util.Partial(jnp.matmul, np.pad(share * best, (0, SIZE - 2)))
        truth = compare(linear, small, start[:2], TIMES / 4, remainder=False).gain[0]
        for rtol in (1e-3, 1e-4, 1e-5, 1e-6, 1e-8):
            result = compare(td, whole, start, TIMES / 4, rtol)
            gains.append(result.gain[0] / truth)
            assert ("too near" in repr(result)) == np.isnan(result.gain_in_theta[0])
    gains = np.reshape(gains, (3, 5))
    assert np.isnan(gains[:, 0]).all()
    assert np.isfinite(gains[:, -1]).all()
    assert_allclose(gains[np.isfinite(gains)], 1, rtol=0.05)
