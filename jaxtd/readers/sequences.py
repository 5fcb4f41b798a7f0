"""Which rows of a log follow each other, and the signs in its other columns that they don't."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from .labels import loose
from .table import Table

_CLOCKS = ("t", "time", "step", "timestep", "time step", "timestamp", "period", "year")
_ENDS = ("done", "terminal", "terminated", "is terminal")


def steps(
    body: Table, episodes: np.ndarray | None, others: Mapping[str, Table], notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that each move leaves and arrives at, given the number of each row's episode."""
    episodes = np.zeros(len(body.cells), int) if episodes is None else episodes
    if np.count_nonzero(np.diff(episodes)) > episodes.max():
        notes.append("some episodes' rows are apart. Joined those with the same episode label.")
    order = np.argsort(episodes, kind="stable")
    same = np.diff(episodes[order]) == 0
    leaving, arriving = order[:-1][same], order[1:][same]
    if len(body.columns) == 1 and (gaps := np.diff(body.rows) > 1).any():
        notes.append(
            f"read on past empty row {body.rows[gaps.argmax()] + 1}. If it is a missing state or "
            "the end of a sequence, add a column for episode=."
        )
    for name, column in others.items():
        times = _times(name, column.cells[:, 0])
        if times is not None and (back := arriving[times[arriving] < times[leaving]]).size:
            notes.append(
                f"read it from the top, but the times in {name!r} fall in {back.size:,} of "
                f"{arriving.size:,} moves, first at row {body.rows[back.min()]}. Sort it by time, "
                "or tell its sequences apart with episode=."
            )
    return leaving, arriving


def note_ends(
    others: Mapping[str, Table],
    leaving: np.ndarray,
    arriving: np.ndarray,
    at_end: np.ndarray,
    notes: list[str],
) -> None:
    """Note a column that marks ends which the chain lacks. `at_end` marks rows that reach one."""
    for name, column in others.items():
        if loose(name) not in _ENDS:
            continue
        flagged = np.isin(column.cells[leaving, 0], ["1", "1.0", "True", "true", "TRUE"])
        if (lost := leaving[flagged & ~at_end[arriving]]).size:
            notes.append(
                f"ignored the column {name!r}, so the episode goes on after row "
                f"{column.rows[lost.min()]}. Name the states that end episodes in terminal=."
            )


def _times(name: str, cells: np.ndarray) -> np.ndarray | None:
    """A column that holds dates or is named like a clock, as times that can be compared."""
    if re.match(r"\d{4}-\d\d-\d\d", cells[0]):
        dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        return dates.tz_convert(None).to_numpy()
    return np.asarray(pd.to_numeric(cells, errors="coerce")) if loose(name) in _CLOCKS else None
