"""Maximum-likelihood estimation of a Markov reward process from counted transitions.

P[s, t] is the share of the transitions out of s that reach t, and each has its mean reward.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from ..base.labelled import shown
from ..processes.moves import Moves
from .episodes import GAP
from .transition_matrix import LabelledMatrix, probabilities


class Counted(NamedTuple):
    """Transitions with their weights. The target of one that ends its episode may be `GAP`."""

    source: np.ndarray
    target: np.ndarray
    ends: np.ndarray
    weight: np.ndarray
    reward: np.ndarray

    def where(self, chosen: np.ndarray) -> "Counted":
        return Counted(*(column[chosen] for column in self))


class Estimate(NamedTuple):
    """The arguments of `MRP`. `start` is None where the log does not tell."""

    moves: Moves
    rewards: np.ndarray
    terminal: np.ndarray
    start: np.ndarray | None
    states: list[Hashable]


def estimate(
    log: Counted,
    states: Sequence[Hashable],
    named: np.ndarray,
    final: np.ndarray,
    starts: np.ndarray | None,
    rare: float,
    notes: list[str],
) -> Estimate:
    """Estimate the process of `log`.

    The `named` states are terminal, and so are the `final` ones that are never left. `starts`
    counts the episodes that start in each state. If it is None, the weights are probabilities.
    States with fewer than `rare` transitions out get a note.
    """
    size, log = len(states), _merged(log, len(states))
    never_left = ~named & (np.bincount(log.source, minlength=size) == 0)
    unflagged = np.bincount(log.target[log.ends & (log.target != GAP)], minlength=size) == 0
    if (assumed := never_left & final & unflagged).any():
        notes.append(
            "states never left, and so taken as terminal, with value 0: "
            f"{_shown(states, assumed)}. If they do end episodes, name them in terminal=."
        )
    terminal = named | (never_left & final)
    if not (kept := _without_dead_ends(log, terminal)).all():
        notes.append(
            f"the log stops at {_shown(states, ~kept)} without an end, so dropped these states and "
            "the transitions into them. If they do end episodes, name them in terminal=."
        )
        log = log.where(kept[log.source] & (log.ends | kept[log.target]))
    if not log.source.size:
        raise ValueError(
            "it holds no transition that ends an episode or reaches a state that is later left. "
            "Name the states that end episodes in terminal=, or a column of flags in done=."
        )
    known = (log.target != GAP) & kept[log.target]
    terminal |= _absorbing_without_reward(log, known, states, notes)
    number = (np.cumsum(kept) - 1).astype(np.int32)
    source, target = number[log.source], number[np.where(known, log.target, log.source)]
    states, terminal = [states[i] for i in np.flatnonzero(kept).tolist()], terminal[kept]
    moves = Moves(source, target, log.weight, log.ends, len(states))
    seen = moves.by_source(log.weight)
    if starts is None:
        probabilities(LabelledMatrix(moves.matrix(), states), terminal, notes, counts=False)
    elif (few := np.flatnonzero(~terminal & (seen < rare))).size:
        few = few[np.argsort(seen[few], kind="stable")]
        notes.append(
            f"states seen too rarely for a good estimate, with fewer than {rare:g} transitions "
            f"out: {shown(states[i] for i in few)}. The first has {seen[few[0]]:g}."
        )
    episodic = (log.ends | terminal[target]).any()
    start = starts[kept] * ~terminal if episodic and starts is not None else np.zeros(0)
    moves = replace(moves, probability=log.weight / seen[source])
    return Estimate(moves, log.reward, terminal, start if start.any() else None, states)


def _merged(log: Counted, size: int) -> Counted:
    """One entry for each distinct transition, with its total weight and mean reward."""
    log = log.where(log.weight > 0)
    key = 2 * (log.source * (size + 1) + log.target - GAP) + log.ends
    keys, group = np.unique(key, return_inverse=True)
    weight, total_reward = (np.bincount(group, x) for x in (log.weight, log.weight * log.reward))
    source, target = np.divmod(keys // 2, size + 1)
    return Counted(source, target + GAP, keys % 2 == 1, weight, total_reward / weight)


def _without_dead_ends(log: Counted, terminal: np.ndarray) -> np.ndarray:
    """The states that can reach an end or a cycle, which remain after pruning all dead ends."""
    size, onward = terminal.size, log.where(~log.ends)

    def graph(source: np.ndarray, target: np.ndarray) -> csr_array:
        return csr_array((np.ones(source.size), (source, target)), shape=(size + 1, size + 1))

    component = csgraph.connected_components(
        graph(onward.source, onward.target), connection="strong"
    )[1]
    cycling = onward.source[component[onward.source] == component[onward.target]]
    live = np.concatenate([cycling, log.source[log.ends], np.flatnonzero(terminal)])
    back = graph(np.append(onward.target, np.full(live.size, size)), np.append(onward.source, live))
    kept = np.zeros(size + 1, bool)
    kept[csgraph.breadth_first_order(back, size, return_predecessors=False)] = True
    return kept[:-1]


def _absorbing_without_reward(
    log: Counted, known: np.ndarray, states: Sequence[Hashable], notes: list[str]
) -> np.ndarray:
    """The absorbing states with no reward, as when a finished environment is still stepped."""

    def some(column: np.ndarray, chosen: np.ndarray | bool) -> np.ndarray:
        return np.bincount(column[chosen & known], minlength=len(states)) > 0

    away = log.source != log.target
    absorbing = some(log.source, True) & (np.bincount(log.source, away, len(states)) == 0)
    ending = some(log.source, log.ends)
    if (stuck := absorbing & ~ending).any():
        notes.append(
            "states never left for another, so absorbing, and terminal if their reward is 0: "
            f"{_shown(states, stuck)}."
        )
    after_ends = some(log.target, away & log.ends) & ~some(log.target, away & ~log.ends)
    return absorbing & ~some(log.source, log.reward != 0) & (~ending | after_ends)


def _shown(states: Sequence[Hashable], mask: np.ndarray) -> str:
    return shown(states[i] for i in np.flatnonzero(mask).tolist())
