"""Classification of states: closed classes, the period, and which states can end an episode."""

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph, csr_array

from .inputs import size_of
from .moves import Moves


def with_restarts(moves: Moves, start: np.ndarray) -> csr_array:
    """The chain with one more state, n, through which every ending passes to a new start.

    Joining ends to starts directly would fill a sparse matrix.
    """
    ending = moves.by_source(moves.probability * moves.ends)
    blocks = [[moves.matrix(~moves.ends), csr_array(ending[:, None])], [csr_array([start]), None]]
    return csr_array(scipy.sparse.block_array(blocks))


def closed_classes(graph: csr_array) -> list[np.ndarray]:
    """The closed classes of a `with_restarts` graph. If episodic, only those a start can reach."""
    restart = size_of(graph) - 1
    number, component = csgraph.connected_components(graph, connection="strong")
    source, target = graph.tocoo().coords
    closed = np.ones(number, bool)
    closed[component[source[component[source] != component[target]]]] = False
    members = closed[component]
    if (target == restart).any():
        members &= _reached(graph, restart)
    states = np.flatnonzero(members)
    states = states[np.argsort(component[states], kind="stable")]
    classes = np.split(states, np.flatnonzero(np.diff(component[states])) + 1)
    return sorted(classes, key=lambda states: states[0])


def never_ending(graph: csr_array, terminal: np.ndarray) -> np.ndarray:
    """The states of a `with_restarts` graph that can't reach the end of an episode."""
    return np.flatnonzero(~_reached(csr_array(graph.T), terminal.size)[:-1] & ~terminal)


def period(graph: csr_array, states: np.ndarray) -> int:
    """The greatest common divisor of the cycle lengths in one class of a `with_restarts` graph."""
    edges = graph[states][:, states].tocoo()
    source, target = edges.coords
    # Lengths count half steps, since a restart takes two edges but only one step.
    restart = states == size_of(graph) - 1
    edges.data = np.where(restart[source] | restart[target], 1.0, 2.0)
    depth = csgraph.dijkstra(edges.tocsr(), indices=0)
    return int(np.gcd.reduce((depth[source] + edges.data - depth[target]).astype(int))) // 2


def _reached(graph: csr_array, origin: int) -> np.ndarray:
    reached = np.zeros(size_of(graph), bool)
    reached[csgraph.breadth_first_order(graph, origin, return_predecessors=False)] = True
    return reached
