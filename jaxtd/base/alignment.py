"""NumPy arrays whose memory XLA can share."""

import math

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # bytes, which XLA asks of the memory that it shares


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """An empty array, aligned so that a CPU's `device_put` needs no copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    first = -raw.ctypes.data % _ALIGNMENT
    return raw[first : first + size].view(dtype).reshape(shape)
