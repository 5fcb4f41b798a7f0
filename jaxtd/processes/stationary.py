"""The stationary distribution of an irreducible chain, accurate entry by entry."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from .._linalg.gth_elimination import OUT_OF_RANGE, dense_stationary
from .._linalg.sparse_elimination import ELIMINATION_SIZE, off_diagonal, reductions
from .bellman import values_for
from .inputs import size_of

_AGREEMENT = 1e-12
_SWEEPS = 20
_FEW_BLOCKS = 256


def stationary(chain: csr_array) -> tuple[np.ndarray, float]:
    """μ up to a factor, and the relative noise in the balance of two neighbouring entries."""
    size = size_of(chain)
    for rounds, rates, _, dense, last in reductions(off_diagonal(chain), np.zeros(size)):
        masses = dense_stationary(rates.toarray()) if dense else _iterate(rates, last)
        if masses is not None:
            for step in reversed(rounds):
                masses = step.expand(masses / masses.max(), np.zeros(step.gone.size), trans=True)
            _rule_out_lost_wells(chain, masses / masses.max())
            return masses, 2e-14 if dense else 10 * _AGREEMENT
    raise ValueError(
        f"transitions: the stationary distribution over {size} states can't be found "
        "reliably. The chain mixes too slowly for iteration, which would give its parts the wrong "
        "mass, and fills in too much for sparse elimination. Merge states, or split the chain."
    )


def _rule_out_lost_wells(chain: csr_array, masses: np.ndarray) -> None:
    """Fail if underflow could have cut off a heavy group of states behind a barrier.

    Losing a rate of 1e-308 moves μ by about that much times the longest expected time to reach
    the heaviest state. So tiny masses are harmless if that time is far below 1e308.
    """
    if masses.min() > 1e-100:
        return
    if np.isnan(masses).any():
        raise ValueError(OUT_OF_RANGE)
    others = np.arange(masses.size) != masses.argmax()
    rates = off_diagonal(chain)[others]
    with np.errstate(over="ignore", invalid="ignore"):
        times = values_for(rates[:, others], rates @ ~others, np.ones(masses.size - 1))
    if not times.max() < 1e250:
        raise ValueError(OUT_OF_RANGE)


def _iterate(rates: csr_array, last: bool) -> np.ndarray | None:
    """μ by power iteration, corrected block by block if it stalls. None if that stalls too."""
    leaving = rates.sum(axis=1)
    if not leaving.all():
        return None
    # On the chain of jumps, a state that is merely slow to leave does not slow the iteration.
    jumps = csr_array(rates / leaving[:, None])
    rng = np.random.default_rng(0)
    flow = _settle(jumps, None, rng)
    if flow is None:
        blocks = _blocks(jumps, rng)
        # A grid falls into many blocks, which are slow to weigh, and has a better method to come.
        most = ELIMINATION_SIZE if last else _FEW_BLOCKS
        flow = _settle(jumps, blocks, rng) if 0 < blocks.max() < most else None
    return None if flow is None else flow * (leaving.min() / leaving)


def _settle(
    jumps: csr_array, blocks: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray | None:
    """Iterate from two starts until they agree in every entry, or stop getting closer.

    A small defect proves nothing: weakly linked blocks keep whatever mass they start with. The
    second start is heavy-tailed, so it gives any block a very different mass from the first.
    """
    size = size_of(jumps)
    flows = np.column_stack([np.ones(size), rng.pareto(0.5, size) + 1e-3])
    backward, gaps = csr_array(jumps.T), []
    while len(gaps) < 5 or gaps[-1] < 0.5 * gaps[-5]:
        if blocks is not None and gaps:
            flows = np.column_stack([_rebalance(jumps, blocks, flow) for flow in flows.T])
        flows = _smooth(backward, flows)
        flows = np.maximum(flows / flows.sum(axis=0), 1e-305)
        gaps.append(np.ptp(np.log(flows[:, 0] / flows[:, 1])))
        if gaps[-1] < _AGREEMENT:
            return flows[:, 0]
    return None


def _smooth(matrix: csr_array, vectors: np.ndarray) -> np.ndarray:
    """Some steps of a lazy chain, which converges even if the chain is periodic."""
    for _ in range(_SWEEPS):
        vectors = 0.75 * (matrix @ vectors) + 0.25 * vectors
    return vectors


def _blocks(jumps: csr_array, rng: np.random.Generator) -> np.ndarray:
    """Number the groups of states that mix fast among themselves.

    Pᵏf becomes flat on each group, whether rare moves or just a few moves lead out of it.
    """
    probes = rng.standard_normal((size_of(jumps), 4))
    for _ in range(5):
        probes = _smooth(jumps, probes)
    links = jumps.tocoo(copy=True)
    for probe in probes.T:
        links.data[np.abs(probe[links.row] - probe[links.col]) > 0.02 * np.ptp(probe)] = 0
    links.eliminate_zeros()
    return csgraph.connected_components(links, directed=False)[1]


def _rebalance(jumps: csr_array, blocks: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Give each block the mass that the chain between blocks assigns it, found by elimination."""
    shares = flow / np.bincount(blocks, flow)[blocks]
    links = jumps.tocoo()
    between = csr_array((shares[links.row] * links.data, (blocks[links.row], blocks[links.col])))
    return shares * dense_stationary(between.toarray())[blocks]
