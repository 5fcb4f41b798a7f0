import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from jaxtd import MDP, problems


def sure(targets):
    """The transitions in which action a leads from s to targets[s, a]."""
    rows = np.arange(targets.size)
    return csr_array((np.ones(rows.size), (rows, targets.ravel())), (rows.size, len(targets)))


def corridor(size):
    return sure((np.arange(size)[:, None] + [-1, 1]).clip(0, size - 1))


@pytest.mark.parametrize("discount", [0, 0.5, 0.9999, 1])
def test_the_optimum_is_the_best_of_all_deterministic_policies(discount):
    rng, states = np.random.default_rng(1), np.arange(4)
    for _ in range(4):
        onward = rng.dirichlet(np.full(4, 0.3), (5, 3)) * rng.uniform(0.99, 0.9999, (5, 3, 1))
        rewards = rng.standard_normal((5, 3))
        mdp = MDP(np.dstack([onward, 1 - onward.sum(axis=2)]), rewards, discount, [4])
        values = [
            np.linalg.solve(np.eye(4) - discount * onward[states, a], rewards[states, a])
            for a in itertools.product(range(3), repeat=4)
        ]
        q = rewards + discount * onward @ np.max(values, axis=0)
        assert_allclose(mdp.optimal_values, q * (np.arange(5) < 4)[:, None], rtol=1e-10)


def test_an_advantage_below_the_rounding_of_the_values_is_found():
    # Staying pays 1 a step. Going by way of the other state pays about 1e-7 more.
    discount, rewards = 1 - 1e-12, [[1, -5000], [5002 + 2e-7, 5002 + 2e-7]]
    mdp = MDP(sure(np.array([[0, 1], [0, 0]])), rewards, discount)
    gamma = Fraction(discount)
    exact = (-5000 + gamma * Fraction(rewards[1][0])) / (1 - gamma**2)
    assert_allclose(mdp.optimal_values[0, 1], float(exact), rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.99, 1 - 1e-10, 1])
@pytest.mark.parametrize("costly", [False, True])
def test_a_long_corridor(discount, costly):
    size = 3000
    rewards = np.full((size, 2), -1.0 * costly)
    rewards[-2, 1] += not costly
    mdp = MDP(corridor(size), rewards, discount, terminal=[size - 1])
    powers = discount ** np.arange(size - 1)
    exact = (-powers.cumsum() if costly else powers)[::-1]
    assert_allclose(np.max(np.asarray(mdp.optimal_values), axis=1)[:-1], exact, rtol=1e-12)
    assert_allclose(mdp.under(mdp.greedy_policy()).true_values[:-1], exact, rtol=1e-6)


@pytest.mark.slow
def test_a_near_small_reward_does_not_hide_a_far_large_one():
    size, discount = 5000, 0.9999
    rewards = np.zeros((size, 2))
    rewards[0, 0], rewards[-1, 1] = 0.5, 1
    values = np.asarray(MDP(corridor(size), rewards, discount).optimal_values).max(axis=1)
    assert_allclose(values, discount ** np.arange(size)[::-1] / (1 - discount), rtol=1e-11)


@pytest.mark.slow
def test_a_large_random_mdp_satisfies_the_bellman_equation():
    rng, size = np.random.default_rng(2), 5000
    where = np.arange(3 * size).repeat(4), rng.integers(size, size=12 * size)
    transitions = csr_array((rng.dirichlet(np.ones(4), 3 * size).ravel(), where))
    rewards = rng.standard_normal((size, 3))
    q = np.asarray(MDP(transitions, rewards, 0.9999).optimal_values)
    assert_allclose(q, rewards + 0.9999 * (transitions @ q.max(axis=1)).reshape(-1, 3), rtol=1e-14)


def test_without_discount_the_greedy_policy_ends_its_episodes():
    lake = MDP.from_gymnasium("FrozenLake-v1", discount=1)
    assert_allclose(lake.under(lake.greedy_policy()).true_values[0], 14 / 17, rtol=1e-14)
    lake = MDP.from_gymnasium("FrozenLake8x8-v1", discount=1)
    assert_allclose(lake.under(lake.greedy_policy()).true_values[0], 1, rtol=1e-14)
    cliff = MDP.from_gymnasium("CliffWalking-v1", discount=1)
    assert_allclose(cliff.optimal_values[36], [-13, -113, -14, -14], rtol=1e-15)
    with pytest.raises(ValueError, match="under policy states"):
        cliff.pairs(np.zeros(48))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_without_discount_no_policy_is_chosen_that_only_leaks_into_a_hole(seed):
    # On a slippery lake, ties on the plateau V = 1 allow episodes of 1e20 steps that never pay.
    side, steps = 40, np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    cells = np.indices((side, side)).reshape(2, -1).T
    targets = (cells[:, None] + steps).clip(0, side - 1) @ [side, 1]
    slips = sure(np.roll(targets, 1, axis=1)) + sure(np.roll(targets, -1, axis=1))
    transitions, goal = sure(targets) / 2 + slips / 4, np.arange(side**2) == side**2 - 1
    holes = np.random.default_rng(seed).random(side**2) < 0.08
    lake = MDP(transitions, (transitions @ goal).reshape(-1, 4), 1, holes | goal)
    values = np.asarray(lake.optimal_values).max(axis=1)
    backed_up = np.asarray(lake.rewards) + (lake.successors() @ values).reshape(-1, 4)
    assert_allclose(backed_up.max(axis=1), values, atol=1e-14)
    assert_allclose(lake.under(lake.greedy_policy()).true_values, values, atol=1e-7)


def test_without_discount_only_policies_that_end_count():
    transitions = sure(np.array([[0, 1], [1, 1]]))
    mdp = MDP(transitions, [[0, -1], [0, 0]], 1, [1])
    assert_array_equal(mdp.optimal_values[0], [-1, -1])
    assert_array_equal(mdp.greedy_policy()[0], [0, 1])
    with pytest.raises(ValueError, match="infinite"):
        _ = MDP(transitions, [[1e-6, -1], [0, 0]], 1, [1]).optimal_values


def test_four_rooms_values_fall_with_the_distance_to_the_goal():
    rooms = problems.four_rooms()
    assert_array_equal(rooms.mdp_features, rooms.features)
    values = np.asarray(rooms.mdp.optimal_values).max(axis=1)
    assert_allclose(values[[0, -1]], [0.95**19, 1])
    own = np.asarray(rooms.mdp.under(rooms.policy).true_values)
    assert np.ptp(own / np.asarray(rooms.process.true_values)) < 1e-14
