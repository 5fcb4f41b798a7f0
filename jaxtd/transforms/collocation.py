"""Chebyshev collocation for L(T) = 𝒜 with a few parameters. L is linear, so it is least squares."""

import math
from typing import NamedTuple, Self

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Float, Int
from numpy.polynomial import chebyshev

from .._jax.padded import in_blocks
from .._linalg.monomials import monomials
from ..analysis.local import batch_size, local
from ..dynamics.gradient_system import GradientSystem
from .shifts import Chebyshev
from .starts import require_finite

# For each number of parameters.
DEGREES = {
    1: (1, 3, 8, 16, 32, 64),
    2: (1, 3, 6, 12, 20, 30, 40, 56, 72),
    3: (1, 3, 5, 8, 12, 16, 20, 24),
}
# At effort 1: the residual that is aimed for, and the most unknowns, whose cube is the work.
_SOLVED, _UNKNOWNS = 5e-9, 3000
_VALIDATION_POINTS = 512


class Fit(NamedTuple):
    """A polynomial T with its relative residuals."""

    function: Chebyshev
    degree: int
    training: float
    validation: float


class _Sample(NamedTuple):
    """Points scaled to [−1, 1], with 𝒮 in those units, D𝒮 and 𝒜."""

    x: Float[np.ndarray, "point m"]
    speed: Float[np.ndarray, "point m"]
    hessian: Float[np.ndarray, "point m m"]
    skew: Float[np.ndarray, "point m"]

    def at(self, index: np.ndarray | slice) -> "_Sample":
        return _Sample(*(part[index] for part in self))


class _Basis(NamedTuple):
    """Each basis function φ, and ∇φ·𝒮, on a sample."""

    values: Float[np.ndarray, "term point"]
    along_flow: Float[np.ndarray, "term point"]
    sample: _Sample

    @classmethod
    def on(cls, sample: _Sample, powers: Int[np.ndarray, "term m"]) -> Self:
        table = chebyshev.chebvander(sample.x, powers.max())
        slopes = table[..., :-1] @ chebyshev.chebder(np.eye(powers.max() + 1))
        slopes *= sample.speed[..., None]
        values, along_flow = np.ones(1), np.zeros(1)
        for axis, power in enumerate(powers.T):
            value, slope = table[:, axis].T[power], slopes[:, axis].T[power]
            values, along_flow = values * value, along_flow * value + values * slope
        return cls(values, along_flow, sample)

    def system(self) -> Float[np.ndarray, "equation unknown+1"]:
        """L on each φ·eⱼ, which is (∇φ·𝒮)eⱼ − φ·D𝒮eⱼ, and then 𝒜, in LAPACK's order."""
        (terms, count), m = self.values.shape, self.sample.x.shape[1]
        columns = np.empty((terms * m + 1, m, count))
        columns[-1], bracket = self.sample.skew.T, columns[:-1].reshape(terms, m, m, count)
        np.multiply(self.values[:, None, None], -self.sample.hessian.T.copy(), out=bracket)
        for axis in range(m):
            bracket[:, axis, axis] += self.along_flow
        return columns.reshape(len(columns), -1).T

    def residual(self, coefficients: Float[np.ndarray, "term m"]) -> float:
        curved = np.einsum("pij,pj->pi", self.sample.hessian, self.values.T @ coefficients)
        residuals = self.along_flow.T @ coefficients - curved - self.sample.skew
        return _rms(residuals) / (_rms(self.sample.skew) or 1)


def fit_polynomials(
    td: GradientSystem, training: np.ndarray, validation: np.ndarray, surplus: float, effort: float
) -> list[Fit]:
    """Fits of rising degree, each at least twice as good as the last on `validation`.

    Each takes `surplus` training points for each term of its polynomial.
    """
    validation = validation[:_VALIDATION_POINTS]
    points = np.concatenate([validation, training])
    low, high = points.min(axis=0), points.max(axis=0)
    centre, radius = (high + low) / 2, np.where(high > low, (high - low) / 2, 1)
    gradient, hessian, skew = _fields(td, points)
    both = _Sample((points - centre) / radius, gradient / radius, hessian, skew)
    checks, sample = both.at(np.s_[: len(validation)]), both.at(np.s_[len(validation) :])
    m, fits = len(centre), []
    affordable = max(_UNKNOWNS * effort ** (1 / 3), m * (m + 1))
    degrees = [degree for degree in DEGREES[m] if m * math.comb(degree + m, m) <= affordable]
    # A T of this size moves θ as far as 𝒜 does in the time that 𝒮 takes to cross the box.
    usual = float(np.linalg.norm(radius)) * _rms(skew) / (_rms(gradient) or 1) or 1
    for degree in degrees:
        powers = monomials(m, degree)
        if fits and 2 * len(powers) > len(training):
            break
        count = max(int(surplus * len(powers)), 256)
        used = _Basis.on(sample.at(np.s_[:count]), powers)
        coefficients = _least_squares(used.system(), usual).reshape(-1, m)
        errors = used.residual(coefficients), _Basis.on(checks, powers).residual(coefficients)
        solved = errors[1] < _SOLVED / effort**2
        if not fits or errors[1] < fits[-1].validation / 2:
            # One shape serves every degree, so that they share compiled code. An affine T is
            # kept small, since it is many times cheaper.
            table = np.zeros((2 if solved and degree == 1 else degrees[-1] + 1,) * m + (m,))
            table[tuple(powers.T)] = coefficients
            fits.append(Fit(Chebyshev(*jax.device_put((centre, radius, table))), degree, *errors))
        if solved:
            break
    return fits


def _fields(td: GradientSystem, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """𝒮, D𝒮 and 𝒜, from the compiled code that the search for obstructions also uses."""

    def side_by_side(block: np.ndarray) -> np.ndarray:
        at = local(td, block)
        return np.dstack([at.gradient, at.hessian, at.skew])

    fields = in_blocks(side_by_side, points, batch_size(td))
    gradient, hessian, skew = fields[..., 0], fields[..., 1:-1], fields[..., -1]
    require_finite(points, gradient, hessian, skew)
    return gradient, hessian, float(td.h) * skew


def _least_squares(system: np.ndarray, usual: float) -> np.ndarray:
    """A small solution. L has a kernel, and plain least squares would add any amount of it.

    The ridge lets coefficients of size `usual` cost as much as the least residual possible.
    """
    size, length = system.shape[1], np.linalg.norm(system[:, -1])
    factor, append = scipy.linalg.get_lapack_funcs(("geqrt", "tpqrt"), (system,))
    block = min(96, *system.shape)
    triangle, penalty = np.zeros((size, size), order="F"), np.zeros((size, size), order="F")
    triangle[: len(system)] = factor(block, system, overwrite_a=True)[0][:size]
    np.fill_diagonal(penalty[:-1], max(abs(triangle[-1, -1]), 1e-14 * length, 1e-300) / usual)
    # Both routines read only the upper triangle.
    damped = append(size, block, triangle, penalty, overwrite_a=True, overwrite_b=True)[0]
    return scipy.linalg.solve_triangular(damped[:-1, :-1], damped[:-1, -1], check_finite=False)


def _rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(array**2)))
