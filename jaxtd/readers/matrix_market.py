"""A Matrix Market reader, which validates the file before SciPy parses it.

SciPy reads as much of a number as it can, so it takes 1,5 for 1. It ignores some surplus numbers,
and writes others past the end of its array.
"""

import io
import re
from pathlib import Path
from typing import cast

import numpy as np
import scipy.io
from scipy.sparse import coo_array

from . import limits
from .transition_matrix import Matrix

_WHOLE = rb"-?\d++"
_REAL = rb"[-+]?(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?"


def read_market(path: Path) -> Matrix:
    """The matrix in the file, sparse if it is stored so."""
    content = path.read_bytes() + b"\n"
    with limits.parsing("a Matrix Market file"):
        rows, columns, entries, form, field, symmetry = scipy.io.mminfo(io.BytesIO(content))
    limits.square_side((rows, columns))
    limits.require_at_most(entries, limits.CELLS, "entries")
    if field == "complex" or symmetry not in ("general", "symmetric"):
        raise ValueError(f"a {field} {symmetry} matrix holds no probabilities.")
    if (form, symmetry) == ("array", "symmetric"):
        entries = rows * (rows + 1) // 2
    words = [_WHOLE] * 2 if form == "coordinate" else []
    words += [] if field == "pattern" else [_WHOLE if "integer" in field else _REAL]
    with limits.parsing("a Matrix Market file"):
        _check_entries(content, words, entries)
        matrix = cast(Matrix, scipy.io.mmread(io.BytesIO(content), spmatrix=False))
    if (
        symmetry == "symmetric"
        and isinstance(matrix, coo_array)
        and matrix.tocsr().nnz < matrix.nnz
    ):
        raise ValueError("it is symmetric, yet lists an entry twice. Keep only one triangle.")
    return matrix


def _check_entries(content: bytes, words: list[bytes], count: int) -> None:
    """Fail unless `count` lines follow that of the sizes, each with one match for each word."""
    start = next(re.finditer(rb"(?m)^[ \t]*+[^%\s].*\n", content)).end()
    stray = re.compile(rb"(?m)^(?![ \t]*+(?:%s)?[ \t\r]*+$)" % rb"[ \t]++".join(words))
    if found := stray.search(content, start):
        line = content.count(b"\n", 0, found.start()) + 1
        raise ValueError(f"line {line} is not one entry of the kind that line 1 declares")
    space = np.frombuffer(content, np.uint8)[start - 1 :] <= ord(" ")
    if (listed := np.count_nonzero(space[1:] > space[:-1]) // len(words)) != count:
        raise ValueError(f"it lists {listed:,} entries, but declares {count:,}")
