"""A log's rows, already in order, as transitions: which end an episode, and where episodes start.

States are numbers here, and `GAP` stands for one that the log does not give.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..base.labelled import shown

GAP = -1
_MANY = 10  # rows that it takes to make a pattern more than chance


@dataclass(frozen=True)
class Rows:
    """One entry for each row of a log, but for `states` and `terminal`, which have one a state."""

    state: np.ndarray
    last: np.ndarray  # of the rows with its episode label, or of the file
    ends: np.ndarray
    cut: np.ndarray
    blank: np.ndarray  # It has no reward, as the row of a final observation has none.
    unpaid: np.ndarray  # Its reward is blank or 0.
    labelled: bool  # Whether a column tells episodes apart.
    states: Sequence[Hashable]
    terminal: np.ndarray  # named by the user

    def marked(self, chosen: np.ndarray) -> np.ndarray:
        """A mask over the states. It has a spare entry, always false, for `GAP` to index."""
        mask = np.zeros(len(self.states) + 1, bool)
        mask[chosen[chosen != GAP]] = True
        return mask

    @property
    def at_terminal(self) -> np.ndarray:
        return np.append(self.terminal, False)[self.state]


class Steps(NamedTuple):
    """The transitions of a log, gaps included, with the row that each leaves."""

    row: np.ndarray
    target: np.ndarray
    ends: np.ndarray
    final: np.ndarray  # the states that are terminal if they are never left
    starts: np.ndarray  # how many episodes start in each state


def with_last_rows(rows: Rows, last: np.ndarray, done: bool | Literal["unknown"]) -> Rows:
    """With the `last` rows, which are left for no known state, made ends or cuts."""
    last = last & ~rows.cut & ~rows.ends
    if done == "unknown":
        last &= ~rows.blank & ~rows.at_terminal & (rows.state != GAP)
        going_on = rows.marked(rows.state[~last & ~rows.last & ~rows.cut])
        if (both := np.unique(rows.state[last & going_on[rows.state]])).size:
            raise ValueError(
                f"some episodes stop in states that go on in other rows "
                f"({shown(rows.states[i] for i in both)}), so an end can't be told from a cut. "
                "Pass done=True if each episode's last row ends it, done=False if none does, or "
                "name a column of flags in done=."
            )
    return replace(rows, ends=rows.ends | last) if done else replace(rows, cut=rows.cut | last)


def sequence_steps(rows: Rows, broken: np.ndarray, on_arrival: bool) -> Steps:
    """Each row leads to the next, unless the log is `broken` between them.

    A row's flags describe the move out of it or, if `on_arrival`, the move into it.
    """
    flagged, following = rows.ends | rows.cut, np.where(broken, GAP, np.roll(rows.state, -1))
    if on_arrival:
        stop = rows.last | flagged
        left, ends, cut, padding = ~stop, np.roll(rows.ends, -1) & ~broken, rows.cut, False
        reached = rows.state[rows.ends]
    else:
        after = np.roll(flagged & ~rows.last, 1)
        padding = _padding(rows) | (after & rows.blank & (rows.state != GAP))
        # A flag on a last row without a reward is about the move into that row.
        own = rows.ends & rows.blank & rows.last & ~padding & ~np.roll(rows.last, 1)
        ends, padding = (rows.ends & ~own) | np.roll(own, -1), padding | own
        stop = rows.last | padding | (flagged & ~np.roll(padding, -1))
        left, following = ~padding & (ends | ~stop), np.where(stop, GAP, following)
        cut = rows.cut | (padding & np.roll(rows.cut, 1))
        reached = following[left & ends]
    final = rows.marked(reached) | rows.marked(rows.state[rows.last & ~cut & rows.labelled])
    first = np.roll(stop | rows.at_terminal, 1) & np.logical_not(padding)
    row = np.flatnonzero(left)
    final &= ~rows.marked(rows.state[left & ~ends & (following == GAP)])
    return Steps(row, following[row], ends[row], final[:-1], _count(rows, rows.state[first]))


def paired_steps(
    rows: Rows, target: np.ndarray, weights: np.ndarray | None, in_order: bool, notes: list[str]
) -> Steps:
    """Each row is one move, to its `target`."""
    follows = ~rows.last & (target == np.roll(rows.state, -1))
    resets = np.zeros(target.size, bool)
    if in_order and weights is None:
        resets = _reset_rows(rows, target, follows, notes)
    if weights is None and not resets.any() and _cut_to_reset(rows, target, follows):
        notes.append("dropped the truncated rows, whose next state is the reset.")
        target = np.where(rows.cut, GAP, target)
    counted = ~resets & ~rows.at_terminal
    final = rows.marked(target[counted & ~rows.cut])
    final &= ~rows.marked(rows.state[~rows.ends & (target == GAP)])
    goes_on = rows.marked(rows.state[counted])[target] | (target == GAP)
    stop = rows.last | rows.ends | rows.cut | ~counted | ~goes_on
    breaks = np.mean(~follows[~stop]) if not stop.all() else 0
    if in_order and weights is None and breaks <= (0.1 if rows.labelled else 0):
        starts = _count(rows, rows.state[np.roll(stop, 1) & counted])
    else:
        # In any order of the rows, a state is left once for each arrival and each start there.
        weights = counted * (1.0 if weights is None else weights)
        onward = weights * ~(rows.ends | rows.cut)
        starts = np.maximum(_count(rows, rows.state, weights) - _count(rows, target, onward), 0)
    row = np.flatnonzero(~resets)
    return Steps(row, target[row], rows.ends[row], final[:-1], starts)


def _count(rows: Rows, states: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(states - GAP, weights, len(rows.states) + 1)[1:]


def _padding(rows: Rows) -> np.ndarray:
    """Unpaid rows after an episode's end: one final observation, or many that are marked done."""
    flagged = rows.ends | rows.cut
    first = np.flatnonzero(np.roll(rows.last, 1))
    episode = np.cumsum(rows.last) - rows.last
    before = np.cumsum(flagged) - flagged
    after = (before > before[first][episode]) & rows.labelled
    size, paid, unflagged = (
        np.bincount(episode, after & chosen) for chosen in (True, ~rows.unpaid, ~flagged)
    )
    return after & ((paid == 0) & ((size == 1) | (unflagged == 0)))[episode]


def _reset_rows(
    rows: Rows, target: np.ndarray, follows: np.ndarray, notes: list[str]
) -> np.ndarray:
    """The rows from a final observation to the reset, which Gymnasium's vector environments add."""
    flagged = (rows.ends | rows.cut) & ~rows.last
    after, after_end = np.roll(flagged, 1), np.roll(rows.ends & ~rows.last, 1)
    finals, restarts = rows.marked(rows.state[after_end]), rows.marked(target[after])
    if (
        after_end.sum() >= _MANY
        and follows[flagged].all()
        and (rows.unpaid & ~rows.ends & ~rows.cut)[after].all()
        and not finals[rows.state[~after]].any()
        and restarts[rows.state[np.roll(rows.last, 1)]].all()
    ):
        notes.append("took the unpaid row after each episode as the reset, and not as a move.")
        return after
    return np.zeros_like(after)


def _cut_to_reset(rows: Rows, target: np.ndarray, follows: np.ndarray) -> bool:
    """Whether flagged rows all lead to a start, some by moves that are otherwise unseen."""
    if not rows.cut.any():
        return False
    usual, move = ~rows.ends & ~rows.cut, rows.state * (len(rows.states) + 1) + target
    known = np.append(_count(rows, rows.state[usual]) >= _MANY, False)[rows.state]
    unseen = ~np.isin(move[rows.cut & known], move[usual])
    if unseen.sum() < 3 or follows[~usual & ~rows.last].all():
        return bool(unseen.sum() >= 3)
    # Shuffled rows don't show which start comes next, so unseen moves must be far more than
    # chance. By Good and Turing's estimate, that is the share of moves that were seen once.
    starts = np.append(_count(rows, rows.state) > _count(rows, target[usual]), True)
    once = np.sum(np.unique(move[usual & known], return_counts=True)[1] == 1)
    chance = once / np.sum(usual & known)
    return bool(starts[target[~usual]].mean() > 0.9 and unseen.mean() > _MANY * chance)
