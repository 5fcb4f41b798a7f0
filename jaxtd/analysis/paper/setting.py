"""The assumptions and arguments that the paper's theorems share."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float
from scipy.sparse.linalg import eigsh

from ...base.checks import positive_number
from ...dynamics.td import TD
from ..claims import Assumption
from ..equilibria import require_concrete
from ..linear import LinearParts, linear_parts, rounding_level

_DENSE_SIZE = 1024


class LinearSetting(NamedTuple):
    """A problem with linear values, on the parameters that move.

    One that only terminal states use never moves, and is left out of every distance.

    Attributes:
        lowest, highest: λmin and λmax of M = ΦᵀSΦ.
    """

    parts: LinearParts
    moving: Bool[np.ndarray, " m"]
    lowest: float
    highest: float
    assumptions: list[Assumption]

    @property
    def amplification(self) -> float:
        """√(λmax³/λmin⁵), by which Theorem 3.3 multiplies a perturbation."""
        return (self.highest / self.lowest) ** 1.5 / self.lowest

    def padded(self, vector: np.ndarray) -> Float[np.ndarray, " m"]:
        """A vector over all parameters, with 0 for those that don't move."""
        whole = np.zeros(len(self.moving))
        whole[self.moving] = vector
        return whole


def linear_setting(td: TD) -> LinearSetting:
    """M, W and the assumptions that S and M are positive definite."""
    require_concrete(td)
    parts = linear_parts(td)
    moving = parts.symmetric.any(axis=0) | parts.skew.any(axis=0)
    moving |= (parts.symmetric_drive != 0) | (parts.skew_drive != 0) | ~moving.any()
    parts = LinearParts(*(part[np.ix_(*[moving] * part.ndim)] for part in parts))
    values = np.linalg.eigvalsh(parts.symmetric)
    statement = "ΦᵀSΦ is positive definite, as when Φ has full rank"
    full_rank = Assumption(statement, values[0], ">", rounding_level(values))
    return LinearSetting(parts, moving, values[0], values[-1], [definite(td), full_rank])


def definite(td: TD) -> Assumption:
    """That S is positive definite on the states that are updated.

    It is judged with S scaled to a unit diagonal, so that rare states don't pass for rounding.
    """
    matrix = scipy.sparse.csr_array(td.symmetric.matrix())
    used = np.flatnonzero(abs(matrix).sum(axis=1))
    statement = "S is positive definite, by its least eigenvalue at unit diagonal"
    if not used.size:
        return Assumption(statement, 0, ">", 0)
    sizes = np.abs(matrix.diagonal()[used])
    scale = scipy.sparse.diags_array(np.where(sizes > 0, sizes, 1) ** -0.5)
    matrix = scipy.sparse.csr_array(matrix[used][:, used])
    # On-policy, S is diagonally dominant, and Gershgorin's bound spares a large eigenproblem.
    spare = matrix.diagonal() + sizes - abs(matrix).sum(axis=1)
    if used.size > _DENSE_SIZE and np.all(spare > 1e-12 * sizes):
        return Assumption(statement, np.min(spare / sizes), ">", 1e-13)
    return Assumption(statement, extreme_eigenvalue(scale @ matrix @ scale, "SA"), ">", 1e-13)


def extreme_eigenvalue(matrix: Any, which: str) -> float:
    """The smallest (`"SA"`) or largest (`"LA"`) eigenvalue of a symmetric matrix."""
    size = matrix.shape[0]
    if size <= _DENSE_SIZE:
        values = np.linalg.eigvalsh(scipy.sparse.csr_array(matrix).toarray())
        return float(values[0 if which == "SA" else -1])
    guess = np.random.default_rng(0).normal(size=size)
    values, _ = eigsh(matrix, 1, which=which, v0=guess, tol=1e-6)  # pyright: ignore[reportArgumentType]
    return float(values[0])


def checked_ball(radius: Any, delta: Any, beta: Any) -> tuple[float, float | None, float]:
    """r > 0, δ > 0 if it is given, and 0 < β < 1."""
    if positive_number("beta", beta) >= 1:
        raise ValueError(f"beta is {beta}, but must lie strictly between 0 and 1.")
    delta = None if delta is None else positive_number("delta", delta)
    return positive_number("radius", radius), delta, float(beta)
