"""Whether the energy falls along a trajectory, as a Lyapunov function must."""

import numpy as np
from jaxtyping import Bool, Float

_RISE = 1e-9  # of the energy at the start, which a rise must exceed to count


def rises(energies: Float[np.ndarray, "start time"]) -> Bool[np.ndarray, "start interval"]:
    """The intervals between saved times on which the energy rises."""
    return np.diff(energies) > _RISE * np.abs(energies[:, :1])
