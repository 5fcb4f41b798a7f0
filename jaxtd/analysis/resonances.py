"""Poincaré–Dulac resonances: the terms of 𝒜 that no T removes at a critical point of E.

The homological equation L(T) = 𝒜 is solved degree by degree.
"""

import math

import equinox as eqx
import numpy as np
import scipy.linalg
from jaxtyping import Float

from .._linalg.monomials import monomials
from ..dynamics.gradient_system import GradientSystem
from ..rules.td import TD
from .homological import bracket_matrix, taylor
from .local import batch_size, local, parts

_MAX_UNKNOWNS = 1500
_RESONANT = 1e-12  # a divisor this far below the largest eigenvalue counts as 0
_EXCITED = 1e-8  # a residual this far below the terms that make it may be rounding


class Resonance(eqx.Module):
    """A term x^α eᵢ, in the Hessian's eigenbasis at a critical point, with ⟨α, λ⟩ = λᵢ.

    Attributes:
        theta: the critical point.
        degree: |α|.
        eigenvalue: λᵢ.
        size: what is left of 𝒜 in that term, after the best choice of all lower degrees.
        excited: whether that is more than rounding. Then no smooth T exists around `theta`.
        multiplicity: how often λᵢ is repeated.
        exponents: α, for the eigenvalues in rising order. None for linear values, where one
            resonance stands for a whole eigenspace.
    """

    theta: Float[np.ndarray, " m"]
    degree: int
    eigenvalue: float
    size: float
    excited: bool
    multiplicity: int
    exponents: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        repeated = f" (repeated {self.multiplicity} times)" * (self.multiplicity > 1)
        size = f"of size {self.size:.3g}" if self.excited else "that is not excited"
        return (
            f"a resonance {size} at degree {self.degree}, on the Hessian's eigenvalue "
            f"{self.eigenvalue:.6g}{repeated}"
        )


def affordable_degree(size: int, wanted: int) -> int:
    """The highest degree up to `wanted` whose coefficients are few enough, and at least 1."""
    fitting = (k for k in range(wanted, 1, -1) if size * math.comb(size + k, k) <= _MAX_UNKNOWNS)
    return next(fitting, 1)


def resonances(
    td: GradientSystem, points: Float[np.ndarray, "point m"], degree: int, length: float
) -> list[Resonance]:
    """The resonances at non-degenerate critical points, up to `degree` or the first excited one.

    `length` is the size of the region around them.
    """
    if not len(points):
        return []
    at, h, (descent, skew) = local(td, points), float(td.h), parts(td)
    spectra, bases = np.linalg.eigh(at.hessian)
    # High derivatives are slow to compile, and needed only if some spectrum resonates there.
    degrees = monomials(td.size, degree).sum(axis=1)
    top = int(max(degrees[_resonant(each, degree).any(axis=1)].max() for each in spectra))
    found = []
    for theta, spectrum, basis, slope in zip(
        points, spectra, bases, at.error_jacobian, strict=True
    ):
        gradient = -taylor(descent, theta, basis, top + 1)
        gradient[: len(theta) + 1] = np.vstack([np.zeros_like(theta), np.diag(spectrum)])
        # The spare degree lets both fields use one compiled function.
        target = h * taylor(skew, theta, basis, top + 1)[: np.sum(degrees <= top)].ravel()
        if np.isfinite(gradient).all() and np.isfinite(target).all():
            matrix = bracket_matrix(gradient, top)
            usual = np.sum(slope**2) if isinstance(td, TD) else _usual_slope(td, theta, length)
            found += _resonant_terms(theta, spectrum, matrix, target, top, h * usual)
    return found


def _usual_slope(td: GradientSystem, theta: np.ndarray, length: float) -> float:
    """The size of D𝒜/h around θ. At θ itself it may be only rounding, and so no measure."""
    steps = np.random.default_rng(0).uniform(-1, 1, (batch_size(td), len(theta)))
    slopes = local(td, theta + min(length, 1 + np.abs(theta).max()) * steps).skew_jacobian
    return float(np.median(np.nan_to_num(np.abs(slopes).max(axis=(1, 2)), posinf=0)))


def _resonant(spectrum: np.ndarray, degree: int) -> np.ndarray:
    divisors = (monomials(len(spectrum), degree) @ spectrum)[:, None] - spectrum
    return np.abs(divisors) <= _RESONANT * np.abs(spectrum).max()


def _resonant_terms(
    theta: np.ndarray,
    spectrum: np.ndarray,
    matrix: np.ndarray,
    target: np.ndarray,
    top: int,
    floor: float,
) -> list[Resonance]:
    """Eliminate the other terms, then choose the free (resonant) ones to cancel higher ones."""
    size, resonant = len(theta), _resonant(spectrum, top)
    exponents = np.repeat(monomials(size, top), size, axis=0)
    degrees, free = exponents.sum(axis=1), resonant.ravel()
    # Column 0 follows 𝒜, and each other column one free coefficient of T.
    sides = np.c_[target, matrix[:, free] * (degrees[:, None] > degrees[free])]
    solved = scipy.linalg.solve_triangular(matrix[np.ix_(~free, ~free)], sides[~free], lower=True)
    left = sides - matrix[:, ~free] @ solved
    terms = np.abs(sides) + np.abs(matrix[:, ~free]) @ np.abs(solved)
    rounding = 100 * np.finfo(float).eps * np.abs(spectrum).max() / np.abs(spectrum).min()
    multiplicity = resonant[1 : size + 1].sum(axis=0)

    found = []
    for degree in np.unique(degrees[free]):
        rows, scale = np.flatnonzero(free & (degrees <= degree)), terms[degrees <= degree]
        span, singular_values, _ = np.linalg.svd(left[rows, 1:], full_matrices=False)
        span = span[
            :, singular_values > _RESONANT * max(scale[:, 1:].max(), np.abs(spectrum).max())
        ]
        residual = np.abs(left[rows, 0] - span @ (left[rows, 0] @ span))
        limit = (_EXCITED + rounding) * (scale[:, 0].max() + floor)
        for row, amount in zip(rows, residual.tolist(), strict=True):
            if degrees[row] == degree:
                i, alpha = row % size, tuple(exponents[row].tolist())
                facts = float(spectrum[i]), amount, bool(amount > limit), int(multiplicity[i])
                found.append(Resonance(theta, int(degree), *facts, alpha))
        if residual.max() > limit:
            break
    return found
