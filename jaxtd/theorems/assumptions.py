"""The assumptions and checks of arguments that several theorems share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from .._linalg.graded import symmetric_spectrum
from ..analysis.claims import Assumption
from ..analysis.definiteness import definite
from ..analysis.equilibria import require_concrete
from ..analysis.linear_td import LinearParts, linear_parts
from ..base.checks import positive_number
from ..rules.td import TD


class LinearSetting(NamedTuple):
    """A problem with linear values, restricted to the parameters that TD changes (`moving`).

    A parameter that only terminal states use never changes, and is left out of every distance.

    Attributes:
        lowest, highest: λmin and λmax of M, which is ΦᵀSΦ plus the weight decay.
    """

    parts: LinearParts
    moving: Bool[np.ndarray, " m"]
    lowest: float
    highest: float
    assumptions: list[Assumption]

    @property
    def amplification(self) -> float:
        """√(λmax³/λmin⁵), by which Theorem 3.3 multiplies a perturbation."""
        with np.errstate(over="ignore"):
            return (self.highest / self.lowest) ** 1.5 / self.lowest

    def padded(self, vector: np.ndarray) -> Float[np.ndarray, " m"]:
        """A vector over all parameters, with 0 for those that don't move."""
        whole = np.zeros(len(self.moving))
        whole[self.moving] = vector
        return whole


def no_weight_decay(td: TD) -> Assumption:
    """That θ̇ has no term −λθ, which the results that rest on V alone need."""
    return Assumption("there is no weight decay", float(td.weight_decay), "≤", 0)


def linear_setting(td: TD) -> LinearSetting:
    """M, W and the assumptions that S and M are positive definite."""
    require_concrete(td)
    parts = linear_parts(td)
    moving = parts.symmetric.any(axis=0) | parts.skew.any(axis=0)
    moving |= (parts.symmetric_drive != 0) | (parts.skew_drive != 0) | ~moving.any()
    parts = LinearParts(*(part[np.ix_(*[moving] * part.ndim)] for part in parts))
    values, _, noise = symmetric_spectrum(parts.symmetric)
    statement = "ΦᵀSΦ is positive definite, as when Φ has full rank"
    if float(td.weight_decay):
        statement = "ΦᵀSΦ + weight_decay·I is positive definite"
    full_rank = Assumption(statement, values[0], ">", noise[0])
    # Weight decay can make M definite where S is not, and the proofs need only M.
    assumptions = [full_rank] if float(td.weight_decay) else [definite(td), full_rank]
    return LinearSetting(parts, moving, values[0], values[-1], assumptions)


def checked_ball(
    radius: float, delta: float | None, beta: float
) -> tuple[float, float | None, float]:
    """r > 0, δ > 0 if it is given, and 0 < β < 1."""
    if positive_number("beta", beta) >= 1:
        raise ValueError(f"beta is {beta}, but must lie strictly between 0 and 1.")
    delta = None if delta is None else positive_number("delta", delta)
    return positive_number("radius", radius), delta, float(beta)


def checked_start(td: TD, start: object) -> Float[np.ndarray, " m"]:
    """One θ₀."""
    theta = np.asarray(td.value.checked("start", start))
    if theta.ndim != 1:
        raise ValueError(f"start has shape {theta.shape}, but must be one θ, of shape [m].")
    return theta


def checked_points(td: TD, theta: ArrayLike) -> Float[np.ndarray, "point m"]:
    """At least one θ, as rows."""
    require_concrete(td)
    points = np.asarray(td.value.checked("theta", theta)).reshape(-1, td.value.size)
    if not len(points):
        raise ValueError("theta is empty: it needs at least one point.")
    return points
