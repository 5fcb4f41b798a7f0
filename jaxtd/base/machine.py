"""What this machine can hold and run at once."""

import functools
import math
import os

import numpy as np
import psutil
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # bytes, which XLA asks of the memory that it shares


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


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """An empty array, aligned so that a CPU's `device_put` needs no copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    first = -raw.ctypes.data % _ALIGNMENT
    return raw[first : first + size].view(dtype).reshape(shape)


@functools.cache
def _total_memory() -> int:
    return psutil.virtual_memory().total
