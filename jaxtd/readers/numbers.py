"""Number parsing, for forms such as 0.25, 0,25, 25%, 1/4 and 2.5E-1."""

import contextlib
import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from .table import Table

Kind = Literal["probability", "count", "reward"]

_NUMBER = re.compile(r"([-+−]?)(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?(?:\s*(%)|\s*/\s*([1-9]\d*))?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    return bool(cell) and not is_number(cell)


def numbers(table: Table, kind: Kind, decimal: str | None) -> np.ndarray:
    """The cells as floats. Their `kind` says whether 1,234 and 1.234 could mean a thousand."""
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    codes, texts = pd.factorize(table.cells.ravel())
    decimal = decimal or _decimal_mark(table, texts, kind)
    # A workbook's own numbers come as 1.234, whatever marks the text cells beside them use.
    grouping = table.separator is not None
    values = _values(np.asarray(texts), decimal, grouping)[codes]
    if not np.isfinite(values).all():
        raise ValueError(
            f"{table.first(~np.isfinite(values))}, but a {kind} must be a finite number in plain "
            f"digits, with {decimal!r} before any decimals. Correct the cell."
        )
    return values.reshape(table.cells.shape)


def _decimal_mark(table: Table, texts: Iterable[str], kind: Kind) -> str:
    """The decimal mark in `texts`. Raises if every mark in them could be grouping thousands."""
    doubtful = None
    for text in texts:
        if not ("." in text or "," in text) or not (match := _NUMBER.fullmatch(text)):
            continue
        marks = re.findall("[.,]", match[2])
        could_group = _GROUPED.fullmatch(match[2]) and len(set(marks)) == 1 and not match[3]
        if kind == "probability" or not could_group:
            return marks[-1]
        # In a count, or where semicolons separate the cells, a point too may group thousands.
        if marks[-1] == "," or table.separator == ";" or kind == "count":
            doubtful = doubtful or text
    if doubtful:
        raise ValueError(
            f"{table.first(table.cells == doubtful)}, whose mark may start decimals or group "
            'thousands. Give the decimal mark: decimal="." or decimal=",".'
        )
    return "."


def _values(texts: np.ndarray, decimal: str, grouping: bool) -> np.ndarray:
    """The texts as floats, with NaN for what is not a number. Plain digits convert in one call."""
    if re.fullmatch(f"[-+0-9eE{decimal}]*", "".join(texts)):
        with contextlib.suppress(ValueError):
            return np.asarray(np.frompyfunc(str.replace, 3, 1)(texts, decimal, "."), float)
    return np.array([_value(text, decimal, grouping) for text in texts], float)


def _value(text: str, decimal: str, grouping: bool) -> float:
    if not (match := _NUMBER.fullmatch(text)):
        return np.nan
    sign, digits, exponent, percent, divisor = match.groups("")
    whole, _, fraction = digits.partition(decimal)
    if grouping and _GROUPED.fullmatch(whole):
        whole = whole.replace(",", "").replace(".", "")
    if not (whole + fraction).isdecimal():
        return np.nan
    value = float(f"{sign.replace('−', '-')}{whole}.{fraction}{exponent}")
    return value / (100 if percent else float(divisor or 1))
