"""How θ -> θ + T(θ) stretches space, and whether it folds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.sparse.linalg import LinearOperator, eigsh

from ..base.lapack import map_rows
from ..base.wrapped import Wrapped
from ..dynamics.bracket import Field

DENSE_SIZE = 512


class Stretching(NamedTuple):
    """The extreme singular values of I + DT at each point, and the sign of its determinant.

    Above 512 parameters the values are Lanczos estimates, and the sign is NaN.
    """

    smallest: Float[np.ndarray, " point"]
    largest: Float[np.ndarray, " point"]
    orientation: Float[np.ndarray, " point"]


def stretching(transform: Field, points: Float[ArrayLike, "point m"]) -> Stretching:
    """How I + DT stretches at each of `points`. The figures are NaN where DT is not finite."""
    wrapped, points = Wrapped(transform), np.asarray(points)
    if points.shape[1] > DENSE_SIZE:
        return Stretching(*np.transpose([_estimated(wrapped, point) for point in points]))
    matrices = np.asarray(_jacobians(wrapped, points))
    finite = np.isfinite(matrices).all(axis=(1, 2))
    figures = np.full((3, len(points)), np.nan)
    values = np.linalg.svd(matrices[finite], compute_uv=False)
    figures[:, finite] = values[:, -1], values[:, 0], np.linalg.slogdet(matrices[finite])[0]
    return Stretching(*figures)


@jax.jit
def _jacobians(transform: Wrapped, points: Array) -> Float[Array, "point m m"]:
    derivatives = map_rows(jax.jacfwd(transform.unwrap()), points, max(1, 256 // points.shape[1]))
    return jnp.eye(points.shape[1]) + derivatives


@jax.jit
def _normal_product(transform: Wrapped, point: Array, vector: Array) -> Float[Array, " m"]:
    _, push = jax.linearize(lambda theta: theta + transform.unwrap()(theta), point)
    return jax.linear_transpose(push, point)(push(vector))[0]


def _estimated(transform: Wrapped, point: np.ndarray) -> tuple[float, float, float]:
    def product(vector: np.ndarray) -> np.ndarray:
        return np.asarray(_normal_product(transform, point, vector))

    guess = np.random.default_rng(0).normal(size=point.size)
    if not np.isfinite(product(guess)).all():
        return np.nan, np.nan, np.nan
    # The added identity keeps the relative tolerance within reach at a singular value of 0.
    shape = point.size, point.size
    shifted = LinearOperator(shape=shape, matvec=lambda v: product(v) + v, dtype=float)  # pyright: ignore[reportCallIssue]
    ends = eigsh(shifted, 2, which="BE", v0=guess, ncv=48, tol=3e-3, return_eigenvectors=False)  # pyright: ignore[reportArgumentType]
    smallest, largest = np.sqrt(np.maximum(np.sort(ends) - 1, 0))
    return smallest, largest, np.nan
