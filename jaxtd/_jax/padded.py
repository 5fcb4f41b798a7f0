"""Calling a compiled function on any number of rows, with one compilation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def in_blocks(
    function: Callable[[np.ndarray], Any], points: np.ndarray, size: int = 256
) -> np.ndarray:
    """`function` of the rows of `points`, which it is always given `size` at a time."""
    padded = np.resize(points, (math.ceil(len(points) / size), size, *points.shape[1:]))
    return np.concatenate([function(block) for block in padded])[: len(points)]
