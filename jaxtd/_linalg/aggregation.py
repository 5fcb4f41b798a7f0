"""Power iteration with aggregation and disaggregation, for the null vector of a large M-matrix.

M = diag(Q1) − Q, as in `gth_elimination`. SciPy's eigensolvers stop at a small residual, which
says nothing of the totals of weakly linked blocks.
"""

import numpy as np
from scipy.sparse import csgraph, csr_array

from .gth_elimination import dense_null_vector
from .sparse_elimination import ELIMINATION_SIZE

AGREEMENT = 1e-12
_SWEEPS = 20
_FEW_BLOCKS = 256


def iterated_null_vector(rates: csr_array, last: bool) -> np.ndarray | None:
    """The x with xᵀM = 0, or None if the iteration stalls.

    `last` says that no other method is left, so that more blocks are worth their cost.
    """
    leaving = rates.sum(axis=1)
    if not leaving.all():
        return None
    # With rows scaled to sum to 1, a row of small rates does not slow the iteration.
    jumps = csr_array(rates / leaving[:, None])
    rng = np.random.default_rng(0)
    flow = _power_iteration(jumps, None, rng)
    if flow is None:
        blocks = _blocks(jumps, rng)
        # A grid falls into many blocks, which are slow to aggregate, and suits dissection better.
        most = ELIMINATION_SIZE if last else _FEW_BLOCKS
        flow = _power_iteration(jumps, blocks, rng) if 0 < blocks.max() < most else None
    return None if flow is None else flow * (leaving.min() / leaving)


def _power_iteration(
    jumps: csr_array, blocks: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray | None:
    """Iterate from two starts until they agree in every entry, or stop getting closer.

    A small residual proves nothing: weakly linked blocks keep whatever total they start with. The
    second start is heavy-tailed, so it gives any block a very different total from the first.
    """
    size = len(jumps.indptr) - 1
    flows = np.column_stack([np.ones(size), rng.pareto(0.5, size) + 1e-3])
    backward, gaps = csr_array(jumps.T), []
    while len(gaps) < 5 or gaps[-1] < 0.5 * gaps[-5]:
        if blocks is not None and gaps:
            flows = np.column_stack([_aggregated(jumps, blocks, flow) for flow in flows.T])
        flows = _smooth(backward, flows)
        flows = np.maximum(flows / flows.sum(axis=0), 1e-305)
        gaps.append(np.ptp(np.log(flows[:, 0] / flows[:, 1])))
        if gaps[-1] < AGREEMENT:
            return flows[:, 0]
    return None


def _smooth(matrix: csr_array, vectors: np.ndarray) -> np.ndarray:
    """Some damped power steps, which converge even if the matrix is periodic."""
    for _ in range(_SWEEPS):
        vectors = 0.75 * (matrix @ vectors) + 0.25 * vectors
    return vectors


def _blocks(jumps: csr_array, rng: np.random.Generator) -> np.ndarray:
    """Number the groups of nodes that are strongly linked among themselves.

    Smoothing makes a vector flat on each group, whether the links out of it are weak or few.
    """
    probes = rng.standard_normal((len(jumps.indptr) - 1, 4))
    for _ in range(5):
        probes = _smooth(jumps, probes)
    links = jumps.tocoo(copy=True)
    for probe in probes.T:
        links.data[np.abs(probe[links.row] - probe[links.col]) > 0.02 * np.ptp(probe)] = 0
    links.eliminate_zeros()
    return csgraph.connected_components(links, directed=False)[1]


def _aggregated(jumps: csr_array, blocks: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Rescale each block to the total that the small system between blocks gives it."""
    shares = flow / np.bincount(blocks, flow)[blocks]
    links = jumps.tocoo()
    between = csr_array((shares[links.row] * links.data, (blocks[links.row], blocks[links.col])))
    return shares * dense_null_vector(between.toarray())[blocks]
