"""Sparse elimination without subtraction: many states at a time, no two of them neighbours.

The system is M = diag(slack + Q1) − Q, as in `elimination`. Rings and walks lose a third of their
states in each round. Random graphs fill in instead, so they are left to iteration.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .inputs import size_of

ELIMINATION_SIZE = 2048
LAST_RESORT_SIZE = 6000


class Round(NamedTuple):
    """The states `gone` from a system, their pivots, and the rates into and out of them."""

    gone: np.ndarray
    pivots: np.ndarray
    inward: csr_array
    outward: csr_array

    def fold(self, rhs: np.ndarray, trans: bool) -> np.ndarray:
        """The right side of the smaller system."""
        links = self.outward.T if trans else self.inward
        return rhs[~self.gone] + links @ (rhs[self.gone] / self.pivots)

    def expand(self, solution: np.ndarray, rhs: np.ndarray, trans: bool) -> np.ndarray:
        """The solution of the larger system, from its right side and the smaller one's solution."""
        links = self.inward.T if trans else self.outward
        whole = np.empty(self.gone.size)
        whole[~self.gone] = solution
        whole[self.gone] = (rhs[self.gone] + links @ solution) / self.pivots
        return whole


class Reduced(NamedTuple):
    """What `rounds` leave of a system, and whether to finish it by dense elimination."""

    rounds: list[Round]
    rates: csr_array
    slack: np.ndarray
    dense: bool


def suits_dense(rates: csr_array) -> bool:
    """Whether a system is small or full enough to eliminate whole."""
    size = size_of(rates)
    return size <= ELIMINATION_SIZE or 10 * rates.nnz > size**2


def off_diagonal(matrix: csr_array) -> csr_array:
    """`matrix` without its diagonal."""
    entries = matrix.tocoo()
    entries.data = np.where(entries.row == entries.col, 0, entries.data)
    entries.eliminate_zeros()
    return csr_array(entries)


def reductions(rates: csr_array, slack: np.ndarray) -> Iterator[Reduced]:
    """The system after the rounds that are cheap, and then after all that memory allows."""
    rounds, rng = [], np.random.default_rng(0)
    budget = 3 * rates.nnz + 1_000_000
    for thorough in (False, True):
        while not suits_dense(rates) and rates.nnz < budget:
            pivots = slack + rates.sum(axis=1)
            gone = _choose(rates, pivots, thorough, rng)
            if gone.mean() < (0.002 if thorough else 0.2):
                break
            staying = rates[~gone]
            step = Round(gone, pivots[gone], staying[:, gone], rates[gone][:, ~gone])
            onward = csr_array(step.outward / step.pivots[:, None])
            rates = off_diagonal(staying[:, ~gone] + step.inward @ onward)
            slack = step.fold(slack, trans=False)
            rounds = [*rounds, step]
        dense = suits_dense(rates) or (thorough and slack.size <= LAST_RESORT_SIZE)
        yield Reduced(rounds, rates, slack, dense)


def _choose(
    rates: csr_array, pivots: np.ndarray, thorough: bool, rng: np.random.Generator
) -> np.ndarray:
    """States that add few links when they go, no two of them linked."""
    source, target = rates.tocoo().coords
    leaving, entering = np.diff(rates.indptr), np.bincount(target, minlength=pivots.size)
    fill = leaving * entering - leaving - entering
    # States that are hard to leave stay, so the masses of those that go can't overflow.
    free = (fill <= (np.median(fill) if thorough else 3)) & (pivots > 1e-50 * pivots.max())
    rank = np.empty(pivots.size, int)
    rank[np.argsort(fill + rng.random(pivots.size))] = np.arange(pivots.size)
    clash = free[source] & free[target]
    free[np.where(rank[source] > rank[target], source, target)[clash]] = False
    return free
