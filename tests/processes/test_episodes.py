"""Episodic and built-in chains, against published values."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxtd import MRP, garnet, random_walk, ring


def test_boyan_chain():
    transitions = 0.5 * (np.eye(14, k=1) + np.eye(14, k=2))
    transitions[11:] = np.eye(14)[[12, 13, 13]]
    mrp = MRP(transitions, [-3] * 11 + [-2, 0, 0], 1, start=np.eye(14)[0])
    assert_allclose(mrp.true_values, [*range(-24, 1, 2), 0], rtol=1e-14)
    expected = [0.10843437284904961, 0.054217186424524805, 0.0722719330756605, 0.10843437284904961]
    assert_allclose(np.asarray(mrp.stationary)[[0, 1, 11, 12, 13]], [*expected, 0], rtol=1e-13)


@pytest.mark.parametrize(("size", "payoffs"), [(5, (0, 1)), (19, (-1, 1))])
def test_short_random_walks(size, payoffs):
    mrp, states = random_walk(size, payoffs=payoffs), np.arange(size + 2)
    assert_allclose(mrp.true_values, [0, *np.linspace(*payoffs, size + 2)[1:-1], 0], atol=1e-14)
    visits = np.minimum(states, states[::-1])
    assert_allclose(mrp.stationary, visits / visits.sum(), rtol=1e-13)


@pytest.mark.slow
def test_thousand_state_walk():
    transitions, rewards = np.zeros((2, 1002, 1002))
    for jump in [*range(-100, 0), *range(1, 101)]:
        transitions[np.arange(1002), np.clip(np.arange(1002) + jump, 0, 1001)] += 1 / 200
    rewards[:, 0], rewards[:, -1] = -1, 1
    mrp = MRP(transitions, rewards, 1, terminal=[0, 1001], start=np.arange(1002) == 500)
    values = np.asarray(mrp.true_values)
    expected = [-0.9219604605455644, -0.75417695715275, -0.0009434956833588798, 0.9219604605455636]
    assert_allclose(values[[1, 100, 500, 1000]], expected, atol=1e-13)
    features = np.pad(np.eye(10).repeat(100, axis=0), [(1, 1), (0, 0)])
    projected = features.T @ mrp.matrix
    fixed_point = np.linalg.solve(projected @ features, projected @ values)
    assert_allclose(fixed_point[[0, 9]], [-0.693223935287195, 0.7305349607661946], rtol=1e-11)


def test_an_absorbing_state_ends_an_episode_only_if_it_pays_nothing():
    transitions = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    assert_allclose(MRP(transitions, [1, 1, 0], 0.5).stationary, [1 / 3, 2 / 3, 0])
    assert_allclose(MRP(transitions, [1, 1, 1], 0.5).stationary, [0, 0, 1])
    assert MRP(transitions, [1, 1, 0], 0.5, start=[5, 0, 0]).period == 2


@pytest.mark.parametrize("terminal", [["end"], "end", [1], [False, True], np.array([1])])
def test_terminal_by_label_index_or_mask(terminal):
    mrp = MRP([[0.5, 0.5], [0, 0]], [1, 7], 1, terminal, states=np.array(["go", "end"]))
    assert mrp.states == ("go", "end")
    assert mrp.closed_classes == [["go"]]
    assert mrp.true_values.tolist() == [2, 0]
    assert mrp.transitions.tolist() == [[0.5, 0.5], [0, 1]]
    assert mrp.continuing.tolist() == [[0.5, 0], [0, 0]]
    assert repr(mrp) == "MRP(2 states, episodic, discount=1, h=0)"


@pytest.mark.parametrize(("size", "branching"), [(1, 1), (4, 4), (600, 3)])
def test_garnet_follows_a_ring_with_distinct_branches(size, branching):
    mrp = garnet(size, branching, key=jax.random.key(1))
    assert ((mrp.transitions > 0).sum(axis=1) == branching).all()
    assert (mrp.transitions[np.arange(size), (np.arange(size) + 1) % size] > 0).all()


def test_garnet_is_set_by_its_key():
    keys = jax.random.key(1), jax.random.PRNGKey(1), jax.random.key(2)
    first, same, other = (garnet(8, 3, key=key).transitions for key in keys)
    assert (first == same).all() and (first != other).any()


@pytest.mark.parametrize(("size", "forward"), [(3, 0.5), (20, 0.27), (7, 0.25), (701, 0.4)])
def test_ring_against_its_fourier_modes(size, forward):
    mrp = ring(size, forward, 0.5 - forward)
    angles = 2 * np.pi * np.arange(size) / size
    skew = 0.9 * (2 * forward - 0.5) * np.sin(angles)
    assert_allclose(mrp.irreversibility, skew.max() / size, rtol=1e-12)
    scale_free = skew / (1 - 0.45 * (1 + np.cos(angles)))
    assert_allclose(mrp.scale_free_irreversibility, scale_free.max(), rtol=1e-12)
