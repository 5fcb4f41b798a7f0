"""Layout detection for a matrix in a table: its title, labels, totals and order of columns."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ..base.labelled import shown
from . import limits
from .affixes import with_same_labels
from .labels import distinct, find, folded, is_total, name_index, typed_labels
from .numbers import is_number, is_text, numbers
from .positions import by_position
from .table import PREAMBLE, Table
from .transition_matrix import LabelledMatrix, distance_from_one


def matrix_in(
    table: Table,
    notes: list[str],
    *,
    terminal: Sequence[Hashable] = (),
    reward: str | None = None,
    decimal: str | None = None,
    counts: bool = False,
) -> LabelledMatrix:
    """The matrix in a table. `reward` names a column, and `terminal` states that need no row."""
    if len(table.cells) > limits.COLUMNS:
        raise ValueError(
            f"it has {len(table.cells):,} rows, and a matrix in a table may have "
            f"{limits.COLUMNS:,}. For a list of transitions, use read_log."
        )
    table, transposed = with_same_labels(_without_footnotes(table, notes))
    if (labelled := _labelled(table)) is None:
        if reward is not None:
            raise ValueError(f"rewards={reward!r} needs a table with labelled rows and columns.")
        body, states = by_position(table, notes, counts)
        return LabelledMatrix(_entries(body, notes, decimal, counts), states)

    header, names, body = labelled
    places = name_index(header)
    if len(names) > 1 and not find(names[0], places) and not any(body.cells[0]):
        names, body = names[1:], body.part(slice(1, None))  # pandas names its index on such a row.
    if len(names) > 1 and is_total(names[-1]) and _is_margin(names, header, body, counts):
        notes.append(f"ignored row {body.rows[-1]}, {names[-1]!r}.")
        names, body = names[:-1], body.part(slice(-1))
    if "" in names:
        raise ValueError(f"row {body.rows[names.index('')]} has no label. Add one, or remove it.")
    known = {folded(name) for name in names}
    rowless = [str(end) for end in terminal if folded(str(end)) not in known]
    names += [header[find(end, places)[0]] for end in rowless if find(end, places)]
    states = distinct(typed_labels(names))
    # A cross-tabulation has no column for a state that is never entered. Allow that only if no
    # column is unmatched, since an unmatched one points to a misspelt label.
    taken = {column for name in names for column in find(name, places)}
    spare = [x for i, x in enumerate(header) if i not in taken and x and not is_total(x)]
    lenient = all(find(x, name_index([reward or ""])) for x in spare)
    entered = np.array([bool(find(name, places)) or not lenient for name in names])
    order = [_column_of(name, places, header) for name in itertools.compress(names, entered)]
    distinct([header[column] for column in order])
    if not entered.all():
        never = shown(itertools.compress(states, ~entered))
        notes.append(f"took the states {never}, which have no column, as never entered.")

    matrix = _entries(body.part(columns=order), notes, decimal, counts)
    square = np.zeros((len(names), len(names)))
    square[: len(matrix), entered] = matrix
    chain = LabelledMatrix(square, states, transposed=transposed)
    if reward is not None:
        order.append(_column_of(reward, places, header))
        rewards = numbers(body.part(columns=order[-1:]), "reward", decimal)[:, 0]
        chain.rewards = np.pad(rewards, (0, len(names) - len(matrix)))
    if extra := np.setdiff1d(np.arange(len(header)), order).tolist():
        for column in extra:
            _refuse_lost_state(header[column], body.part(columns=[column]), matrix, counts)
        notes.append(f"ignored the columns {shown(header[i] for i in extra)}, which have no row.")
    return chain


def _without_footnotes(table: Table, notes: list[str]) -> Table:
    end = len(table.cells)
    while end > 1 and [is_text(cell) for cell in table.cells[end - 1] if cell] == [True]:
        end -= 1
    if end < len(table.cells):
        notes.append(f"ignored the text from row {table.rows[end]} on, below the matrix.")
    return table.part(slice(end)).trimmed()


def _labelled(table: Table) -> tuple[list[str], list[str], Table] | None:
    """Column labels, row labels and body, if a row and a column name mostly the same states."""
    filled, fewest = table.cells != "", min(2, len(table.cells) - 1)
    lowest = len(filled) - 1 - filled[::-1].argmax(axis=0)
    alike = functools.cache(folded)
    for top in range(min(PREAMBLE, len(table.cells) - 1)):
        if filled[top].sum() < fewest or all(map(is_number, table.cells[top])):
            continue
        used, below = np.flatnonzero(lowest >= top), table.cells[top + 1 :]
        header, width = table.cells[top, used].tolist(), len(used)
        # R writes no cell above the row labels, so its header is one short.
        short = bool(header[0]) and not header[-1]
        for side in (0, width - 1, min(1, width - 1)):
            names = below[:, used[side]].tolist()
            others = np.delete(np.arange(width), side)
            rows = set(map(alike, filter(None, names)))
            if len(names) > 1 and not any(below[0, used[others]]):
                rows = set(map(alike, filter(None, names[1:])))
            if shifted := short and side == 0 and folded(header[0]) in rows:
                shifted = is_text(header[0]) or "" not in below[:, used[-1]]
            heads = header[:-1] if shifted else [header[i] for i in others]
            shared = len(rows & set(map(alike, heads)))
            if (shifted or not is_number(header[side])) and shared >= max(fewest, len(rows) / 2):
                return heads, names, table.part(slice(top + 1, None), used[others])
    return None


def _is_margin(names: list[str], header: list[str], body: Table, counts: bool) -> bool:
    """Whether a last row with a name like Total holds totals, and is not a state of that name."""
    if not (own := find(names[-1], name_index(header))):
        return True
    column = body.part(slice(-1), own[:1])
    if not all(map(is_number, column.cells[:, 0])):
        return False
    return counts or bool((distance_from_one(numbers(column, "probability", None)) < 0.05).all())


def _column_of(name: str, places: dict[str, list[int]], header: list[str]) -> int:
    if len(found := find(name, places)) != 1:
        raise ValueError(
            f"it needs one column labelled {name!r} and has {len(found)}. Its columns are "
            f"{shown(header)}: give the rows and columns the same labels."
        )
    return found[0]


def _entries(body: Table, notes: list[str], decimal: str | None, counts: bool) -> np.ndarray:
    blank = (body.cells == "") | (body.cells == "-") | (body.cells == "–")
    if blank.any():
        notes.append(f"{body.first(blank)}. Took such cells as 0, {blank.sum():,} in all.")
    body = replace(body, cells=np.where(blank, "0", body.cells))
    return numbers(body, "count" if counts else "probability", decimal)


def _refuse_lost_state(name: str, column: Table, matrix: np.ndarray, counts: bool) -> None:
    """Raise if a column without a row holds transitions, whose loss could pass for rounding."""
    cells = column.cells[:, 0]
    if is_total(name) or not any(map(is_number, cells)):
        return
    column = replace(column, cells=np.where([[is_number(c)] for c in cells], column.cells, "0"))
    sums, more = matrix.sum(axis=1), numbers(column, "probability", None)[:, 0]
    if counts or distance_from_one(sums + more).sum() <= distance_from_one(sums).sum():
        raise ValueError(
            f"column {column.columns[0]}, {name!r}, has no row. Add the row, name the state in "
            "terminal= if it ends an episode, or remove the column."
        )
