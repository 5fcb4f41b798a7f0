"""Padding to a fixed shape, so that a function compiles once for any number of rows."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike


def in_blocks(
    function: Callable[[np.ndarray], ArrayLike], points: np.ndarray, size: int = 256
) -> np.ndarray:
    """`function` of the rows of `points`, which it is always given `size` at a time."""
    padded = np.resize(points, (math.ceil(len(points) / size), size, *points.shape[1:]))
    return np.concatenate([function(block) for block in padded])[: len(points)]
