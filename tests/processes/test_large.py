"""Sparse chains beyond the size of dense elimination."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose

from jaxtd import MRP, garnet, random_walk, ring
from jaxtd.processes import reduction


def linked_blocks(size, link, blocks=3):
    """Symmetric weights: random graphs of unequal mass, joined in a line by single links."""
    rng = np.random.default_rng(0)
    source = np.arange(blocks * size).repeat(3)
    target = rng.integers(0, size, source.size) + source // size * size
    weights = (rng.random(source.size) + 0.1) * (1 + source // size)
    doors = np.arange(blocks) * size
    entries = np.r_[weights, [link] * (blocks - 1)]
    where = np.r_[source, doors[:-1]], np.r_[target, doors[1:]]
    matrix = scipy.sparse.csr_array((entries, where), (blocks * size,) * 2)
    return matrix + matrix.T


def check_walk_on(weights):
    degrees = weights.sum(axis=1)
    transitions = weights / degrees[:, None]
    values = np.random.default_rng(1).standard_normal(degrees.size)
    mrp = MRP(transitions, values - 0.999 * (transitions @ values), 0.999)
    assert_allclose(mrp.stationary, degrees / degrees.sum(), rtol=1e-11)
    assert_allclose(mrp.true_values, values, atol=1e-10)
    assert mrp.irreversibility == 0


@pytest.mark.parametrize("link", [1e-18, 1e-4, 1.0])
def test_weakly_linked_blocks_get_their_true_mass(link):
    check_walk_on(linked_blocks(4000, link))


def test_a_grid_which_neither_mixes_fast_nor_eliminates_cheaply():
    line = scipy.sparse.diags_array([np.ones(69)] * 2, offsets=[1, -1])
    check_walk_on(scipy.sparse.kronsum(line, line, format="csr"))


def test_a_chain_that_no_method_can_settle_is_refused(monkeypatch):
    monkeypatch.setattr("jaxtd.processes.stationary.ELIMINATION_SIZE", 2)
    monkeypatch.setattr(reduction, "LAST_RESORT_SIZE", 0)
    with pytest.raises(ValueError, match="wrong mass"):
        check_walk_on(linked_blocks(8000, 1e-18))


@pytest.mark.parametrize("discount", [0.9, 1 - 1e-10])
def test_garnet(discount):
    mrp = garnet(20_000, 4, key=jax.random.key(0), discount=discount)
    masses, values = np.asarray(mrp.stationary), np.asarray(mrp.true_values)
    assert_allclose(masses @ mrp.transitions, masses, rtol=1e-11)
    assert_allclose(values, mrp.rewards + discount * (mrp.transitions @ values), 1e-12, 1e-11)
    assert_allclose(masses @ values, masses @ mrp.rewards / (1 - discount), rtol=1e-9)
    norm = scipy.sparse.linalg.svds(mrp.skew, 1, return_singular_vectors=False)
    assert_allclose(norm, 1, rtol=1e-10)


def test_long_ring():
    size, discount = 20_000, 0.9999
    mrp = ring(size, 1.0, discount=discount)
    assert_allclose(mrp.stationary, 1 / size, rtol=1e-12)
    values = discount ** (-np.arange(size) % size) / (1 - discount**size)
    assert_allclose(mrp.true_values, values, rtol=1e-10)
    assert_allclose(mrp.irreversibility, discount / size, rtol=1e-6)
    assert mrp.period == size


def test_long_random_walk():
    mrp, states = random_walk(19_999), np.arange(20_001)
    assert_allclose(mrp.true_values[:-1], states[:-1] / 20_000, rtol=1e-12)
    assert_allclose(mrp.stationary, np.minimum(states, states[::-1]) / 1e8, rtol=1e-12)
    with pytest.raises(ValueError, match="up to 4096 states"):
        _ = mrp.scale_free_irreversibility
