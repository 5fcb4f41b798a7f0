"""Nested dissection without subtraction, for graphs such as grids that few nodes cut in two.

Each half is eliminated before the cut between them, as a dense block with only its neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from .gth_elimination import Solver, factorised

_LEAF, _KEPT = 96, 64
_WIDEST = 4096
_MOST_ENTRIES = 150_000_000


class Part(NamedTuple):
    """Nodes that are eliminated together, their neighbours by then, and their child parts."""

    nodes: np.ndarray
    border: np.ndarray
    children: int


class Front(NamedTuple):
    """An eliminated part: a solver for its block, and the rates into and out of it."""

    part: Part
    solve: Solver
    inward: np.ndarray
    outward: np.ndarray


class Dissection(NamedTuple):
    """A step like `sparse_elimination.Round`, after which all but a few nodes are `gone`."""

    gone: np.ndarray
    fronts: list[Front]

    def fold(self, rhs: np.ndarray, trans: bool) -> np.ndarray:
        """The right side of the smaller system."""
        return self._carried(rhs, trans)[~self.gone]

    def expand(self, solution: np.ndarray, rhs: np.ndarray, trans: bool) -> np.ndarray:
        """The solution of the larger system, from its right side and the smaller one's solution."""
        whole = self._carried(rhs, trans)
        whole[~self.gone] = solution
        for (nodes, border, _), solve, inward, outward in reversed(self.fronts):
            links = inward.T if trans else outward
            whole[nodes] = solve(whole[nodes] + links @ whole[border], trans)
        return whole

    def _carried(self, rhs: np.ndarray, trans: bool) -> np.ndarray:
        rhs = rhs.copy()
        for (nodes, border, _), solve, inward, outward in self.fronts:
            rhs[border] += (outward.T if trans else inward) @ solve(rhs[nodes], trans)
        return rhs


class TooWide(Exception):
    """No small cuts were found, so elimination would fill in too much."""


def dissect(rates: csr_array, slack: np.ndarray) -> tuple[Dissection, csr_array, np.ndarray]:
    """The step, and the rates and slack that it leaves."""
    graph, entering = csr_array(rates + rates.T), csr_array(rates.T)
    # A hub would join all halves, so the nodes of highest degree stay.
    degree = np.diff(graph.indptr) + np.random.default_rng(0).random(slack.size)
    gone = degree < np.sort(degree)[-_KEPT]
    parts: list[Part] = []
    roots = _plan(graph, np.flatnonzero(gone), parts)
    if sum(p.nodes.size * (p.nodes.size + 2 * p.border.size) for p in parts) > _MOST_ENTRIES:
        raise TooWide
    slack, fronts, updates = slack.copy(), [], []

    def assembled(part: Part) -> np.ndarray:
        """The rates among a part's nodes and border, including paths through eliminated nodes."""
        size, members = part.nodes.size, np.concatenate([part.nodes, part.border])
        block = np.zeros((members.size, members.size))
        place[members] = np.arange(members.size)
        for links, view in ((rates, block), (entering, block.T)):
            rows = links[part.nodes]
            row, column = np.arange(size).repeat(np.diff(rows.indptr)), place[rows.indices]
            view[row[column >= 0], column[column >= 0]] = rows.data[column >= 0]
        for _ in range(part.children):
            border, update = updates.pop()
            block[np.ix_(place[border], place[border])] += update
        place[members] = -1
        return block

    place = np.full(slack.size, -1)
    for part in parts:
        block, size, own = assembled(part), part.nodes.size, slack[part.nodes]
        inward, outward = block[size:, :size].copy(), block[:size, size:].copy()
        solve = factorised(block[:size, :size], own + outward.sum(axis=1))
        onward = inward @ solve(np.column_stack([outward, own]), False)
        updates.append((part.border, block[size:, size:] + onward[:, :-1]))
        slack[part.border] += onward[:, -1]
        fronts.append(Front(part, solve, inward, outward))
    rest = assembled(Part(np.flatnonzero(~gone), np.zeros(0, int), roots))
    np.fill_diagonal(rest, 0)
    return Dissection(gone, fronts), csr_array(rest), slack[~gone]


def _plan(graph: csr_array, nodes: np.ndarray, parts: list[Part]) -> int:
    """Append the parts of `nodes`, in elimination order, and count their subtrees."""
    rows, cut, children = graph[nodes], nodes, 0
    border = np.setdiff1d(rows.indices, nodes)
    if nodes.size > _LEAF:
        # `rows[:, nodes]` would cost as much as the whole graph for each small part.
        inside = np.isin(rows.indices, nodes)
        where = rows.tocoo().coords[0][inside], np.searchsorted(nodes, rows.indices[inside])
        side = _sides(csr_array((rows.data[inside], where), (nodes.size, nodes.size)))
        cut = nodes[side == 0]
        if cut.size + border.size > _WIDEST:
            raise TooWide
        halves = (nodes[side < 0], nodes[side > 0])
        children = sum(_plan(graph, half, parts) for half in halves if half.size)
    if not cut.size:
        return children
    parts.append(Part(cut, border, children))
    return 1


def _sides(graph: csr_array) -> np.ndarray:
    """Negative or positive for the nodes of two unlinked halves, and 0 for those between."""
    pieces, piece = csgraph.connected_components(graph, directed=False)
    if pieces > 1:
        return piece - (pieces // 2 - 0.5)
    farthest = csgraph.breadth_first_order(graph, 0, return_predecessors=False)[-1]
    distance = csgraph.dijkstra(graph, indices=farthest, unweighted=True)
    return distance - np.floor(np.median(distance))
