"""The closed form for linear and tabular values, and the reduction of a large chain."""

import jax
import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import Outcome, simulate
from tests import problems
from tests.simulation import random_problems
from tests.simulation.reference import compilations, error

TIMES = np.array([0, 0.1, 3, 100, 1e4])


def by_eigenvectors(matrix, features, target, starts, ts):
    rates, modes = scipy.linalg.eig(features.T @ (matrix @ features))
    drive = np.linalg.solve(modes, features.T @ (matrix @ target))
    exponents = np.outer(ts, rates)
    gained = np.where(np.abs(rates) > 1e-13, -np.expm1(-exponents) / rates, 0) * drive
    coordinates = np.linalg.solve(modes, starts.T).T[:, None] * np.exp(-exponents) + gained
    return (coordinates @ modes.T).real


@pytest.mark.parametrize("flow", ["td", "gradient"])
@pytest.mark.parametrize(
    ("states", "size", "discount", "reward"),
    [(8, 3, 0.9, 1), (8, None, 0.999, 1), (8, 9, 0.9, 1), (8, 3, 0.9, 1e9), (2000, 16, 0.9, 1)],
)
@pytest.mark.slow
def test_closed_form_gives_ten_digits(flow, states, size, discount, reward):
    chain = jaxtd.garnet(states, 3, key=jax.random.key(0))
    chain = jaxtd.MRP(chain.transitions, reward * np.asarray(chain.rewards), discount)
    random = np.random.default_rng(0)
    features = random.normal(size=(states, size)) if size else np.eye(states)
    td = jaxtd.TD(chain, jaxtd.Linear(features) if size else jaxtd.Tabular(states))
    starts = random.normal(size=(3, features.shape[1]))
    matrix = chain.matrix if flow == "td" else chain.symmetric
    run = simulate(td, starts, TIMES, flow)
    truth = by_eigenvectors(matrix, features, np.asarray(chain.true_values), starts, TIMES)
    assert_array_equal(run.steps, 0)
    assert error(run.theta, truth) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_closed_form_keeps_its_digits_however_long_the_time(seed):
    """Features of full rank, too many, of low rank, or tabular; hard chains; rewards to 1e12."""
    random, ts = np.random.default_rng(seed), np.array([0, 1, 1e6, 1e15])
    mrp = random_problems.chain(random)
    rewards = 10.0 ** (12 * (seed // 4)) * np.asarray(mrp.rewards)
    mrp = jaxtd.MRP(mrp.transitions, rewards, min(mrp.discount, 0.999))
    low_rank = random.integers(-3, 4, (6, 2)) @ random.integers(-3, 4, (2, 4))
    features = [np.eye(6), random.normal(size=(6, 3)), random.normal(size=(6, 8)), low_rank]
    features, m = features[seed % 4], features[seed % 4].shape[1]
    value, start = jaxtd.Linear(features) if seed % 4 else jaxtd.Tabular(6), random.normal(size=m)

    def exact(array):
        return mpmath.matrix(np.asarray(array).tolist())

    with mpmath.workdps(60):
        updates = exact(features).T * exact(np.diag(mrp.stationary))
        generator, moves = mpmath.zeros(m + 1), float(mrp.discount) * exact(mrp.transitions)
        generator[:m, :m] = updates * (moves - mpmath.eye(6)) * exact(features)
        generator[:m, m] = updates * exact(rewards)
        truth = [list(mpmath.expm(generator * t) * exact([*start, 1]))[:m] for t in ts]
    assert error(simulate(jaxtd.TD(mrp, value), start, ts).theta, np.array(truth, float)) < 1e-10


def test_closed_form_keeps_the_digits_of_a_tiny_value_and_a_slow_decay():
    td = jaxtd.TD(jaxtd.RawProcess(np.diag([1, 1e-30]), [0, 0]), jaxtd.Tabular(2))
    theta = simulate(td, [1, 1], [100, 1e30]).theta[0]
    assert_allclose(theta, np.exp([[-100, 0], [-np.inf, -1]]), rtol=1e-12)
    unlike = jaxtd.TD(jaxtd.RawProcess(np.eye(2), [0, 0]), jaxtd.Linear(np.diag([1, 1e-15])))
    assert_allclose(simulate(unlike, [1, 1], [100, 1e30]).theta[0], theta, rtol=1e-12)


def test_closed_form_compiles_nothing_and_serves_a_list():
    tds, starts = [problems.linear(seed) for seed in range(3)], np.ones((5, 3))
    alone = [simulate(td, starts, TIMES).theta for td in tds]
    with compilations() as seen:
        together = simulate(tds, starts, TIMES).theta
    assert not seen
    assert_allclose(together, alone, rtol=1e-13)


@pytest.mark.slow
def test_a_large_chain_is_stepped_at_the_size_of_its_features():
    td, starts = problems.linear(states=2000, size=3), np.ones((1, 3))
    stepped = simulate(td, starts, TIMES[:4], method="explicit")
    assert error(stepped.theta, np.asarray(simulate(td, starts, TIMES[:4]).theta)) < 1e-7
    other = problems.linear(states=100, size=3)
    with compilations() as seen:
        simulate(other, starts, TIMES[:4], method="explicit")
    assert not any("_apply" in str(details) for details in seen)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("method", ["explicit", "implicit"])
@pytest.mark.slow
def test_stepping_loses_no_digits_to_the_scale_of_the_rewards(scale, method):
    td = problems.linear(states=100, size=3)
    chain, ts = td.process, TIMES[:4]
    scaled = jaxtd.TD(jaxtd.MRP(chain.transitions, scale * chain.rewards, 0.9), td.value)
    stepped = simulate(scaled, np.zeros(3), ts, method=method).theta
    assert error(stepped / scale, np.asarray(simulate(td, np.zeros(3), ts).theta)) < 1e-7


@pytest.mark.slow
def test_bairds_counterexample_diverges_except_from_its_equilibrium():
    features = np.block([[2 * np.eye(6), np.zeros((6, 1)), np.ones((6, 1))], [np.zeros(6), 1, 2]])
    matrix = (np.eye(7) - 0.99 * np.eye(7)[[6] * 7]) / 7
    td = jaxtd.TD(jaxtd.RawProcess(matrix, np.zeros(7)), jaxtd.Linear(features))
    starts = [[1, 1, 1, 1, 1, 1, 10, 1], [0] * 8]
    known = [114.80042644378332, 6.837371805743492, 336.0760229428369]
    assert_allclose(simulate(td, starts, [10]).theta[0, 0, 5:], known, rtol=1e-10)
    run = simulate(td, starts, [10, 1e4])
    assert_array_equal(run.outcome, [Outcome.DIVERGED, Outcome.FINISHED])
    assert_allclose(run.stop_time[0], np.log(1e100 / 100) / 0.23925, rtol=0.01)
    assert_allclose(run.theta[0, 0, 5:], known, rtol=1e-7)
    assert np.isnan(run.theta[0, 1]).all()
    assert_array_equal(run.theta[1], 0)
