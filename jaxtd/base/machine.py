"""What this machine can hold and run at once."""

import functools
import os

import psutil


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_memory(what: str, size: int, way_out: str) -> None:
    """Refuse a result of `size` bytes that would not fit beside one copy of itself."""
    total = _total_memory()
    if 2 * size > total:
        raise MemoryError(
            f"{what} would take {size / 2**30:,.1f} GiB, and this machine has "
            f"{total / 2**30:,.1f} GiB, of which a result may use half. {way_out}"
        )


@functools.cache
def _total_memory() -> int:
    return psutil.virtual_memory().total
