"""Readers of CSV, TSV and xlsx files, which give a grid of text and don't interpret its cells."""

import functools
import io
import itertools
import re
import zipfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from operator import methodcaller
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ..base.archives import require_small_archive
from . import limits

Index = slice | np.ndarray | list[int]

PREAMBLE = 50  # The header is looked for in this many rows.


@dataclass(frozen=True)
class Table:
    """Cells as stripped text, and the numbers of their rows and columns in the file, from 1."""

    cells: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    separator: str | None
    bare_lines: np.ndarray  # the numbers of the rows without a separator, in a text file
    name: str = ""  # the header, if this is one column of a log

    def part(self, rows: Index = slice(None), columns: Index = slice(None)) -> Self:
        cells = self.cells[:, columns][rows]
        return replace(self, cells=cells, rows=self.rows[rows], columns=self.columns[columns])

    def trimmed(self) -> Self:
        """The table without its empty rows and columns."""
        filled = self.cells != ""
        return self.part(filled.any(axis=1), filled.any(axis=0))

    def first(self, where: np.ndarray) -> str:
        """The position and contents of the first cell in the mask `where`, for an error message."""
        row, column = np.unravel_index(where.argmax(), self.cells.shape)
        cell = self.cells[row, column]
        content = f"holds {cell[:60]!r}" if cell else "is empty"
        return f"row {self.rows[row]}, column {self.columns[column]} {content}"


def read_table(
    path: Path,
    notes: list[str],
    sheet: str | None = None,
    separator: str | None = None,
    encoding: str = "utf-8-sig",
    spaces: bool = False,
) -> Table:
    """The filled rows and columns of a file. With `spaces`, these too may separate its cells."""
    limits.require_file(path, limits.TABLES)
    if path.suffix.lower() in limits.TEXT:
        cells, separator, bare = _split(path.read_text(encoding), separator, spaces)
    else:
        cells, bare = np.array(_sheet_rows(path, sheet, notes), object, ndmin=2), np.zeros(0, int)
    rows, columns = (np.arange(1, size + 1) for size in cells.shape)
    table = Table(cells, rows, columns, separator, bare).trimmed()
    if not table.cells.size:
        raise ValueError("it is empty.")
    return table


def _split(text: str, separator: str | None, spaces: bool) -> tuple[np.ndarray, str, np.ndarray]:
    if "\0" in text:  # pandas would cut the cell short there
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL character. Remove it, or save the file as CSV.")
    separator = separator or _separator(text, spaces)
    if len(separator) != 1 or not separator.isascii():
        raise ValueError(f"separator must be one ASCII character, not {separator!r}.")
    height = text.count("\n") + 1
    limits.require_at_most(height, limits.CELLS, "lines")
    if separator == " ":
        text = re.sub(r"(?m)^#.*", "", re.sub(r"[ \t]+", " ", text))
    widths = _widths(text, separator)
    width = int(widths.max())
    limits.require_at_most(width, limits.COLUMNS, "columns")
    limits.require_at_most(width * height, limits.CELLS, "cells")
    with limits.parsing("a table"):
        # pandas takes the width from the first line, which in the file may be a title.
        frame = pd.read_csv(
            io.BytesIO(f"{separator.join('x' * width)}\n{text}".encode()),
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    cells = np.asarray(np.frompyfunc(str.strip, 1, 1)(frame.to_numpy(object)[1:]))
    long = np.frompyfunc(len, 1, 1)(cells) > limits.LABEL
    cells[long] = [_shortened(cell) for cell in cells[long]]
    return cells, separator, np.flatnonzero(widths == 1) + 1


def _widths(text: str, separator: str) -> np.ndarray:
    """The cells in each row. Separators and line breaks inside a quoted cell end nothing."""
    if '"' in text:
        text = re.sub(rf'(?<![^\n{re.escape(separator)}]) *+(?:"[^"]*+")++', "", text)
    return 1 + np.fromiter(map(methodcaller("count", separator), text.split("\n")), int)


def _shortened(cell: str) -> str:
    """Truncate a cell that is too long to be a label or number, keeping it over the limit."""
    return cell[: limits.LABEL] + "…" if len(cell) > limits.LABEL else cell


def _separator(text: str, spaces: bool) -> str:
    """The character that splits the most lines into equally many cells.

    The comma loses a tie, since it may be the decimal mark, as in 0,5;0,5.
    """
    lines = re.sub(r'"[^"]*"', "x", text[: 2**20]).split("\n")[: 4 * PREAMBLE]
    lines = [line for line in lines if not line.startswith("#")]

    def agreeing(mark: str) -> int:
        cut = (" ".join(line.split()) if mark == " " else line for line in lines)
        return max(Counter(line.count(mark) for line in cut if mark in line).values(), default=0)

    best = max("\t;,|", key=agreeing)
    if spaces and agreeing(" ") > 2 * agreeing(best):
        return " "
    return best if agreeing(best) else ","


def _require_few_elements(path: Path) -> None:
    """openpyxl builds a whole row before it yields one, however many cells that holds."""
    elements = 0
    with zipfile.ZipFile(path) as archive:
        for xml in map(archive.read, archive.infolist()):
            edges = [edge.start() for edge in re.finditer(rb"<(?:\w+:)?row\b|sheetData>", xml)]
            for start, end in itertools.pairwise([*edges, len(xml)]):
                if end - start > limits.COLUMNS and xml[start] == ord("<"):
                    row = xml.count(b"<", start, end) - xml.count(b"</", start, end)
                    limits.require_at_most(row, limits.ROW_ELEMENTS, "cells and values in one row")
            elements += xml.count(b"<") - xml.count(b"</")
    limits.require_at_most(elements, limits.ELEMENTS, "cells, values and styles")


def _sheet_rows(path: Path, sheet: str | None, notes: list[str]) -> list[list[str]]:
    with limits.parsing("an xlsx workbook"):
        require_small_archive(path, limits.WORKBOOK_BYTES)
        _require_few_elements(path)
        workbook = pd.ExcelFile(path, engine="openpyxl")
    with closing(workbook):
        names = workbook.sheet_names
        if sheet is None and len(names) > 1:
            notes.append(f"read the first of the sheets {names}. Choose with sheet=.")
        if sheet is not None and sheet not in names:
            raise ValueError(f"sheet is {sheet!r}, but the sheets are {names}.")
        with limits.parsing("an xlsx workbook"):
            # Row by row, since one far cell would make `read_excel` fill all the space before it.
            cells = workbook.book[names[0] if sheet is None else sheet]
            cells.reset_dimensions()
            rows, width = [], 1
            # A workbook stores a text once, however many cells hold it.
            text = functools.lru_cache(None, typed=True)(lambda x: _shortened(str(x).strip()))
            for row in cells.iter_rows(values_only=True):
                width = max(width, len(row))
                limits.require_at_most(width, limits.COLUMNS, "columns")
                limits.require_at_most(len(rows) + 1, 2**20, "rows or more")
                limits.require_at_most(width * (len(rows) + 1), limits.CELLS, "cells or more")
                rows.append(["" if cell is None else text(cell) for cell in row])
    return [row + [""] * (width - len(row)) for row in rows]
