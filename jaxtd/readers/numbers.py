"""Numbers as people write them: 0.25, 0,25, 25%, 1/4 and 2.5E-1."""

import re

import numpy as np
import pandas as pd

from .table import Table

_NUMBER = re.compile(r"([-+−]?)(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?(?:\s*(%)|\s*/\s*([1-9]\d*))?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    return bool(cell) and not is_number(cell)


def numbers(table: Table, what: str, decimal: str | None, small: bool = False) -> np.ndarray:
    """The cells as floats. If they are known to be `small`, 1,234 can't mean a thousand."""
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    codes, texts = pd.factorize(table.cells.ravel())
    decimal = decimal or _decimal_mark(table, texts, small)
    values = np.array([_value(text, decimal) for text in texts], float)[codes]
    if not np.isfinite(values).all():
        raise ValueError(
            f"{table.first(~np.isfinite(values))}, but {what} must be a finite number, such as "
            f"0{decimal}25. Correct the cell."
        )
    return values.reshape(table.cells.shape)


def _decimal_mark(table: Table, texts: np.ndarray, small: bool) -> str:
    """The decimal mark, unless the cells that have a mark could all be grouping thousands."""
    doubtful = None
    for text in texts:
        match = _NUMBER.fullmatch(text)
        if not match or not (marks := re.findall("[.,]", match[2])):
            continue
        if small or match[3] or not _GROUPED.fullmatch(match[2]) or len(set(marks)) == 2:
            return marks[-1]
        # Where semicolons separate the cells, a point may group thousands.
        if marks[-1] == "," or table.separator == ";":
            doubtful = doubtful or text
    if doubtful:
        raise ValueError(
            f"{table.first(table.cells == doubtful)}, whose mark may start decimals or group "
            'thousands. Give the decimal mark: decimal="." or decimal=",".'
        )
    return "."


def _value(text: str, decimal: str) -> float:
    if not (match := _NUMBER.fullmatch(text)):
        return np.nan
    sign, digits, exponent, percent, divisor = match.groups("")
    whole, _, fraction = digits.partition(decimal)
    if _GROUPED.fullmatch(whole):
        whole = whole.replace(",", "").replace(".", "")
    if not (whole + fraction).isdecimal():
        return np.nan
    value = float(f"{sign.replace('−', '-')}{whole}.{fraction}{exponent}")
    return value / (100 if percent else float(divisor or 1))
