"""How much the readers take, and the refusal of larger or damaged files before they cost much."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BYTES = 256 * 2**20
WORKBOOK_BYTES = 64 * 2**20
CELLS = 20_000_000
COLUMNS = 16_384
STATES = 2_000_000


class TooLarge(ValueError):
    """A file is past one of the limits above."""


def require_at_most(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise TooLarge(
            f"it holds {amount:,} {what}, and the limit is {limit:,}. Remove what is not needed, "
            "or load it yourself and call jaxtd.MRP."
        )


def require_file(path: Path) -> None:
    size = path.stat().st_size
    if not path.is_file() or not size:
        raise ValueError("it is empty." if path.is_file() else "it is not a file.")
    require_at_most(size, BYTES, "bytes")


def require_small_archive(path: Path, limit: int) -> None:
    """Refuse a zip bomb. `zipfile` inflates no more than the sizes that an archive declares."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    require_at_most(len(members), 10_000, "parts")
    require_at_most(sum(member.file_size for member in members), limit, "bytes when unpacked")
    # For the other methods, `zipfile` unpacks first and cuts to the declared size afterwards.
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
        raise ValueError("it is packed by another method than deflate")


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn the many errors that a library raises on a damaged file into one."""
    try:
        yield
    except (TooLarge, PermissionError):
        raise
    except Exception as error:
        reason = str(error).strip().rstrip(".")[:300] or type(error).__name__
        raise ValueError(f"it is damaged, or is not {kind} ({reason}). Save it again.") from error
