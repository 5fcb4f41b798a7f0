"""Regions of θ, on which a transformation is learned or a problem examined."""

import equinox as eqx
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..base.checks import positive_number, real_numpy


def judged_times(horizon: float) -> Float[np.ndarray, " time"]:
    """0, then 31 log-spaced times from a thousandth of the horizon to the horizon."""
    return np.append(0, np.geomspace(horizon / 1000, horizon, 31))


class Trajectories(eqx.Module):
    """The TD trajectories from `starts` [start, m], up to time `horizon`."""

    starts: Float[np.ndarray, "start m"]
    horizon: float

    def __init__(self, starts: ArrayLike, horizon: float) -> None:
        self.starts = real_numpy("starts", starts)
        self.horizon = positive_number("horizon", horizon)
        if self.starts.ndim != 2 or not self.starts.size:
            raise ValueError(
                f"starts has shape {self.starts.shape}, but must be [start, m], not empty."
            )


class Box(eqx.Module):
    """Every θ with low ≤ θ ≤ high. A single number stands for the same bound on all parameters."""

    low: Float[np.ndarray, " m"]
    high: Float[np.ndarray, " m"]

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        low, high = real_numpy("low", low), real_numpy("high", high)
        if max(low.ndim, high.ndim) > 1 or (low.ndim and high.ndim and low.size != high.size):
            raise ValueError(
                f"low and high have shapes {low.shape} and {high.shape}: each must be one number, "
                "or a vector with a bound for each parameter."
            )
        self.low, self.high = np.broadcast_arrays(low, high)
        if (empty := np.flatnonzero(self.low >= self.high)).size:
            raise ValueError(f"low must be below high, but is not for parameter {empty[0]}.")

    def bounds(self, size: int) -> tuple[Float[np.ndarray, " m"], Float[np.ndarray, " m"]]:
        """low and high, as vectors for `size` parameters."""
        if self.low.shape not in ((), (size,)):
            raise ValueError(
                f"The box has {self.low.size} sides, but the value function has {size} parameters."
            )
        return np.broadcast_to(self.low, size), np.broadcast_to(self.high, size)
