"""Positional matching of rows to columns, for a matrix with labels on one side at most."""

from collections.abc import Hashable, Sequence

import numpy as np

from ..base.labelled import shown
from .labels import distinct, typed_labels
from .numbers import is_number, is_text
from .table import PREAMBLE, Table


def by_position(table: Table, notes: list[str], counts: bool) -> tuple[Table, Sequence[Hashable]]:
    """The body and states of a table that has labels on one side at most."""
    table = _below_title(table)
    (height, width), cells = table.cells.shape, table.cells
    if height == width + 1 and _could_be_labels(cells[0]):
        names, body, where = cells[0], table.part(slice(1, None)), f"row {table.rows[0]}"
    elif width == height + 1 and _could_be_labels(cells[:, 0]):
        names, body = cells[:, 0], table.part(columns=slice(1, None))
        where = f"column {table.columns[0]}"
    elif height == width > 2 and (one := _labels_opposite_index(cells)) is not None:
        notes.append("matched rows to columns by position, since one side is only numbered.")
        return table.part(slice(1, None), slice(1, None)), distinct(typed_labels(one))
    elif min(height, width) > 1 and _has_two_sides(cells, counts):
        raise ValueError(
            f"its rows are labelled {shown(cells[1:, 0])} and its columns {shown(cells[0, 1:])}. "
            "Give both the same labels. For a list of transitions, use read_log."
        )
    elif height != width:
        first = cells[0] if height > width else cells[:, 0]
        hint = f"If {shown(first)} are labels, make them text or distinct whole numbers. "
        raise ValueError(
            f"from row {table.rows[0]} on it has {height:,} rows and {width:,} columns, but a "
            "matrix is square, with or without labels. "
            f"{hint * (abs(height - width) == 1)}For a list of transitions, use read_log."
        )
    else:
        return table, range(width)
    if all(map(is_number, names)):
        notes.append(f"took the numbers in {where} as the states' labels.")
    return body, distinct(typed_labels([names[0].removeprefix("# "), *names[1:]]))


def is_default_index(labels: Sequence[str] | np.ndarray) -> bool:
    """Whether `labels` just count from 0 or 1, as those that pandas and R give by default."""
    return typed_labels(labels) in [list(range(first, first + len(labels))) for first in (0, 1)]


def _below_title(table: Table) -> Table:
    """The table without its title: leading rows of text with the wrong length for a header."""
    filled, top = (table.cells != "").sum(axis=1), 0
    while top < min(PREAMBLE, len(filled) - 1) and any(map(is_text, table.cells[top])):
        below = filled[top + 1 :]
        if min(below.max(), below.size) <= filled[top] <= max(below.max(), below.size + 1):
            break
        top += 1
    return table.part(slice(top, None)).trimmed()


def _has_two_sides(cells: np.ndarray, counts: bool) -> bool:
    """Whether both the first row and the first column hold labels.

    Counts have no known sum that would expose numeric labels, so a lone empty corner decides.
    """
    corner = is_text(cells[0, 0]) or (counts and not cells[0, 0] and np.sum(cells == "") == 1)
    return (is_text(cells[0, -1]) and is_text(cells[-1, 0])) or bool(
        corner and not any(map(is_text, cells[1:, 1:].flat))
    )


def _labels_opposite_index(cells: np.ndarray) -> np.ndarray | None:
    """The text labels on one side, if the other side has a default index such as 0, 1 or V1, V2."""
    for names, other in ((cells[0, 1:], cells[1:, 0]), (cells[1:, 0], cells[0, 1:])):
        if is_default_index([label.removeprefix("V") for label in other]) and all(
            map(is_text, names)
        ):
            return names
    return None


def _could_be_labels(cells: np.ndarray) -> bool:
    """Whether `cells` could be labels: mostly text, or distinct integers whose sum is not 100."""
    labels = typed_labels(cells)
    if whole := [label for label in labels if isinstance(label, int)]:
        return len(set(whole)) == len(whole) and sum(whole) != 100
    return "" not in labels and 2 * sum(map(is_text, cells)) >= len(cells)
