"""Sparse chains beyond the size of dense elimination."""

import functools
import tracemalloc

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose

from jaxtd import MRP, garnet, random_walk, ring
from jaxtd._linalg import sparse_elimination as reduction
from jaxtd._linalg.nested_dissection import dissect


def linked_blocks(size, link, blocks=3):
    """Symmetric weights: random graphs of unequal weight, joined in a line by single links."""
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
@pytest.mark.slow
def test_weakly_linked_blocks_get_their_true_probability(link):
    check_walk_on(linked_blocks(4000, link))


def lattice(side, dimensions):
    line = scipy.sparse.diags_array([np.ones(side - 1)] * 2, offsets=[1, -1])
    return scipy.sparse.csr_array(functools.reduce(scipy.sparse.kronsum, [line] * dimensions))


@pytest.mark.parametrize(("side", "dimensions"), [(70, 2), (27, 3)])
@pytest.mark.slow
def test_a_grid_which_neither_mixes_fast_nor_eliminates_cheaply(side, dimensions):
    check_walk_on(lattice(side, dimensions))


@pytest.mark.parametrize("trans", [False, True])
def test_dissection_solves_unlinked_grids_with_a_hub(trans):
    rng, size = np.random.default_rng(0), 801
    rates = scipy.linalg.block_diag(0, *[lattice(20, 2).toarray()] * 2)
    rates[0, 1:] = rates[1:, 0] = 0.01
    rates *= rng.random((size, size)) * (rng.random((size, size)) < 0.8)
    slack, rhs = 1e-3 * rng.random(size), rng.random(size)

    def solved(rates, slack, rhs):
        matrix = np.diag(slack + rates.sum(axis=1)) - rates
        return np.linalg.solve(matrix.T if trans else matrix, rhs)

    step, rest, rest_slack = dissect(scipy.sparse.csr_array(rates), slack)
    inner = solved(rest.toarray(), rest_slack, step.fold(rhs, trans))
    assert_allclose(step.expand(inner, rhs, trans), solved(rates, slack, rhs), rtol=1e-10)


def test_a_sparse_chain_of_middle_size_is_never_held_whole():
    tracemalloc.start()
    try:
        ring(2000)
        assert tracemalloc.get_traced_memory()[1] < 2000**2
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_chain_that_no_method_can_settle_is_refused(monkeypatch):
    monkeypatch.setattr("jaxtd._linalg.aggregation._FEW_BLOCKS", 2)
    monkeypatch.setattr("jaxtd._linalg.aggregation.ELIMINATION_SIZE", 2)
    monkeypatch.setattr("jaxtd._linalg.nested_dissection._WIDEST", 0)
    monkeypatch.setattr(reduction, "LAST_RESORT_SIZE", 0)
    with pytest.raises(ValueError, match="wrong probability"):
        check_walk_on(linked_blocks(8000, 1e-18))


@pytest.mark.parametrize("discount", [0.9, 1 - 1e-10])
@pytest.mark.slow
def test_garnet(discount):
    mrp = garnet(20_000, 4, key=jax.random.key(0), discount=discount)
    mu, values = np.asarray(mrp.stationary), np.asarray(mrp.true_values)
    assert_allclose(mu @ mrp.transitions, mu, rtol=1e-11)
    assert_allclose(values, mrp.rewards + discount * (mrp.transitions @ values), 1e-12, 1e-11)
    assert_allclose(mu @ values, mu @ mrp.rewards / (1 - discount), rtol=1e-9)
    norm = scipy.sparse.linalg.svds(mrp.skew, 1, return_singular_vectors=False)
    assert_allclose(norm, 1, rtol=1e-10)


@pytest.mark.slow
def test_long_ring():
    size, discount = 20_000, 0.9999
    mrp = ring(size, 1.0, discount=discount)
    assert_allclose(mrp.stationary, 1 / size, rtol=1e-12)
    values = discount ** (-np.arange(size) % size) / (1 - discount**size)
    assert_allclose(mrp.true_values, values, rtol=1e-10)
    assert_allclose(mrp.irreversibility, discount / size, rtol=1e-6)
    assert mrp.period == size


@pytest.mark.slow
def test_long_random_walk():
    mrp, states = random_walk(19_999), np.arange(20_001)
    assert_allclose(mrp.true_values[:-1], states[:-1] / 20_000, rtol=1e-12)
    assert_allclose(mrp.stationary, np.minimum(states, states[::-1]) / 1e8, rtol=1e-12)
    with pytest.raises(ValueError, match="up to 4096 states"):
        _ = mrp.scale_free_irreversibility
