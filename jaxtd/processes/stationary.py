"""The stationary distribution of an irreducible chain, accurate entry by entry."""

import numpy as np
from scipy.sparse import csr_array

from .._linalg.m_matrix import null_vector
from .._linalg.sparse_elimination import off_diagonal
from .bellman import OUT_OF_RANGE, explaining_failure, values_for
from .inputs import size_of


def stationary(chain: csr_array) -> tuple[np.ndarray, float]:
    """μ up to a factor, and the relative noise in the balance of two neighbouring entries."""
    with explaining_failure(
        f"transitions: the stationary distribution over {size_of(chain)} states can't be found "
        "reliably. The chain mixes too slowly for iteration, which would give its parts the wrong "
        "probability, and fills in too much for sparse elimination. Merge states, or split the "
        "chain."
    ):
        weights, noise = null_vector(off_diagonal(chain))
    _rule_out_underflow(chain, weights / weights.max())
    return weights, noise


def _rule_out_underflow(chain: csr_array, weights: np.ndarray) -> None:
    """Fail if underflow could have cut off a likely group of states behind a barrier.

    Losing a rate of 1e-308 moves μ by about that much times the longest expected time to reach
    the likeliest state. So tiny probabilities are harmless if that time is far below 1e308.
    """
    if weights.min() > 1e-100:
        return
    if np.isnan(weights).any():
        raise ValueError(OUT_OF_RANGE)
    others = np.arange(weights.size) != weights.argmax()
    rates = off_diagonal(chain)[others]
    with np.errstate(over="ignore", invalid="ignore"):
        times = values_for(rates[:, others], rates @ ~others, np.ones(weights.size - 1))
    if not times.max() < 1e250:
        raise ValueError(OUT_OF_RANGE)
