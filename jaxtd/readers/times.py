"""Parsing of time columns: numbers, dates in the usual formats, and times of day."""

import re
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

_SAMPLE = 20  # A column holds times if most of its first distinct cells do.
_CLOCK = r"(\d{1,4}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m?\b\.?)?"
_CLOCK += r"\s*(?:z|utc|[a-z]{2,3}t)?(?:\s([+-]\d{4}))?$"  # a zone, as CET or +0100
_WORDED = r"((?:[^\W\d]+ ?)?)\d+(?:[.,]\d+)?((?: ?[^\W\d]+)?)"  # as "Day 4" or "12 ms"
_WEEK = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_WEEKDAY = rf"^(?:{'|'.join(_WEEK)})(?:s|rs|[a-z]*day)?\b"
_DAYS = ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d")
_DATES = (
    *(f"%Y {rest}" for rest in ("%m %d", "%b %d", "%m", "%b", "q%m", "m%m", "w%j")),
    *(f"{day} {year}" for day in _DAYS for year in ("%Y", "%y")),
    *("%m %Y", "%b %Y", "%B %Y", "q%m %Y", "%b %y"),
)
_IN_ANY_YEAR = ("%b", "%B", *_DAYS[2:])


class Times(NamedTuple):
    """A column's times as numbers, with NaN for cells that hold none.

    `readings` has one array for each way to read the column: 01/02/2020 may have the day or the
    month first.
    """

    readings: list[np.ndarray]
    kind: Literal["number", "date", "cycle"]
    wrap: float = 0  # A cyclic time that wraps around falls by more than this.


def dates_in(cells: np.ndarray) -> Times | None:
    """The dates or times of day in a column, if that is what it holds."""
    sample = pd.unique(cells[: 50 * _SAMPLE])[:_SAMPLE]
    if _dates(sample[sample != ""]) is None:
        return None
    codes, texts = pd.factorize(cells)
    times = _dates(np.asarray(texts))
    return times and times._replace(readings=[reading[codes] for reading in times.readings])


def numbers_in(cells: np.ndarray, decimal: str | None) -> Times | None:
    """The numbers in a column, if it holds any."""
    texts = pd.Series(cells)
    if re.match(r"\d+ days? \d\d:", cells[0]):  # as pandas writes the time elapsed
        elapsed = pd.Series(pd.to_timedelta(texts, errors="coerce")).dt.total_seconds()
        return Times([elapsed.to_numpy(float)], "number")
    if (words := re.fullmatch(_WORDED, cells[0])) and any(words.groups()):
        texts = texts.str.removeprefix(words[1]).str.removesuffix(words[2])
    if "," in "".join(cells):
        grouped = texts.str.fullmatch(r"\d{1,3}(?:,\d{3})*(?:\.\d+)?|").all()
        comma = decimal == "," or (decimal is None and not grouped)
        texts = texts.str.replace("." if comma else ",", "").str.replace(",", ".")
    values = pd.Series(pd.to_numeric(texts, errors="coerce"))
    # Whole nanoseconds since 1970 have more digits than a float holds.
    values = values - values.min() if values.dtype.kind in "iu" else values
    return Times([values.to_numpy(float)], "number") if values.notna().any() else None


def _dates(texts: np.ndarray) -> Times | None:
    cells = pd.Series(texts, dtype=object)
    filled = np.count_nonzero(texts != "")
    if 2 * cells.head(_SAMPLE).str.match(r"\d{4}-\d\d-\d\d").sum() > min(filled, _SAMPLE):
        seconds = _seconds(cells, "ISO8601")
        if np.isfinite(seconds).sum() == filled:
            return Times([seconds], "date")
    cells = cells.str.lower().str.replace(r"(?<=\d)(?:st|nd|rd|th)\b", "", regex=True)
    # C's ctime puts the year after the time of day.
    cells = cells.str.replace(r"(\d\d:\d\d:\d\d)(?: [a-z]+)? (\d{4})$", r"\2 \1", regex=True)
    clock = cells.str.extract(_CLOCK)
    hours, minutes, seconds = (
        clock[i].fillna("0").str.replace(",", ".").to_numpy(float) for i in range(3)
    )
    hours = np.where(clock[3].isna(), hours, hours % 12 + 12 * (clock[3] == "p"))
    ahead = clock[4].fillna("0").to_numpy(float)
    of_day = 3600 * (hours - np.trunc(ahead / 100)) + 60 * (minutes - np.fmod(ahead, 100)) + seconds
    days = cells.str.replace(f"t?{_CLOCK}|{_WEEKDAY}", "", regex=True)
    # One decimal mark makes a number, such as 2020.5, and no date.
    days = days.mask(days.str.fullmatch(r"-?\d*[.,]\d*"), "?")
    days = days.str.replace(r"[-/.,\s]+|(?<=\d)(?=[qmw]\d)", " ", regex=True).str.strip()
    alone = ((days == "") & clock[0].notna()).to_numpy()
    if 2 * alone.sum() > filled:
        return Times([np.where(alone, of_day, np.nan)], "cycle", 12 * 3600)
    weekday = cells.str[:3].map({day: i for i, day in enumerate(_WEEK)}).where(days == "")
    if weekday.notna().sum() == filled and weekday.nunique() > 2:
        return Times([weekday.to_numpy(float)], "cycle")
    codes, distinct = pd.factorize(days)
    distinct = pd.Series(distinct, dtype=object)
    for kind, forms, year in (("date", _DATES, ""), ("cycle", _IN_ANY_YEAR, " 2000")):
        forms = [form + " %Y" * bool(year) for form in forms]
        fitting = [form for form in forms if any(_fits(x + year, form) for x in distinct[:3])]
        readings = [_seconds(distinct + year, form)[codes] + of_day for form in fitting]
        read = [np.isfinite(reading).sum() for reading in readings]
        if 2 * max(read, default=0) > filled:
            best = [x for x, count in zip(readings, read, strict=True) if count == max(read)]
            return Times(best, "date" if kind == "date" else "cycle")
    return None


def _fits(text: str, form: str) -> bool:
    try:
        return bool(datetime.strptime(text, form))
    except ValueError:
        return False


def _seconds(texts: pd.Series, form: str) -> np.ndarray:
    dates = pd.to_datetime(texts, format=form, utc=True, errors="coerce")
    return ((dates - dates.min()) / pd.Timedelta(seconds=1)).to_numpy(float, na_value=np.nan)
