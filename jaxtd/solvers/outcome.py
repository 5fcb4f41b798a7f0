"""How a solve ended."""

import enum

import numpy as np
from numpy.typing import ArrayLike


class Outcome(enum.IntEnum):
    """How the solve from one start ended."""

    FINISHED = 0
    DIVERGED = 1
    """θ passed 1e100, or blew up so fast that time could not advance."""
    STEP_LIMIT = 2
    """It needed more steps than allowed, or steps too short for float64."""
    NOT_FINITE = 3
    """The vector field gave NaN or infinity."""


def tally(outcome: ArrayLike) -> str:
    """A count such as "8 starts, 7 finished, 1 diverged"."""
    codes = np.asarray(outcome)
    counts = [(np.sum(codes == kind), kind.name.lower().replace("_", " ")) for kind in Outcome]
    total = f"{codes.size:,} start{'' if codes.size == 1 else 's'}"
    return ", ".join([total, *(f"{count:,} {name}" for count, name in counts if count)])
