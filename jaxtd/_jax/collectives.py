"""Exchanging NumPy arrays between the processes of a `jax.distributed` run.

JAX offers these two collective operations only in `jax.experimental`.
"""

import numpy as np
from jax.experimental import multihost_utils


def all_gather(array: np.ndarray) -> np.ndarray:
    """Every process's `array`, stacked along a new first axis."""
    return np.asarray(multihost_utils.process_allgather(array))


def broadcast(array: np.ndarray) -> np.ndarray:
    """Process 0's `array`. The others pass one of the same shape."""
    return np.asarray(multihost_utils.broadcast_one_to_all(array))
