"""The assumptions and arguments that the paper's theorems share."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float
from scipy.sparse.linalg import eigsh

from ...base.checks import positive_number
from ...dynamics.td import TD
from ...processes.algorithm import Algorithm
from ..claims import Assumption, holds
from ..equilibria import require_concrete
from ..graded import symmetric_spectrum
from ..linear import LinearParts, linear_parts

_DENSE_SIZE = 1024
_TOLERANCE = 1e-4  # Lanczos needs about 1/√ of this many steps on the clustered spectrum of a ring.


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
        with np.errstate(over="ignore"):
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
    values, _, noise = symmetric_spectrum(parts.symmetric)
    statement = "ΦᵀSΦ is positive definite, as when Φ has full rank"
    full_rank = Assumption(statement, values[0], ">", noise[0])
    return LinearSetting(parts, moving, values[0], values[-1], [definite(td), full_rank])


def definite(td: TD) -> Assumption:
    """That S is positive definite on the states that are updated.

    It is judged with S scaled to a unit diagonal, so that rare states don't pass for rounding.
    """
    process = td.process
    if process.chain is process or (isinstance(process, Algorithm) and process.weights is None):
        return holds("S is positive definite, as it always is on-policy", True)
    matrix = scipy.sparse.csr_array(td.symmetric.matrix())
    used = np.flatnonzero(abs(matrix).sum(axis=1))
    statement = "S is positive definite, by its least eigenvalue at unit diagonal"
    if not used.size:
        return Assumption(statement, 0, ">", 0)
    sizes = np.abs(matrix.diagonal()[used])
    scale = scipy.sparse.diags_array(np.where(sizes > 0, sizes, 1) ** -0.5)
    matrix = scipy.sparse.csr_array(matrix[used][:, used])
    spare = matrix.diagonal() + sizes - abs(matrix).sum(axis=1)
    matrix = scale @ matrix @ scale
    if used.size <= _DENSE_SIZE:
        return Assumption(statement, np.linalg.eigvalsh(matrix.toarray())[0], ">", 1e-13)
    if np.all(spare > 1e-12 * sizes):  # Gershgorin's bound spares a large eigenproblem.
        return Assumption(statement, np.min(spare / sizes), ">", 1e-13)
    shift = abs(matrix).sum(axis=1).max()
    least = shift - largest_eigenvalue(shift * scipy.sparse.eye_array(used.size) - matrix)
    return Assumption(f"{statement}, less the error of Lanczos' method", least, ">", 0)


def largest_eigenvalue(matrix: Any) -> float:
    """That of a symmetric matrix. Above 1,024 rows it is rounded up in its fifth digit."""
    size, unit = matrix.shape[0], abs(matrix).max()
    if size <= _DENSE_SIZE or not unit:
        return float(unit and np.linalg.eigvalsh(scipy.sparse.csr_array(matrix).toarray())[-1])
    guess = np.random.default_rng(0).normal(size=size)
    (value,), _ = eigsh(matrix / unit, 1, which="LA", v0=guess, ncv=40, tol=_TOLERANCE)  # pyright: ignore[reportArgumentType]
    return float(unit * (value + _TOLERANCE * abs(value)))


def checked_ball(radius: Any, delta: Any, beta: Any) -> tuple[float, float | None, float]:
    """r > 0, δ > 0 if it is given, and 0 < β < 1."""
    if positive_number("beta", beta) >= 1:
        raise ValueError(f"beta is {beta}, but must lie strictly between 0 and 1.")
    delta = None if delta is None else positive_number("delta", delta)
    return positive_number("radius", radius), delta, float(beta)
