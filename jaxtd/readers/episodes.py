"""Episode segmentation: the ordered rows of a log as transitions, episode ends and starts.

States are indices here, and `GAP` stands for a missing one. As in Gymnasium, an episode either
terminates (`ends`), so that nothing is bootstrapped through its last transition, or is truncated.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..base.labelled import shown

GAP = -1
_MIN_EVIDENCE = 10  # A pattern must show in this many rows before it is trusted.


@dataclass(frozen=True)
class Rows:
    """The rows of a log, in order.

    `states` and `terminal` have one entry for each state, and the other arrays one for each row.
    """

    state: np.ndarray
    last: np.ndarray  # It is the last row with its episode label, or the last of the file.
    ends: np.ndarray
    truncated: np.ndarray
    blank: np.ndarray  # It has no reward, as the row of a final observation has none.
    zero_reward: np.ndarray  # Its reward is blank or 0.
    has_episodes: bool  # Whether a column tells episodes apart.
    states: Sequence[Hashable]
    terminal: np.ndarray  # The user named this state in terminal=.

    def state_mask(self, chosen: np.ndarray) -> np.ndarray:
        """The `chosen` states as a mask. An extra last entry, always false, lets `GAP` index it."""
        mask = np.zeros(len(self.states) + 1, bool)
        mask[chosen[chosen != GAP]] = True
        return mask

    @property
    def at_terminal(self) -> np.ndarray:
        return np.append(self.terminal, False)[self.state]


class Steps(NamedTuple):
    """The transitions of a log, gaps included. `row` is the row of each one's source state."""

    row: np.ndarray
    target: np.ndarray
    ends: np.ndarray
    final: np.ndarray  # the states that are terminal if they are never left
    starts: np.ndarray  # how many episodes start in each state


def close_episodes(rows: Rows, last: np.ndarray, done: bool | Literal["unknown"]) -> Rows:
    """Mark the `last` rows, whose next state is unknown, as ends if `done` or else truncated.

    If `done` is "unknown" they are ends, unless other rows continue from the same states. That is
    ambiguous, and raises `ValueError`.
    """
    last = last & ~rows.truncated & ~rows.ends
    if done == "unknown":
        last &= ~rows.blank & ~rows.at_terminal & (rows.state != GAP)
        continuing = rows.state_mask(rows.state[~last & ~rows.last & ~rows.truncated])
        if (both := np.unique(rows.state[last & continuing[rows.state]])).size:
            raise ValueError(
                f"some episodes stop in states that go on in other rows "
                f"({shown(rows.states[i] for i in both)}), so an end can't be told from a "
                "truncation. Pass done=True if each episode's last row ends it, done=False if none "
                "does, or name a column of flags in done=."
            )
    return (
        replace(rows, ends=rows.ends | last)
        if done
        else replace(rows, truncated=rows.truncated | last)
    )


def sequence_steps(rows: Rows, gap_after: np.ndarray, on_arrival: bool) -> Steps:
    """The transitions of a sequence, where each row leads to the next unless a gap follows it.

    A row's flags describe the transition out of it or, if `on_arrival`, the transition into it.
    """
    flagged, following = (
        rows.ends | rows.truncated,
        np.where(gap_after, GAP, np.roll(rows.state, -1)),
    )
    if on_arrival:
        stop = rows.last | flagged
        left, ends, truncated, padding = (
            ~stop,
            np.roll(rows.ends, -1) & ~gap_after,
            rows.truncated,
            False,
        )
        reached = rows.state[rows.ends]
    else:
        after = np.roll(flagged & ~rows.last, 1)
        padding = _padding(rows) | (after & rows.blank & (rows.state != GAP))
        # A flag on a last row without a reward describes the transition into that row.
        own = rows.ends & rows.blank & rows.last & ~padding & ~np.roll(rows.last, 1)
        ends, padding = (rows.ends & ~own) | np.roll(own, -1), padding | own
        stop = rows.last | padding | (flagged & ~np.roll(padding, -1))
        left, following = ~padding & (ends | ~stop), np.where(stop, GAP, following)
        truncated = rows.truncated | (padding & np.roll(rows.truncated, 1))
        reached = following[left & ends]
    final = rows.state_mask(reached) | rows.state_mask(
        rows.state[rows.last & ~truncated & rows.has_episodes]
    )
    first = np.roll(stop | rows.at_terminal, 1) & np.logical_not(padding)
    row = np.flatnonzero(left)
    final &= ~rows.state_mask(rows.state[left & ~ends & (following == GAP)])
    return Steps(row, following[row], ends[row], final[:-1], _count(rows, rows.state[first]))


def paired_steps(
    rows: Rows, target: np.ndarray, weights: np.ndarray | None, in_order: bool, notes: list[str]
) -> Steps:
    """The transitions of a log in which each row has its own next state, `target`."""
    follows = ~rows.last & (target == np.roll(rows.state, -1))
    resets = np.zeros(target.size, bool)
    if in_order and weights is None:
        resets = _reset_rows(rows, target, follows, notes)
    if weights is None and not resets.any() and _truncations_hold_reset(rows, target, follows):
        notes.append("dropped the truncated rows, whose next state is the reset.")
        target = np.where(rows.truncated, GAP, target)
    counted = ~resets & ~rows.at_terminal
    final = rows.state_mask(target[counted & ~rows.truncated])
    final &= ~rows.state_mask(rows.state[~rows.ends & (target == GAP)])
    goes_on = rows.state_mask(rows.state[counted])[target] | (target == GAP)
    stop = rows.last | rows.ends | rows.truncated | ~counted | ~goes_on
    breaks = np.mean(~follows[~stop]) if not stop.all() else 0
    if in_order and weights is None and breaks <= (0.1 if rows.has_episodes else 0):
        starts = _count(rows, rows.state[np.roll(stop, 1) & counted])
    else:
        # In any order of the rows, a state is left once for each arrival and each start there.
        weights = counted * (1.0 if weights is None else weights)
        onward = weights * ~(rows.ends | rows.truncated)
        starts = np.maximum(_count(rows, rows.state, weights) - _count(rows, target, onward), 0)
    row = np.flatnonzero(~resets)
    return Steps(row, target[row], rows.ends[row], final[:-1], starts)


def _count(rows: Rows, states: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(states - GAP, weights, len(rows.states) + 1)[1:]


def _padding(rows: Rows) -> np.ndarray:
    """Rows with no reward after an episode's end: a final observation, or padding flagged done."""
    flagged = rows.ends | rows.truncated
    first = np.flatnonzero(np.roll(rows.last, 1))
    episode = np.cumsum(rows.last) - rows.last
    before = np.cumsum(flagged) - flagged
    after = (before > before[first][episode]) & rows.has_episodes
    size, rewarded, unflagged = (
        np.bincount(episode, after & chosen) for chosen in (True, ~rows.zero_reward, ~flagged)
    )
    return after & ((rewarded == 0) & ((size == 1) | (unflagged == 0)))[episode]


def _reset_rows(
    rows: Rows, target: np.ndarray, follows: np.ndarray, notes: list[str]
) -> np.ndarray:
    """The rows from a final observation to the reset, which Gymnasium's vector environments add."""
    flagged = (rows.ends | rows.truncated) & ~rows.last
    after, after_end = np.roll(flagged, 1), np.roll(rows.ends & ~rows.last, 1)
    finals, restarts = rows.state_mask(rows.state[after_end]), rows.state_mask(target[after])
    if (
        after_end.sum() >= _MIN_EVIDENCE
        and follows[flagged].all()
        and (rows.zero_reward & ~rows.ends & ~rows.truncated)[after].all()
        and not finals[rows.state[~after]].any()
        and restarts[rows.state[np.roll(rows.last, 1)]].all()
    ):
        notes.append("took the unrewarded row after each episode as the reset, not a transition.")
        return after
    return np.zeros_like(after)


def _truncations_hold_reset(rows: Rows, target: np.ndarray, follows: np.ndarray) -> bool:
    """Whether truncated rows give the reset state as their next state.

    The evidence is that flagged rows lead to start states, by some transitions seen nowhere else.
    """
    if not rows.truncated.any():
        return False
    usual, pair = ~rows.ends & ~rows.truncated, rows.state * (len(rows.states) + 1) + target
    known = np.append(_count(rows, rows.state[usual]) >= _MIN_EVIDENCE, False)[rows.state]
    unseen = ~np.isin(pair[rows.truncated & known], pair[usual])
    if unseen.sum() < 3 or follows[~usual & ~rows.last].all():
        return bool(unseen.sum() >= 3)
    # Shuffled rows don't show which start comes next, so unseen transitions must be far more
    # frequent than by chance. The Good–Turing estimate of that chance is the share seen once.
    starts = np.append(_count(rows, rows.state) > _count(rows, target[usual]), True)
    once = np.sum(np.unique(pair[usual & known], return_counts=True)[1] == 1)
    chance = once / np.sum(usual & known)
    return bool(starts[target[~usual]].mean() > 0.9 and unseen.mean() > _MIN_EVIDENCE * chance)
