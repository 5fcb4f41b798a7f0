"""Sorting a log's rows by episode and time, and detecting rows that are out of order."""

import re
from collections.abc import Mapping

import numpy as np

from .flags import Flags
from .table import Table
from .times import Times, dates_in, numbers_in

_CYCLES = "day|week|month|quarter|hour|minute|second"
_UNITS = f"{_CYCLES}|time|date|step|timestep|timestamp|datetime|year|period|tick|frame|iteration"
_TIME_NAME = re.compile(
    "(?:global|env|episode|total|elapsed|wall|unix|sim)?"
    f"(?:t|ts|(?P<cycle>{_CYCLES})|{_UNITS}|timestamps|timesteps|dates)"
    "(?:id|idx|index|no|num|number|count|ms|ns|sec|utc)?"
)
# Names that may hold a time, as created_at does, or a duration, as response_time does.
_POSSIBLE_TIME_NAME = re.compile(
    rf"(?!.*\b(?:left|remaining|to|until)\b).*\b(?:{_UNITS}|at|epoch|round|stamp)s?\b"
    "|(?:index|idx|id|seq|row|turn|trial|unnamed|)$"  # pandas and R save their index unnamed.
)


def by_episode(episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that groups the rows by episode, and a mask of each episode's last row in it."""
    order = np.argsort(episodes, kind="stable")
    return order, np.append(np.diff(episodes[order]) != 0, True)


def by_time(column: Table, episodes: np.ndarray, flags: Flags, decimal: str | None) -> np.ndarray:
    """The rows by episode and then by time. Equal times keep the file's order."""
    cells = column.cells[:, 0]
    times = dates_in(cells) or numbers_in(cells, decimal)
    unread = np.ones(cells.size, bool) if times is None else np.isnan(times.readings[0])
    if times is None or unread.any():
        raise ValueError(
            f"{column.first(unread)}, but time={column.name!r} needs numbers, dates or times of "
            "day, all in one form, such as 2020-01-31 08:00."
        )
    order, *alternatives = (np.lexsort((reading, episodes)) for reading in times.readings)
    if any((other != order).any() for other in alternatives):
        raise ValueError(
            f"the dates in time={column.name!r}, such as {cells[0]!r}, may have the day or the "
            "month first, and the order of the rows depends on it. Write them as 2020-01-31."
        )
    written, last = by_episode(episodes)
    reading = times.readings[0]
    if times.kind == "cycle" and _wraps(np.diff(reading[written])[~last[:-1]], times):
        raise ValueError(
            f"the times in time={column.name!r} come round again, as at midnight, so they don't "
            "order the rows. Add the date, or pass time=False if the rows are in order."
        )
    repeats = (np.diff(reading[order]) == 0) & ~last[:-1]
    if times.kind != "number" or not flags.kinds or not repeats.any() or (order == written).all():
        return order
    # Done flags separate episodes that share a label, and the column may count the steps of each.
    backwards = np.lexsort((-np.arange(cells.size), episodes))
    for rows, whole in ((written, True), (backwards, True), (written, False)):
        if _is_step_counter(reading, rows, last, flags, whole):
            return rows
    if 1 < np.sum(reading == reading.min()) >= np.any(flags.along(order, last), axis=0).sum():
        raise ValueError(
            f"time={column.name!r} starts again in each episode, so it can't order rows that are "
            "mixed. Name the column that tells episodes apart in episode=."
        )
    return order


def order_error(
    others: Mapping[str, Table], episodes: np.ndarray, flags: Flags, decimal: str | None
) -> str | None:
    """An error message if a column that looks like a time shows that the rows are out of order."""
    order, last = by_episode(episodes)
    flagged = np.any(flags.along(order, last), axis=0)
    within = ~(last | flagged)[:-1]
    clocks = {name: clock for name in others if (clock := _time_column(others[name], decimal))}
    steps = {
        name: [np.diff(reading[order]) for reading in times.readings]
        for name, (times, _) in clocks.items()
    }
    for name, (times, _) in clocks.items():
        # Where a full date rises, other time columns may fall.
        if times.kind == "date" and not any((step[within] < 0).any() for step in steps[name]):
            within &= ~(steps[name][0] > 0)
    backwards = np.lexsort((-np.arange(order.size), episodes))
    # If a definite time column rises at every step, ignore the columns that only may be times.
    rising = any(sure and (steps[name][0][within] > 0).all() for name, (_, sure) in clocks.items())
    for name in sorted(clocks, key=lambda name: (not clocks[name][1], not name)):  # surest first
        times, sure = clocks[name]
        for reading, step in zip(times.readings, steps[name], strict=True):
            falls = within & (step < 0)
            if times.kind == "cycle":
                calendar = [other for other in steps if clocks[other][0].kind != "number"]
                carried = np.any([steps[other][0] > 0 for other in calendar], axis=0)
                falls &= ~carried & (not _wraps(step[within], times))
            if not sure and (rising or (step[within] > 0).any()):
                continue
            # Read from the bottom, the flags of a log written newest first close whole episodes.
            if (
                sure
                and flags.kinds
                and _is_step_counter(reading, backwards, last, flags)
                and not _is_step_counter(reading, order, last, flags)
            ):
                falls = ~last[:-1] & (step < 0)
            if falls.any():
                return (
                    f"the times in {name!r} fall in {falls.sum():,} of {np.sum(~last):,} steps, "
                    f"first at row {others[name].rows[order[1:][falls].min()]}. Pass time={name!r} "
                    "to order the rows by it, episode= if several sequences follow each other, or "
                    "time=False to read from the top."
                )
    if episodes.any() and (flagged & ~last).any() and np.roll(last, 1)[flagged].all():
        return (
            "episodes are done on their first row, so the log seems to be written newest first. "
            "Pass time= with a column that orders the rows, or time=False to read from the top."
        )
    return None


def _time_column(column: Table, decimal: str | None) -> tuple[Times, bool] | None:
    """The times in a column and whether it certainly holds times, or None if it can't."""
    cells = column.cells[:, 0]
    if times := dates_in(cells):
        return times, True
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column.name).casefold())
    sure = _TIME_NAME.fullmatch("".join(words))
    if not (sure or _POSSIBLE_TIME_NAME.match(" ".join(words))) or not (
        times := numbers_in(cells, decimal)
    ):
        return None
    if sure and sure["cycle"]:
        return times._replace(kind="cycle", wrap=3), True
    return times._replace(kind="date" if words == ["year"] else "number"), bool(sure)


def _wraps(steps: np.ndarray, times: Times) -> bool:
    """Whether the times only fall as a forward clock's do at midnight: seldom, and a long way."""
    falls, span = steps[steps < 0], np.nanmax(times.readings) - np.nanmin(times.readings)
    small = (steps > 0) & (steps <= span / 2)
    far = falls < -max(span / 2, times.wrap)
    return bool(0 < falls.size < small.sum() == np.sum(steps > 0) and far.all())


def _is_step_counter(
    reading: np.ndarray, rows: np.ndarray, last: np.ndarray, flags: Flags, whole: bool = True
) -> bool:
    """Whether the times rise along `rows` in each episode, and each one starts at the least.

    If `whole` is false, a sequence may begin in the middle of an episode, as a full replay buffer
    does.
    """
    stops = last | np.any(flags.along(rows, last), axis=0)
    times, first = reading[rows], np.roll(stops if whole else stops & ~last, 1)
    steps = np.diff(times)[~stops[:-1]]
    return bool((steps >= 0 if whole else steps > 0).all() and (times[first] == times.min()).all())
