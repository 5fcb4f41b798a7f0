"""Label matching by prefix and suffix.

A matrix's rows and columns may name one state differently, as "from dry" and "to dry", or 1 and X1.
"""

import itertools
import re
from dataclasses import replace

import numpy as np

from .labels import folded, is_total, normalised
from .numbers import is_number, is_text
from .positions import is_default_index
from .table import PREAMBLE, Table

Affix = tuple[str, str]  # a prefix and a suffix

_HEADER_CANDIDATES = 3  # rows that are tried as the header
_PREFIX_END = re.compile(r"[\s_:.=(\[>]+|(?<=[^\W\d_])[-:]?(?=\d)|(?<=[a-z])-?(?=[A-Z])|(?<=\w)-")
_SUFFIX_START = re.compile(r"[\s_:.(\[]+|[')\]]$")
_SOURCE_WORDS = re.compile(r"\b(?:from|source|origin|prev|previous|current|before|today)\b")
_TARGET_WORDS = re.compile(r"\b(?:to|into|target|destination|next|after|tomorrow|t ?\+ ?1)\b")


def with_same_labels(table: Table) -> tuple[Table, bool | None]:
    """The table with each state under one label, and whether the labels say it is transposed."""
    filled = (table.cells[:PREAMBLE] != "").sum(axis=1)
    for top in np.flatnonzero(2 * filled[:-1] >= max(filled.max(), 3))[:_HEADER_CANDIDATES]:
        header, below = [normalised(cell) for cell in table.cells[top]], table.cells[top + 1 :]
        # Footnotes and totals are not states.
        entries = np.flatnonzero((below != "").sum(axis=1) > 1)
        for side in (0, len(header) - 1):
            rows = [i for i in entries if below[i, side] and not is_total(below[i, side])]
            names = [normalised(cell) for cell in below[rows, side]]
            if not names or (side and not all(map(is_text, names))):
                continue
            if set(map(folded, names)) <= set(map(folded, header)):
                return table, None
            if match := _as_r_names(names, header) or _without_affixes(names, header):
                cells = table.cells.copy()
                cells[top + 1 :][rows, side], cells[top], transposed = match
                return replace(table, cells=cells), transposed
    return table, None


def _as_r_names(names: list[str], header: list[str]) -> tuple[list[str], list[str], None] | None:
    """R's `make.names` puts X before a digit, and a dot for each space or sign."""
    made = {re.sub(r"[^\w.]", ".", x if x[0].isalpha() else f"X{x}"): x for x in names}
    if len(made) == len(names) and made.keys() <= set(header):
        return names, [made.get(head, head) for head in header], None
    return None


def _without_affixes(
    names: list[str], header: list[str]
) -> tuple[list[str], list[str], bool | None] | None:
    """Strip the shortest affixes after which every row label matches a column label.

    Returns the row labels, the column labels, and whether the affixes say that the matrix is
    transposed.
    """
    samples = [head for head in header if head][1:3]
    across = {affix: _stripped(header, affix) for head in samples for affix in _affixes(head)}
    down = {affix: _stripped(names, affix) for affix in _affixes(names[0])}
    columns = {
        affix: set(map(folded, filter(None, stripped))) for affix, stripped in across.items()
    }
    rows = {affix: set(map(folded, stripped)) for affix, stripped in down.items() if all(stripped)}
    for left, top in sorted(itertools.product(rows, columns), key=lambda x: len(repr(x))):
        if len(rows[left]) < max(len(names), 2) or not rows[left] <= columns[top]:
            continue
        side, above = (folded(" ".join(affix)) for affix in (left, top))
        upright = bool(_SOURCE_WORDS.search(side) or _TARGET_WORDS.search(above))
        transposed = bool(_TARGET_WORDS.search(side) or _SOURCE_WORDS.search(above))
        # Don't match a default index 0, 1 with s0, s1, or take a row of numbers for the header.
        if (is_default_index(names) or is_default_index(header[1:])) and not (
            upright or transposed
        ):
            return None
        if is_number(header[-1]) and is_number(_stripped(header, left)[0]):
            return None
        heads = [stripped or head for stripped, head in zip(across[top], header, strict=True)]
        return down[left], heads, transposed if transposed != upright else None
    return None


def _affixes(label: str) -> list[Affix]:
    starts = [0, *(edge.end() for edge in _PREFIX_END.finditer(label))][:4]
    ends = [*(edge.start() for edge in _SUFFIX_START.finditer(label)), len(label)][-4:]
    return [
        (label[:start], label[end:])
        for start, end in itertools.product(starts, ends)
        if start < end and label.count("(", start, end) == label.count(")", start, end)
    ]


def _stripped(labels: list[str], affix: Affix) -> list[str]:
    """Each label without the affix, or an empty string for a label that doesn't have it."""
    start, end = affix
    return [
        x[len(start) : len(x) - len(end)].strip()
        if x.lower().startswith(start.lower()) and x.lower().endswith(end.lower())
        else ""
        for x in labels
    ]
