"""Diagonal equilibration, for the eigenvalues and solutions of graded matrices.

A matrix is graded if its rows differ vastly in size. NumPy's methods lose the small rows in the
rounding of the largest, so here LAPACK gets the matrix scaled to a unit diagonal.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Complex, Float

EPSILON = float(np.finfo(np.float64).eps)
_GRADED = 1e-2  # a ratio of scales from which the slower Jacobi method is worth its digits
_lapack: Any = scipy.linalg.lapack  # SciPy makes these wrappers at run time, without types.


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
    scales = diagonal_scales(matrix)
    used = matrix.any(axis=0)
    if used.any() and scales[used].min() < _GRADED * scales[used].max():
        values, basis = np.linalg.eigh(matrix / scales / scales[:, None])
        level, scales = rounding_level(values), scales * used
        if values[0] >= -level:
            root = scales[:, None] * basis * np.where(values > level, values, 0) ** 0.5
            # Jacobi's method for scaled columns. Its right vectors keep their small entries.
            sizes, _, basis, factor, *_ = _lapack.dgejsv(root.T, joba=0, jobu=0, jobv=0, jobr=0)
            values = (sizes * factor[0] / factor[1]) ** 2 * (values > level)[::-1]
            noise = level * (scales**2 @ basis**2) * (values > 0)
            return Spectrum(values[::-1], basis[:, ::-1], noise[::-1])
    values, basis = np.linalg.eigh(matrix)
    return Spectrum(values, basis, np.full_like(values, rounding_level(values)))


def eigenvalues(matrix: Float[np.ndarray, "m m"]) -> Complex[np.ndarray, " m"]:
    """By rising real part. Those far below the largest come from the inverse, if there is one."""
    used = np.flatnonzero(matrix.any(axis=0) | matrix.any(axis=1))
    scales = diagonal_scales(matrix)
    used = used[np.argsort(-scales[used])]  # LAPACK keeps more digits if the large rows come first.
    part, scales = matrix[np.ix_(used, used)], scales[used]
    values = np.linalg.eigvals(part).astype(complex)
    values = values[np.argsort(np.abs(values))]
    small = np.abs(values) < 1e-8 * np.abs(values).max(initial=0)
    if small.any() and (factors := _factored(part / scales / scales[:, None])):
        inverse = _lapack.dgetri(*factors)[0] * np.outer(scales[-1] / scales, scales[-1] / scales)
        reciprocals = np.linalg.eigvals(inverse[::-1, ::-1])
        reciprocals = reciprocals[np.argsort(-np.abs(reciprocals))]
        small &= np.abs(reciprocals) > 1e-8 * np.abs(reciprocals[0])
        values[small] = scales[-1] ** 2 / reciprocals[small]
    return np.sort_complex(np.pad(values, (0, len(matrix) - len(values))))


def solve(matrix: Float[np.ndarray, "m m"], drive: Float[np.ndarray, " m"]) -> Solution:
    """Solve matrix·θ = drive, whatever the rank."""
    scales, unused = diagonal_scales(matrix), ~(matrix.any(axis=0) | matrix.any(axis=1))
    unit, side = matrix / scales / scales[:, None] + np.diag(unused), drive / scales * ~unused
    free, exists = np.eye(len(drive))[:, unused], not drive[unused].any()
    if factors := _factored(unit):
        return Solution(_lapack.dgetrs(*factors, side)[0] / scales, free, exists)
    left, values, right = np.linalg.svd(unit)
    kept, scaled = values > rounding_level(values), np.zeros_like(side)
    for _ in range(3):  # Each refinement gains 16 digits for the small entries.
        scaled += ((side - unit @ scaled) @ left[:, kept] / values[kept]) @ right[kept]
    exists &= bool(np.linalg.norm(side @ left[:, ~kept]) <= 1e-5 * np.linalg.norm(side))
    # Small scales would magnify an entry that is only rounding.
    null = right[~kept].T * (np.abs(right[~kept]).max(axis=0, initial=0) > 1e-12)[:, None]
    free, theta = np.c_[free, np.linalg.qr(null / scales[:, None])[0]], scaled / scales
    return Solution(theta - free @ (theta @ free), free, exists)


def _factored(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The LU factors and pivots, or None if the matrix can't be told from a singular one."""
    factors, pivots, _ = _lapack.dgetrf(matrix)
    distance = _lapack.dgecon(factors, np.linalg.norm(matrix, 1))[0]
    return (factors, pivots) if distance > rounding_level(np.ones(len(matrix))) else None


def diagonal_scales(matrix: Float[np.ndarray, "m m"]) -> Float[np.ndarray, " m"]:
    """The d > 0 for which matrix/ddᵀ has a diagonal of ±1, wherever the diagonal is not 0."""
    sizes = np.abs(matrix.diagonal())
    sizes = np.where(sizes > 0, sizes, np.abs(matrix).max(axis=1))
    return np.sqrt(np.where(sizes > 0, sizes, 1))
