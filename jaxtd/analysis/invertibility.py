"""Local invertibility of θ ↦ θ + T(θ), by the singular values and eigenvalues of I + DT.

The map folds where I + DT has a negative eigenvalue, since that must pass through 0 as T grows
from nothing. The determinant would miss a pair of them. Large Jacobians are never formed: Lanczos'
and Arnoldi's methods need only their products with vectors.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Int

from .._jax.lapack import map_rows
from .._jax.padded import in_blocks
from .._jax.wrapped import Wrapped
from .._linalg.arnoldi import arnoldi
from .._linalg.lanczos import extreme_singular_values
from ..base.checks import finite
from ..dynamics.bracket import Field
from ..simulation.blocks import one_blas_thread

DENSE_SIZE = 512
_QUICK_STEPS, _FULL_STEPS = 12, 80  # of Arnoldi's method
_REAL = 1e-6  # Rounding splits a repeated eigenvalue into a pair about this far off the real axis.
_CONVERGED = 0.02  # the residual of a Ritz value, relative to that value


class Stretching(NamedTuple):
    """The extreme singular values of I + DT at each point, and whether it folds there.

    `folded` is 1, 0, or NaN where that could not be decided. Above 512 parameters the singular
    values are estimates.
    """

    smallest: Float[np.ndarray, " point"]
    largest: Float[np.ndarray, " point"]
    folded: Float[np.ndarray, " point"]

    @property
    def folds(self) -> bool | None:
        """Whether it folds at any point, or None if it might at one that was not decided."""
        if (self.folded == 1).any():
            return True
        return None if np.isnan(self.folded).any() else False

    @property
    def past_a_fold(self) -> np.ndarray:
        """The points where it folds, unless it does at all of them, as a reflection does."""
        return (self.folded == 1) & (self.folded != 1).any()


def stretching(transform: Field, points: Float[ArrayLike, "point m"]) -> Stretching:
    """The extreme singular values of I + DT at each point. They are NaN where DT is not finite."""
    wrapped, points = Wrapped(transform), np.asarray(points)
    if points.shape[1] > DENSE_SIZE:
        with one_blas_thread():  # Its many small products take turns with JAX's own threads.
            return _estimated(wrapped, points)
    return stretching_of(np.asarray(_jacobians(wrapped, points)))


def stretching_of(matrices: Float[np.ndarray, "point m m"]) -> Stretching:
    """The same for the matrices I + DT themselves."""
    figures, known = np.full((3, len(matrices)), np.nan), finite(matrices)
    matrices = matrices[known]
    values = np.linalg.svd(matrices, compute_uv=False)
    # The symmetric part is much cheaper, and settles the matter if it is definite or the whole.
    transposed = matrices.swapaxes(1, 2)
    folded = np.linalg.eigvalsh(matrices + transposed)[:, 0] < 0
    skew = np.abs(matrices - transposed).max(axis=(1, 2))
    undecided = folded & (skew > 1e-10 * values[:, 0])
    folded[undecided] = _negative(np.linalg.eigvals(matrices[undecided])).any(axis=1)
    figures[:, known] = values[:, -1], values[:, 0], folded
    return Stretching(*figures)


def most_suspect(
    transform: Field, points: Float[np.ndarray, "point m"]
) -> Int[np.ndarray, " point"]:
    """The points' indices, first those where a few Arnoldi steps show I + DT nearest to failing."""
    hessenberg = _hessenbergs(Wrapped(transform), points, _QUICK_STEPS)
    broken = ~finite(hessenberg)
    hessenberg[broken] = 0
    ritz = np.linalg.eigvals(hessenberg[:, :-1])
    nearness = np.where(_negative(ritz), np.real(ritz), _from_negative_axis(ritz)).min(axis=1)
    values = np.linalg.svd(hessenberg, compute_uv=False)
    scores = np.where(broken, -np.inf, nearness), values[:, -1], -values[:, 0]
    ranks = np.argsort(np.argsort(scores, axis=1), axis=1)
    return np.argsort((ranks * [[1], [2], [4]]).min(axis=0), kind="stable")


def _negative(values: Complex[np.ndarray, "*any"]) -> np.ndarray:
    return np.abs(np.imag(values)) < -_REAL * np.real(values)


def _from_negative_axis(values: Complex[np.ndarray, "*any"]) -> np.ndarray:
    return np.abs(values - np.minimum(np.real(values), 0))


def _estimated(transform: Wrapped, points: np.ndarray) -> Stretching:
    hessenberg = _hessenbergs(transform, points, _FULL_STEPS)
    figures = np.full((3, len(points)), np.nan)
    for i in np.flatnonzero(finite(hessenberg)):
        ritz, vectors = np.linalg.eig(hessenberg[i, :-1])
        residuals = np.abs(hessenberg[i, -1, -1] * vectors[-1])
        smallest, largest = extreme_singular_values(
            lambda vector, point=points[i]: np.asarray(_normal_product(transform, point, vector)),
            points.shape[1],
        )
        # Lanczos' method squares a small singular value away, but any |eigenvalue| bounds it.
        bounds = np.abs(ritz) + residuals
        figures[:2, i] = bounds.min(initial=smallest, where=bounds < 0.5), largest
        if (_negative(ritz) & (residuals <= _CONVERGED * np.abs(ritz))).any():
            figures[2, i] = 1
        elif (_from_negative_axis(ritz) > residuals).all():
            figures[2, i] = 0
    return Stretching(*figures)


def _hessenbergs(transform: Wrapped, points: np.ndarray, steps: int) -> np.ndarray:
    """I + DT on a Krylov space at each point, as [point, steps + 1, steps], by Arnoldi's method."""
    size = points.shape[1]
    # Above 512 parameters both lengths are needed, and then share one compilation.
    max_steps = _FULL_STEPS if size > DENSE_SIZE else steps

    def one_block(block: np.ndarray) -> np.ndarray:
        return np.asarray(_arnoldi(transform, block, steps, max_steps))[:, : steps + 1, :steps]

    return in_blocks(one_block, points, int(np.clip(2**13 // size, 8, 128)))


@jax.jit
def _jacobians(transform: Wrapped, points: Array) -> Float[Array, "point m m"]:
    derivatives = map_rows(jax.jacfwd(transform.unwrap()), points, max(1, 256 // points.shape[1]))
    return jnp.eye(points.shape[1]) + derivatives


@functools.partial(jax.jit, static_argnames="max_steps")
def _arnoldi(transform: Wrapped, points: Array, steps: int, max_steps: int) -> Array:
    def at(point: Array) -> Array:
        _, derivative = jax.linearize(transform.unwrap(), point)
        return jnp.eye(max_steps + 1, max_steps) + arnoldi(derivative, len(point), steps, max_steps)

    return map_rows(at, points)


@jax.jit
def _normal_product(transform: Wrapped, point: Array, vector: Array) -> Float[Array, " m"]:
    _, push = jax.linearize(lambda theta: theta + transform.unwrap()(theta), point)
    return jax.linear_transpose(push, point)(push(vector))[0]
