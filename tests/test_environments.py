import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.taxi import TaxiEnv
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import problems
from jaxtd.processes.policies import best_actions


def assert_evaluates(chain, onward, rewards, start, discount, epsilon, visited=slice(None)):
    """Compare with dense value iteration on `onward` [s, a, s′], which lacks what ends."""
    q = np.zeros(rewards.shape)
    for _ in range(400):
        q = rewards + discount * onward @ q.max(axis=1)
    policy = np.full(q.shape, epsilon / q.shape[1])
    policy[np.arange(len(q)), q.round(10).argmax(axis=1)] += 1 - epsilon
    p = np.einsum("sa,sat->st", policy, onward)[visited][:, visited]
    values = np.linalg.solve(np.eye(len(p)) - discount * p, (policy * rewards).sum(axis=1)[visited])
    visits = np.linalg.solve(np.eye(len(p)) - p.T, start[visited])
    assert_allclose(chain.continuing, p, atol=1e-13)
    assert_allclose(chain.stationary, visits / visits.sum(), rtol=1e-9)
    spread = np.sqrt(np.cov(values, aweights=visits, ddof=0))
    assert_allclose(chain.true_values, values / spread, rtol=1e-9)
    assert_allclose(chain.rewards, (policy * rewards).sum(axis=1)[visited] / spread, rtol=1e-9)
    assert_allclose(
        chain.moves.by_source(chain.moves.probability * chain.move_rewards), chain.rewards
    )


@pytest.mark.parametrize("settings", [{}, {"discount": 0.8, "epsilon": 0.05}])
def test_four_rooms_agrees_with_value_iteration(settings):
    walls = (
        {(r, 6) for r in range(13)} | {(6, c) for c in range(6)} | {(7, c) for c in range(7, 13)}
    )
    walls -= {(3, 6), (10, 6), (6, 2), (7, 9)}
    cells = [(r, c) for r in range(1, 12) for c in range(1, 12) if (r, c) not in walls][:-1]
    onward, rewards = np.zeros((103, 4, 103)), np.zeros((103, 4))
    for s, (r, c) in enumerate(cells):
        for a, cell in enumerate([(r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1)]):
            if cell == (11, 11):
                rewards[s, a] = 1
            else:
                onward[s, a, cells.index(cell) if cell in cells else s] = 1
    problem = problems.four_rooms(**settings)
    settings = {"discount": 0.95, "epsilon": 0.3} | settings
    assert_evaluates(problem.process, onward, rewards, np.ones(103), **settings)
    assert_allclose(problem.features, np.interp(cells, [1, 11], [-1, 1]), atol=1e-15)


@pytest.mark.slow
def test_taxi_agrees_with_gymnasiums_table():
    env, problem = TaxiEnv(), problems.taxi()
    onward, rewards = np.zeros((500, 6, 500)), np.zeros((500, 6))
    for s, a in np.ndindex(500, 6):
        ((_, target, rewards[s, a], done),) = env.P[s][a]
        onward[s, a, target] = not done
    parts = np.array([list(env.decode(s)) for s in range(500)])
    visited = np.flatnonzero(parts[:, 2] != parts[:, 3])
    assert problem.process.states == tuple(visited) and len(visited) == 400
    assert_evaluates(problem.process, onward, rewards, env.initial_state_distrib, 0.9, 0.3, visited)
    ones = np.nonzero(np.asarray(problem.features))[1].reshape(400, 4)
    assert_array_equal(ones, parts[visited] + [0, 5, 10, 15])


def test_mountain_car_agrees_with_gymnasiums_step():
    env, bins = gymnasium.make("MountainCar-v0").unwrapped, 14
    axes = np.linspace(-1.2, 0.5, bins), np.linspace(-0.07, 0.07, bins)
    points = np.array([(x, v) for x in axes[0] for v in axes[1]])
    onward, rewards = np.zeros((bins**2, 3, bins**2)), np.zeros((bins**2, 3))
    for s, a in np.ndindex(rewards.shape):
        env.state = points[s]
        _, rewards[s, a], done, *_ = env.step(a)
        hats = np.maximum(1 - np.abs(points - env.state) / (points[bins + 1] - points[0]), 0)
        onward[s, a] = hats.prod(axis=1) * (not done)
    problem = problems.mountain_car(discount=0.95, bins=bins)
    assert_evaluates(problem.process, onward, rewards, np.ones(bins**2), 0.95, 0.1)
    assert_allclose(problem.features, (points - [-0.35, 0]) / [0.85, 0.07], atol=1e-15)


def test_rounding_breaks_no_tie():
    q = np.array([[0.3, 0.1 + 0.2, 0.0], [1e-30, 2e-30, 2e-30], [0, 0, 0]])
    assert_array_equal(best_actions(q, 0.9).argmax(axis=1), [0, 1, 0])


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (problems.four_rooms, {"discount": 1}, "same value"),
        (problems.four_rooms, {"epsilon": 1.5}, "epsilon must be"),
        (problems.mountain_car, {"bins": 1}, "at least 2"),
        (problems.mountain_car, {"bins": 10_000}, "at most 400"),
    ],
)
def test_bad_settings_are_refused(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**arguments)


def experiment(process):
    return {
        "process": process,
        "value": {"kind": "linear", "features": {"kind": "built-in"}},
        "starts": {"kind": "uniform", "low": -1, "high": 1},
        "times": {"horizon": 1},
        "transforms": {"exact": {"kind": "affine"}},
    }


@pytest.mark.parametrize(
    ("kind", "shape"), [("four-rooms", (103, 2)), ("taxi", (400, 19)), ("mountain-car", (1600, 2))]
)
@pytest.mark.slow
def test_an_experiment_has_the_same_problem(kind, shape):
    td = jaxtd.experiment_setting(experiment({"kind": kind})).td
    problem = getattr(problems, kind.replace("-", "_"))()
    assert td.value.features.shape == shape
    assert_array_equal(td.value.features, problem.features)
    assert_array_equal(td.process.true_values, problem.process.true_values)


def test_only_the_environments_have_built_in_features():
    with pytest.raises(ValueError, match="no features of its own"):
        jaxtd.read_experiment(experiment({"kind": "ring", "n": 3}))
