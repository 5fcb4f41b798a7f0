"""Solving L(T) = 𝒜 for a few parameters. L is linear, so a polynomial T is least squares."""

import itertools
import math
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float
from numpy.polynomial import chebyshev

from ..dynamics.td import TD
from .shifts import Chebyshev

# For each number of parameters.
DEGREES = {
    1: (1, 3, 8, 16, 32, 64),
    2: (1, 3, 6, 12, 20, 30, 40, 56, 72),
    3: (1, 3, 5, 8, 12, 16, 20, 24),
}
_SOLVED = 1e-10
_UNKNOWNS = 3000  # at effort 1. The work grows as their cube.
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

    def first(self, count: int) -> "_Sample":
        return _Sample(*(part[:count] for part in self))


def fit_polynomials(
    td: TD, training: np.ndarray, validation: np.ndarray, effort: float
) -> list[Fit]:
    """Fits of rising degree, each at least twice as good as the last on `validation`."""
    validation = validation[:_VALIDATION_POINTS]
    points = np.concatenate([validation, training])
    low, high = points.min(axis=0), points.max(axis=0)
    centre, radius = (high + low) / 2, np.where(high > low, (high - low) / 2, 1)
    gradient, hessian, skew = jax.device_get(_fields(td, points))
    both = _Sample((points - centre) / radius, gradient / radius, hessian, skew)
    checks, sample = both.first(len(validation)), _Sample(*(x[len(validation) :] for x in both))
    m, fits = len(centre), []
    # A T of this size moves θ as far as 𝒜 does in the time that 𝒮 takes to cross the box.
    usual = float(np.linalg.norm(radius)) * _rms(skew) / (_rms(gradient) or 1) or 1
    for degree in DEGREES[m]:
        terms = math.comb(degree + m, m)
        too_many = 2 * terms > len(training) or m * terms > _UNKNOWNS * effort ** (1 / 3)
        if fits and (too_many or fits[-1].validation < _SOLVED):
            break
        powers = np.array(
            [p for p in itertools.product(range(degree + 1), repeat=m) if sum(p) <= degree]
        )
        used = sample.first(max(int((2 if m > 2 else 3) * terms), 256))
        matrix = _operator(used, powers)
        flat = _least_squares(matrix, used.skew.ravel(), usual)
        errors = _residual(used, matrix @ flat), _residual(checks, _operator(checks, powers) @ flat)
        if not fits or errors[1] < fits[-1].validation / 2:
            table = np.zeros((degree + 1,) * m + (m,))
            table[tuple(powers.T)] = flat.reshape(-1, m)
            fits.append(Fit(Chebyshev(*jax.device_put((centre, radius, table))), degree, *errors))
    return fits


@jax.jit
def _fields(td: TD, points: Array) -> tuple[Array, Array, Array]:
    return td.gradient(points), jax.vmap(jax.jacfwd(td.gradient))(points), td.skew(points)


def _operator(sample: _Sample, powers: np.ndarray) -> Float[np.ndarray, "equation unknown"]:
    """L on each basis function φ·eⱼ, which is (∇φ·𝒮)eⱼ − φ·D𝒮eⱼ, at each point."""
    degree, (count, m) = powers.max(), sample.x.shape
    values = chebyshev.chebvander(sample.x, degree)
    slopes = values[..., :-1] @ chebyshev.chebder(np.eye(degree + 1))
    basis, along_flow = np.ones((count, len(powers))), np.zeros((count, len(powers)))
    for axis, power in enumerate(powers.T):
        value, slope = values[:, axis, power], slopes[:, axis, power] * sample.speed[:, [axis]]
        basis, along_flow = basis * value, along_flow * value + basis * slope
    matrix = -basis[:, None, :, None] * sample.hessian[:, :, None, :]
    for axis in range(m):
        matrix[:, axis, :, axis] += along_flow
    return matrix.reshape(count * m, -1)


def _least_squares(matrix: np.ndarray, target: np.ndarray, usual: float) -> np.ndarray:
    """A small solution. L has a kernel, and plain least squares would add any amount of it.

    The ridge lets coefficients of size `usual` cost as much as the least residual possible.
    """
    size = matrix.shape[1]
    joined = np.zeros((max(len(matrix), size + 1), size + 1), order="F")
    joined[: len(matrix), :size], joined[: len(matrix), size] = matrix, target
    block = min(64, size)
    factor, append = scipy.linalg.get_lapack_funcs(("geqrt", "tpqrt"), (joined,))
    triangle = np.triu(factor(block, joined, overwrite_a=True)[0][: size + 1])
    ridge = max(abs(triangle[-1, -1]), 1e-14 * np.linalg.norm(target), 1e-300) / usual
    penalty = np.diag(np.append(np.full(size, ridge), 0))
    damped = append(size + 1, block, triangle, penalty)[0]
    return scipy.linalg.solve_triangular(damped[:size, :size], damped[:size, size])


def _residual(sample: _Sample, brackets: np.ndarray) -> float:
    return _rms(brackets - sample.skew.ravel()) / (_rms(sample.skew) or 1)


def _rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(array**2)))
