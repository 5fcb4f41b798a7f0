"""The mixing time of a Markov chain, and a summary of the chain as text."""

import math
from collections import deque
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import csgraph, csr_array

from .inputs import fraction, listed
from .mrp import MRP
from .structure import with_restarts

MIXING_SIZE = 2048
_DOUBLINGS = 200
_SHOWN = 8


class Description(str):
    """Lines of text, which a prompt or notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def mixing_time(mrp: MRP, distance: float = 0.25) -> float:
    """The least t at which ½‖Pᵗ(s, ·) − μ‖₁ ≤ `distance` from every state s that can be visited.

    P includes the restarts of an episodic chain. A periodic chain gives infinity. Powers of P come
    from squaring, so a chain that takes 1e30 steps costs only 100 products.
    """
    _require_mrp(mrp)
    if not 1e-9 <= fraction("distance", distance) < 0.5:
        raise ValueError(f"distance must be from 1e-9 to below 0.5, not {distance!r}.")
    if mrp.period > 1:
        return math.inf
    power, stationary = _visited_chain(mrp)

    def mixed(rows: np.ndarray) -> bool:
        return np.abs(rows - stationary).sum(axis=1).max() / 2 <= distance + 1e-13

    if mixed(np.eye(stationary.size)):
        return 0
    # Keeping 40 powers gives the answer exactly up to 2⁴⁰, and to twelve digits beyond.
    powers: deque[tuple[int, np.ndarray]] = deque(maxlen=40)
    steps = 1
    while not mixed(power):
        if steps.bit_length() > _DOUBLINGS:
            raise ValueError(f"The mixing time is above {steps:.0e} steps, where the search stops.")
        powers.append((steps, power))
        steps, power = 2 * steps, _product(power, power)
    steps, unmixed = powers.pop() if powers else (0, power)
    for more, power in reversed(powers):
        if not mixed(later := _product(unmixed, power)):
            steps, unmixed = steps + more, later
    return steps + 1


def describe(mrp: MRP) -> Description:
    """A chain's classes, period, μ, h, scale-free irreversibility and mixing time, as text."""
    _require_mrp(mrp)
    states, classes, transient = mrp.states, mrp.closed_classes, mrp.transient_states
    episodic = np.any(np.asarray(mrp.moves.ends) & (np.asarray(mrp.moves.probability) > 0))
    kind = "episodic, taken with its restarts" if episodic else "continuing"
    closed = " and ".join(map(_some, classes[:3])) + " and more" * (len(classes) > 3)
    rows = {"closed classes": f"{len(classes):,}: {closed}"}
    if transient:
        rows["transient"] = _some(transient)
    if (ends := np.flatnonzero(mrp.terminal)).size:
        rows["terminal"] = listed(ends, states)
    if len(classes) > 1:
        rows["stationary μ"] = "not unique, so there is no one period, h or mixing time"
    else:
        h = float(mrp.irreversibility)
        rows["period"] = "1 (aperiodic)" if (period := mrp.period) == 1 else str(period)
        rows["stationary μ"] = _distribution(np.asarray(mrp.stationary), states)
        rows["irreversibility h"] = f"{h:.4g}" if h else "0 (TD is a gradient flow)"
        for name, line in {
            "scale-free irreversibility": _scale_free,
            "mixing time": _mixing,
        }.items():
            try:
                rows[name] = line(mrp)
            except ValueError as limit:
                rows[name] = f"not computed. {limit}"
    title = f"{len(states):,} states, {kind}, discount {float(mrp.discount):.12g}"
    return Description("\n".join([title, *(f"  {k + ':':28}{v}" for k, v in rows.items())]))


def _require_mrp(mrp: object) -> None:
    if not isinstance(mrp, MRP):
        raise TypeError(
            f"mrp must be an MRP, not {type(mrp).__name__}. The one behind a TD, if any, is "
            "td.process.chain."
        )


def _visited_chain(mrp: MRP) -> tuple[np.ndarray, np.ndarray]:
    """P with restarts, and μ, on the states that can be visited."""
    start = np.asarray(mrp.start)
    graph = with_restarts(mrp.host_moves(), start)
    ending = (graph @ (np.arange(start.size + 1) == start.size))[:-1]
    visited = np.flatnonzero(~np.asarray(mrp.terminal))
    if ending.any():
        visited = csgraph.breadth_first_order(graph, start.size, return_predecessors=False)[1:]
    if visited.size > MIXING_SIZE:
        raise ValueError(
            f"mixing_time holds powers of P whole, so it takes up to {MIXING_SIZE:,} states, not "
            f"{visited.size:,}."
        )
    onward = csr_array(graph[visited][:, visited]).toarray()
    return onward + np.outer(ending[visited], start[visited]), np.asarray(mrp.stationary)[visited]


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    product = left @ right
    product[product < 1e-150] = 0  # the next product would be denormal, and very slow
    # Without this, rounding in the row sums would double at each squaring.
    return product / product.sum(axis=1, keepdims=True)


def _some(labels: Sequence[Hashable]) -> str:
    return listed(range(len(labels)), labels)


def _distribution(stationary: np.ndarray, states: Sequence[Hashable]) -> str:
    few = stationary.size <= _SHOWN
    shown = range(stationary.size) if few else np.argsort(-stationary, kind="stable")[:4]
    entries = ", ".join(f"{states[i]!r}: {stationary[i]:.4g}" for i in shown)
    return entries if few else f"{entries}, … down to {stationary[stationary > 0].min():.4g}"


def _scale_free(mrp: MRP) -> str:
    return f"{mrp.scale_free_irreversibility:.4g}"


def _mixing(mrp: MRP) -> str:
    steps = mixing_time(mrp)
    if steps == math.inf:
        return "never, since the chain is periodic"
    amount = f"{steps:,}" if steps < 1e9 else f"{steps:.4g}"
    return f"{amount} step{'s' * (steps != 1)} (to ¼ in total variation, from the worst state)"
