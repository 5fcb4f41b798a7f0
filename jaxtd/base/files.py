"""Atomic writes: a failure never leaves half of a file, or harms the one that it replaces."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_temporaries: set[Path] = set()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary name to write to, which becomes `path` if the block succeeds."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    with temporary_file(target.parent, target.suffix) as temporary:
        yield temporary
        with temporary.open("rb+") as file:  # Or a power cut could leave the new name empty.
            os.fsync(file.fileno())
        temporary.replace(target)


@contextmanager
def temporary_file(folder: Path, suffix: str) -> Iterator[Path]:
    """Yield an unused name in `folder`, and delete what has it afterwards."""
    path = folder / f".{os.urandom(16).hex()}{suffix}"
    _temporaries.add(path)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
        _temporaries.discard(path)


def discard_temporaries() -> None:
    """Delete every temporary file in use, for a process that is about to end abruptly."""
    for path in _temporaries.copy():
        with suppress(OSError):
            path.unlink()
