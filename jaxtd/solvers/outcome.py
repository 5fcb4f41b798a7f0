"""How one solve ended."""

import enum


class Outcome(enum.IntEnum):
    """How the solve from one start ended."""

    FINISHED = 0
    DIVERGED = 1
    """θ passed 1e100, or blew up so fast that time could not advance."""
    STEP_LIMIT = 2
    """It needed more steps than allowed, or steps too short for float64."""
    NOT_FINITE = 3
    """The vector field gave NaN or infinity."""
