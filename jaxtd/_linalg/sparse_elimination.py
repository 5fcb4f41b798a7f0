"""Independent-set elimination without subtraction: many nodes at a time, no two of them linked.

The system is M = diag(slack + Q1) − Q, as in `gth_elimination`. Cycles and paths lose a third of
their nodes in each round. Grids go to nested dissection, and random graphs, which fill in, to
iteration.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .gth_elimination import PivotUnderflow
from .nested_dissection import Dissection, TooWide, dissect

ELIMINATION_SIZE = 2048
LAST_RESORT_SIZE = 6000
_SMALL = 256  # Up to here a round saves less than it costs.
_CHEAP, _WORTHWHILE, _ANY = 0.2, 0.04, 0.002  # The share of the nodes that a round must take


class Round(NamedTuple):
    """The nodes `gone` from a system, their pivots, and the rates into and out of them."""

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
    """The system left after `rounds`, whether to eliminate it whole, and whether it is the last."""

    rounds: list[Round | Dissection]
    rates: csr_array
    slack: np.ndarray
    dense: bool = False
    last: bool = False


def suits_dense(rates: csr_array) -> bool:
    """Whether a system is small or full enough to eliminate whole."""
    size = len(rates.indptr) - 1
    return size <= ELIMINATION_SIZE or 10 * rates.nnz > size**2


def off_diagonal(matrix: csr_array) -> csr_array:
    """`matrix` without its diagonal."""
    entries = matrix.tocoo()
    entries.data = np.where(entries.row == entries.col, 0, entries.data)
    entries.eliminate_zeros()
    return csr_array(entries)


def reductions(rates: csr_array, slack: np.ndarray) -> Iterator[Reduced]:
    """Systems to try in turn: after cheap rounds, dissection, and all that memory allows."""
    budget = 3 * rates.nnz + 1_000_000
    system = _after_rounds(Reduced([], rates, slack), _CHEAP, budget)
    if not suits_dense(system.rates):
        yield system
    system = _after_rounds(system, _WORTHWHILE, budget)
    if not suits_dense(system.rates):
        with contextlib.suppress(TooWide, PivotUnderflow):
            step, rest, rest_slack = dissect(system.rates, system.slack)
            yield Reduced([*system.rounds, step], rest, rest_slack, dense=True)
        system = _after_rounds(system, _ANY, budget)
    dense = suits_dense(system.rates) or system.slack.size <= LAST_RESORT_SIZE
    yield system._replace(dense=dense, last=True)


def _after_rounds(system: Reduced, least: float, budget: int) -> Reduced:
    """`system` after the rounds that each take the share `least` of its nodes, or more."""
    (rounds, rates, slack, *_), rng = system, np.random.default_rng(0)
    while slack.size > _SMALL and rates.nnz < min(budget, slack.size**2 / 10):
        pivots = slack + rates.sum(axis=1)
        gone = _choose(rates, pivots, least < _CHEAP, rng)
        if gone.mean() < least:
            break
        staying = rates[~gone]
        step = Round(gone, pivots[gone], staying[:, gone], rates[gone][:, ~gone])
        onward = csr_array(step.outward / step.pivots[:, None])
        rates = off_diagonal(staying[:, ~gone] + step.inward @ onward)
        slack = step.fold(slack, trans=False)
        rounds = [*rounds, step]
    return Reduced(rounds, rates, slack)


def _choose(
    rates: csr_array, pivots: np.ndarray, thorough: bool, rng: np.random.Generator
) -> np.ndarray:
    """An independent set of nodes whose elimination adds few links."""
    source, target = rates.tocoo().coords
    leaving, entering = np.diff(rates.indptr), np.bincount(target, minlength=pivots.size)
    fill = leaving * entering - leaving - entering
    # Nodes with tiny pivots stay, so that the solution at the eliminated ones can't overflow.
    free = (fill <= (np.median(fill) if thorough else 3)) & (pivots > 1e-50 * pivots.max())
    rank = np.empty(pivots.size, int)
    rank[np.argsort(fill + rng.random(pivots.size))] = np.arange(pivots.size)
    clash = free[source] & free[target]
    free[np.where(rank[source] > rank[target], source, target)[clash]] = False
    return free
