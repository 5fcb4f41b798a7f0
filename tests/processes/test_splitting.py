"""A = S + hΩ, and the chains that scale h."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from jaxtd import MRP, RawProcess, from_gymnasium, garnet, random_walk

CHAINS = {
    "continuing": lambda: garnet(12, 3, key=jax.random.key(0)),
    "sparse": lambda: garnet(600, 3, key=jax.random.key(0)),
    "episodic": lambda: from_gymnasium("FrozenLake-v1"),
    "undiscounted": lambda: random_walk(6, 0.7),
    "no terminal state": lambda: from_gymnasium("CliffWalking-v1"),
    "transient": lambda: MRP(np.eye(4)[[1, 2, 3, 1]], [1, 2, 3, 4], 0.9),
}


def whole(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAINS)
def test_the_parts_match_their_definitions(name):
    mrp = CHAINS[name]()
    bellman = np.eye(len(mrp.states)) - float(mrp.discount) * whole(mrp.continuing)
    matrix = np.asarray(mrp.stationary)[:, None] * bellman
    assert_allclose(whole(mrp.matrix), matrix, atol=1e-15)
    assert_allclose(whole(mrp.symmetric), (matrix + matrix.T) / 2, atol=1e-15)
    assert_allclose(mrp.irreversibility, np.linalg.norm(matrix - matrix.T, 2) / 2, rtol=1e-12)
    symmetric, skew, h = mrp.split()
    product = (symmetric + skew.scaled(h)) @ mrp.true_values
    assert_allclose(product, mrp.stationary * mrp.rewards, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("ratio", [0, 0.3, 1])
@pytest.mark.parametrize("name", CHAINS)
def test_with_h_is_a_chain_with_the_same_stationary_values_and_symmetric_part(name, ratio):
    mrp = CHAINS[name]()
    h = ratio * float(mrp.irreversibility)
    scaled = mrp.with_h(h)
    moves = jax.tree.map(np.asarray, scaled.moves)
    solved_afresh = MRP(moves, scaled.move_rewards, mrp.discount, mrp.terminal, scaled.start)
    for chain in (scaled, solved_afresh):
        assert_allclose(chain.stationary, mrp.stationary, rtol=1e-12)
        assert_allclose(chain.true_values, mrp.true_values, rtol=1e-10, atol=1e-13)
        assert_allclose(whole(chain.symmetric), whole(mrp.symmetric), atol=1e-15)
        assert_allclose(whole(chain.skew), whole(mrp.skew) * (h > 0), atol=1e-12)
        assert_allclose(chain.irreversibility, h, rtol=1e-12)


@pytest.mark.parametrize("h", [-0.01, 1.0, [0.0, 0.0]])
def test_with_h_stays_within_the_chain(h):
    with pytest.raises(ValueError, match="from 0 to this chain's own h"):
        CHAINS["continuing"]().with_h(h)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_raw_process(form):
    raw = RawProcess(form([[2, 1.1], [0.9, 1]]), [0, 0])
    assert_allclose(raw.symmetric, [[2, 1], [1, 1]])
    assert_allclose(raw.skew, [[0, 1], [-1, 0]])
    assert_allclose([raw.irreversibility, raw.scale_free_irreversibility], 0.1)


def test_an_indefinite_matrix_has_no_scale_free_irreversibility():
    with pytest.raises(ValueError, match="not positive definite"):
        _ = RawProcess([[-1, 1], [0, 1]], [0, 0]).scale_free_irreversibility
