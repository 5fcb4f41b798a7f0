"""Parsing a log of transitions: from the columns of a table to the counts that `estimate` takes."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..base.labelled import shown
from ..sampling.ends import flag
from . import limits
from .episodes import GAP, Rows, Steps, close_episodes, paired_steps, sequence_steps
from .estimate import Counted, Estimate, estimate
from .flags import Flags, read_flags
from .header import named_columns
from .labels import among, folded, named_terminal, typed_labels
from .numbers import numbers
from .order import by_episode, by_time, order_error
from .table import Table

_MISSING_SPELLINGS = ("na", "n/a", "nan", "<na>", "null", "none", "#n/a", "?", "-")


@dataclass(frozen=True)
class LogOptions:
    """`read_log`'s options. `names` maps those that name a column to it."""

    names: Mapping[str, str]
    done: bool | None  # whether each episode's last row ends it, if the user said
    from_the_top: bool
    missing: Collection[str]
    terminal: object
    reward_on: str | None
    rare: int
    decimal: str | None


def chain_in(table: Table, notes: list[str], options: LogOptions) -> Estimate:
    """The maximum-likelihood chain of the log in `table`."""
    body, columns, others = named_columns(table, notes, options.names)
    unknown = _gaps_beside_states(columns, options.missing)
    flags = read_flags(columns, {} if options.done is False else others, unknown, notes)
    codes, states = _states(columns, flags, options.missing, notes)
    order, last, in_order = _ordered(columns, others, flags, options, notes)
    ends, truncated = flags.along(order, last)
    blank, zero_reward = (mask[order] for mask in _without_reward(columns, flags, unknown))
    has_episodes, named = "episode" in columns, named_terminal(options.terminal, states)
    rows = Rows(
        codes[order, 0], last, ends, truncated, blank, zero_reward, has_episodes, states, named
    )
    weights = _weights(columns, order, options.decimal)
    if "next_state" in columns:
        rows = _close_at_blank_next_states(rows, columns, order, flags, options)
        steps = paired_steps(rows, codes[order, 1], weights, in_order, notes)
        reward_rows = flag_rows = order[steps.row]
    else:
        gap_after = _before_empty_rows(body, columns, order, notes)
        steps, reward_rows, flag_rows = _sequence(
            rows, columns, order, gap_after, flags, options, notes
        )

    source = rows.state[steps.row]
    gap = (source == GAP) | ((steps.target == GAP) & ~steps.ends)
    wanted = ~rows.at_terminal[steps.row]
    needed = [(column, flag_rows) for column in flags.ending]
    needed += [(columns["reward"], reward_rows)] if "reward" in columns else []
    for column, used in needed:
        cells = column.cells[used, 0]
        gap |= among(cells, unknown)
        if (empty := (cells == "") & wanted & ~gap).any():
            settled = "next_state" in columns or options.reward_on is not None
            _refuse_blank(column.part(used), empty, settled)
    if skipped := np.sum(gap & wanted):
        notes.append(f"skipped the transitions into and out of gaps, {skipped:,} in all.")
    counted = wanted & ~gap
    rewards = np.zeros(counted.sum())
    if "reward" in columns and rewards.size:
        reward_cells = columns["reward"].part(reward_rows[counted])
        rewards = numbers(reward_cells, "reward", options.decimal)[:, 0]
    weights = np.ones(rewards.size) if weights is None else weights[steps.row[counted]]
    log = Counted(source[counted], steps.target[counted], steps.ends[counted], weights, rewards)
    final = steps.final.copy()
    final[source[gap & (source != GAP)]] = False  # These were left, so they are not terminal.
    starts = None if "probability" in columns else steps.starts
    return estimate(log, states, rows.terminal, final, starts, options.rare, notes)


def _gaps_beside_states(columns: Mapping[str, Table], missing: Collection[str]) -> set[str]:
    """The spellings of a missing reward or flag.

    If −1, 0 or 1 stands for a missing state, it is still an ordinary reward or flag.
    """
    states = [columns[key].cells[:, 0] for key in ("state", "next_state") if key in columns]
    ordinary = [text for text in missing if folded(text) in ("-1", "0", "1")]
    return set(missing) - {x for x in ordinary if any(among(cells, [x]).any() for cells in states)}


def _ordered(
    columns: Mapping[str, Table],
    others: Mapping[str, Table],
    flags: Flags,
    options: LogOptions,
    notes: list[str],
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The order of the rows, which of them are an episode's last, and whether it is time order."""
    episodes, pairs = np.zeros(flags.size, int), "next_state" in columns
    if column := columns.get("episode"):
        episodes = _factorised(column.cells, options.missing)[0][:, 0]
        if (episodes == GAP).any():
            raise ValueError(
                f"{column.first(episodes == GAP)}, but needs an episode's label. Fill it in, or "
                "remove the row."
            )
    order, last = by_episode(episodes)
    if "time" in columns:
        return by_time(columns["time"], episodes, flags, options.decimal), last, True
    if not pairs and np.count_nonzero(np.diff(episodes)) > episodes.max():
        notes.append("some episodes' rows are apart. Joined those with the same episode label.")
    refusal = (
        None if options.from_the_top else order_error(others, episodes, flags, options.decimal)
    )
    # Rows that hold their own next state mean the same in any order.
    if refusal and (not pairs or options.done or "first" in flags.kinds):
        raise ValueError(refusal)
    return order, last, refusal is None


def _sequence(
    rows: Rows,
    columns: Mapping[str, Table],
    order: np.ndarray,
    gap_after: np.ndarray,
    flags: Flags,
    options: LogOptions,
    notes: list[str],
) -> tuple[Steps, np.ndarray, np.ndarray]:
    """The transitions of a sequence, and the rows that hold the reward and the flags of each."""
    has_reward, reward_on = "reward" in columns, options.reward_on
    if reward_on is None:
        reward_on = "leaving" if flags.kinds or options.done else "arriving"
        if has_reward and reward_on == "arriving":
            notes.append(
                "took each reward as paid on arriving at its row's state. Confirm that with "
                'reward_on="arriving", or pass reward_on="leaving".'
            )
    # In RLDS, the row marked is_last holds the final observation.
    on_arrival = reward_on == "arriving" or "last" in flags.kinds
    if options.done is not None:
        rows = close_episodes(rows, rows.last, options.done)
    elif has_reward and rows.has_episodes and not on_arrival and not flags.mark_ends:
        rows = close_episodes(rows, rows.last, "unknown")
    lost = ~rows.zero_reward & (
        rows.ends | rows.truncated if on_arrival else rows.ends & rows.at_terminal
    )
    if options.reward_on is None and reward_on == "leaving" and lost.any():
        raise ValueError(
            f"{columns['reward'].part(order).first(lost)}, a reward in the row of a final state. "
            'If rewards are paid on reaching their row\'s state, pass reward_on="arriving". To '
            'leave this one out, pass reward_on="leaving".'
        )
    steps = sequence_steps(rows, gap_after, on_arrival)
    return steps, order[steps.row + (reward_on == "arriving")], order[steps.row + on_arrival]


def _close_at_blank_next_states(
    rows: Rows, columns: Mapping[str, Table], order: np.ndarray, flags: Flags, options: LogOptions
) -> Rows:
    """Without a done column, a rewarded transition to a blank next state ends its episode."""
    before_gap = ~rows.last & (np.roll(rows.state, -1) == GAP)
    blank_next = (columns["next_state"].cells[order, 0] == "") & ~before_gap
    blank_next &= not flags.mark_ends and "" not in options.missing
    if options.done is not None:
        unended = rows.last & (options.done or rows.has_episodes)
        return close_episodes(rows, blank_next | unended, options.done)
    if "reward" not in columns:
        return rows
    continuing = rows.state_mask(rows.state[~blank_next])[rows.state]
    stopped = rows.last & continuing & (not rows.has_episodes)  # The file has to stop somewhere.
    settled = close_episodes(replace(rows, last=blank_next), blank_next & ~stopped, "unknown")
    return replace(settled, last=rows.last)


def _states(
    columns: Mapping[str, Table], flags: Flags, missing: Collection[str], notes: list[str]
) -> tuple[np.ndarray, list[Hashable]]:
    """The number of the state, and of any next state, in each row, and the sorted labels."""
    cells = np.hstack([columns[key].cells for key in ("state", "next_state") if key in columns])
    if cells.shape[1] == 2 and flags.mark_ends:
        # After an end, None or nan stands for no state, unless some row leaves it.
        ended = flags.along(*by_episode(np.zeros(flags.size, int)))[0]
        unused = set(pd.unique(cells[ended, 1])) - set(pd.unique(cells[:, 0]))
        nothing = [text for text in unused if folded(text) in _MISSING_SPELLINGS]
        cells[ended & among(cells[:, 1], nothing), 1] = ""
    codes, states = _factorised(cells, missing, limits.STATES)
    alike = defaultdict(list)
    for state in states:
        alike[folded(str(state))].append(state)
    if similar := [state for group in alike.values() if len(group) > 1 for state in group]:
        notes.append(f"kept {shown(similar)} as different states, though they look alike.")
    if doubtful := [state for key in _MISSING_SPELLINGS for state in alike.get(key, [])]:
        notes.append(f"took {shown(doubtful)} as a state. If it is a gap, name it in missing=.")
    if not states:
        raise ValueError(f"the column {columns['state'].name!r} holds no state.")
    return codes, states


def _factorised(
    cells: np.ndarray, missing: Collection[str], most: int = limits.CELLS
) -> tuple[np.ndarray, list[Hashable]]:
    """The number of each cell's label or `GAP`, and the labels in sorted order."""
    codes, texts = pd.factorize(cells.ravel())
    limits.require_at_most(len(texts), most, "states")
    given, merged = ~among(texts, {"", *missing}), np.full(len(texts), GAP)
    merged[given], labels = pd.factorize(np.array(typed_labels(texts[given]), object), sort=True)
    return merged[codes].reshape(cells.shape), labels.tolist()


def _without_reward(
    columns: Mapping[str, Table], flags: Flags, missing: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Two masks: the rows with no reward, such as final observations, and those with none or 0."""
    gaps = {"", *missing}
    unflagged = np.any([among(column.cells[:, 0], gaps) for column in flags.ending], axis=0)
    if "reward" not in columns:
        return np.broadcast_to(unflagged, flags.size), np.ones(flags.size, bool)
    codes, texts = pd.factorize(columns["reward"].cells[:, 0])
    absent = among(texts, gaps)[codes]
    # Testing the characters first avoids parsing each reward where all of them differ.
    zero = np.array([not text.strip("+-0.,e") and flag(text) == 0 for text in texts])
    return (texts == "")[codes] | (absent & (unflagged | (not flags.ending))), absent | zero[codes]


def _weights(
    columns: Mapping[str, Table], order: np.ndarray, decimal: str | None
) -> np.ndarray | None:
    kind = "count" if "count" in columns else "probability"
    if kind not in columns:
        return None
    weights = numbers(columns[kind], kind, decimal)[:, 0]
    if (weights < 0).any():
        raise ValueError(f"{columns[kind].first(weights < 0)}, but a {kind} can't be negative.")
    return weights[order]


def _before_empty_rows(
    body: Table, columns: Mapping[str, Table], order: np.ndarray, notes: list[str]
) -> np.ndarray:
    """Which rows are followed by an empty row that stands for a gap.

    That is so only in a file of states and rewards alone, where a gap leaves no cell filled.
    """
    empty = np.zeros(order.size, bool)
    if len(body.columns) == len(columns) and columns.keys() <= {"state", "reward"}:
        skipped = np.diff(body.rows) - 1
        if len(columns) > 1:  # A line without separators has no cells, and only spaces the rows.
            skipped -= np.diff(np.searchsorted(body.bare_lines, body.rows))
        spacing = skipped.min() if skipped.size else 0  # Some programs end each line twice.
        empty[:-1] = skipped > spacing
    if empty.any():
        notes.append(f"took empty rows as gaps, first empty row {body.rows[empty.argmax()] + 1}.")
    return empty


def _refuse_blank(column: Table, empty: np.ndarray, settled: bool) -> None:
    raise ValueError(
        f"{column.first(empty)}, but {column.name!r} is needed for that transition. Fill it in, or "
        'pass missing=[""] to leave such transitions out.'
        + ' If it belongs to the transition into its row, pass reward_on="arriving".'
        * (not settled)
    )
