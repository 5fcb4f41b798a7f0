"""Size limits for the readers, checked before a large or damaged file costs time or memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.archives import ArchiveTooLarge

TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".log", "")
TABLES = (*TEXT, ".xlsx", ".xlsm")
ARRAYS = (".npy", ".npz", ".mtx")

BYTES = 256 * 2**20
WORKBOOK_BYTES = 64 * 2**20
CELLS = 20_000_000
COLUMNS = 16_384
ELEMENTS = 6_000_000  # of XML in a workbook, where a filled cell takes two
ROW_ELEMENTS = 8 * COLUMNS
STATES = 2_000_000
LABEL = 1_000  # characters


class TooLarge(ValueError):
    """A file is past one of the limits above."""


def require_at_most(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise TooLarge(
            f"it holds {amount:,} {what}, and the limit is {limit:,}. Remove what is not needed, "
            "or load it yourself and call jaxtd.MRP."
        )


def require_file(path: Path, types: tuple[str, ...]) -> None:
    size = path.stat().st_size
    if not path.is_file() or not size:
        raise ValueError("it is empty." if path.is_file() else "it is not a file.")
    require_at_most(size, BYTES, "bytes")
    if path.suffix.lower() not in types:
        raise ValueError(
            f"the type {path.suffix!r} is not read. Tables end in .csv, .tsv, .txt or .xlsx, and "
            "a matrix may also be in .npy, .npz or .mtx."
        )


def square_side(shape: tuple[int, ...]) -> int:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ValueError(f"it holds an array of shape {shape}, but the matrix must be [n, n].")
    require_at_most(shape[0], STATES, "states")
    return shape[0]


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn the many errors that a library raises on a damaged file into one."""
    try:
        yield
    except (TooLarge, ArchiveTooLarge, PermissionError, ImportError):
        raise
    except Exception as error:
        reason = str(error).strip().rstrip(".")[:300] or type(error).__name__
        raise ValueError(f"it is damaged, or is not {kind} ({reason}). Save it again.") from error
