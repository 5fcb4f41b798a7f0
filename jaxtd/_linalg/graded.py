"""Eigenvalues and solutions for matrices such as ΦᵀAΦ, whose rows can differ vastly in size.

Rare states and small features make such rows. The usual methods lose them in the rounding of the
largest, so here rank is judged with the matrix scaled to a unit diagonal.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Complex, Float

EPSILON = float(np.finfo(np.float64).eps)
_GRADED = 1e-2  # a ratio of units from which the slower Jacobi method is worth its digits
_lapack: Any = scipy.linalg.lapack


class Spectrum(NamedTuple):
    """Rising eigenvalues of a symmetric matrix, its eigenvectors, and each value's rounding."""

    values: Float[np.ndarray, " m"]
    basis: Float[np.ndarray, "m m"]
    noise: Float[np.ndarray, " m"]

    @property
    def null(self) -> Bool[np.ndarray, " m"]:
        """Which values can't be told from 0."""
        return np.abs(self.values) <= self.noise


class Solution(NamedTuple):
    """The shortest θ with matrix·θ = drive if one `exists`, and orthonormal `free` directions."""

    theta: Float[np.ndarray, " m"]
    free: Float[np.ndarray, "m free"]
    exists: bool


def rounding_level(spectrum: np.ndarray) -> float:
    """Below this, an eigenvalue or singular value can't be told from 0."""
    return 16 * EPSILON * len(spectrum) ** 0.5 * float(np.abs(spectrum).max())


def symmetric_spectrum(matrix: Float[np.ndarray, "m m"]) -> Spectrum:
    """If the matrix is semidefinite, each eigenvalue is accurate relative to its own size."""
    units = _units(matrix)
    used = matrix.any(axis=0)
    if used.any() and units[used].min() < _GRADED * units[used].max():
        values, basis = np.linalg.eigh(matrix / units / units[:, None])
        level, units = rounding_level(values), units * used
        if values[0] >= -level:
            root = units[:, None] * basis * np.where(values > level, values, 0) ** 0.5
            # Jacobi's method for scaled columns. Its right vectors keep their small entries.
            sizes, _, basis, scale, *_ = _lapack.dgejsv(root.T, joba=0, jobu=0, jobv=0, jobr=0)
            values = (sizes * scale[0] / scale[1]) ** 2 * (values > level)[::-1]
            noise = level * (units**2 @ basis**2) * (values > 0)
            return Spectrum(values[::-1], basis[:, ::-1], noise[::-1])
    values, basis = np.linalg.eigh(matrix)
    return Spectrum(values, basis, np.full_like(values, rounding_level(values)))


def eigenvalues(matrix: Float[np.ndarray, "m m"]) -> Complex[np.ndarray, " m"]:
    """By rising real part. Those far below the largest come from the inverse, if there is one."""
    used = np.flatnonzero(matrix.any(axis=0) | matrix.any(axis=1))
    units = _units(matrix)
    used = used[np.argsort(-units[used])]  # LAPACK keeps more digits if the large rows come first.
    part, units = matrix[np.ix_(used, used)], units[used]
    values = np.linalg.eigvals(part).astype(complex)
    values = values[np.argsort(np.abs(values))]
    small = np.abs(values) < 1e-8 * np.abs(values).max(initial=0)
    if small.any() and (factors := _factored(part / units / units[:, None])):
        inverse = _lapack.dgetri(*factors)[0] * np.outer(units[-1] / units, units[-1] / units)
        turned = np.linalg.eigvals(inverse[::-1, ::-1])
        turned = turned[np.argsort(-np.abs(turned))]
        small &= np.abs(turned) > 1e-8 * np.abs(turned[0])
        values[small] = units[-1] ** 2 / turned[small]
    return np.sort_complex(np.pad(values, (0, len(matrix) - len(values))))


def solve(matrix: Float[np.ndarray, "m m"], drive: Float[np.ndarray, " m"]) -> Solution:
    """Solve matrix·θ = drive, whatever the rank."""
    units, idle = _units(matrix), ~(matrix.any(axis=0) | matrix.any(axis=1))
    unit, side = matrix / units / units[:, None] + np.diag(idle), drive / units * ~idle
    free, exists = np.eye(len(drive))[:, idle], not drive[idle].any()
    if factors := _factored(unit):
        return Solution(_lapack.dgetrs(*factors, side)[0] / units, free, exists)
    left, values, right = np.linalg.svd(unit)
    kept, scaled = values > rounding_level(values), np.zeros_like(side)
    for _ in range(3):  # Each round wins 16 digits for the small entries.
        scaled += ((side - unit @ scaled) @ left[:, kept] / values[kept]) @ right[kept]
    exists &= bool(np.linalg.norm(side @ left[:, ~kept]) <= 1e-5 * np.linalg.norm(side))
    # Small units would magnify an entry that is only rounding.
    null = right[~kept].T * (np.abs(right[~kept]).max(axis=0, initial=0) > 1e-12)[:, None]
    free, theta = np.c_[free, np.linalg.qr(null / units[:, None])[0]], scaled / units
    return Solution(theta - free @ (theta @ free), free, exists)


def _factored(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The LU factors and pivots, or None if the matrix can't be told from a singular one."""
    factors, pivots, _ = _lapack.dgetrf(matrix)
    distance = _lapack.dgecon(factors, np.linalg.norm(matrix, 1))[0]
    return (factors, pivots) if distance > rounding_level(np.ones(len(matrix))) else None


def _units(matrix: np.ndarray) -> np.ndarray:
    sizes = np.abs(matrix.diagonal())
    sizes = np.where(sizes > 0, sizes, np.abs(matrix).max(axis=1))
    return np.sqrt(np.where(sizes > 0, sizes, 1))
