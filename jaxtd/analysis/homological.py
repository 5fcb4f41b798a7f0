"""The homological equation L(T) = 𝒜 on Taylor coefficients, where the Lie bracket is a matrix."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.lapack import map_rows
from .._linalg.monomials import interpolation, monomials, product_tables
from ..dynamics.flow import Flow


def taylor(
    field: Flow, theta: Float[np.ndarray, " m"], basis: Float[np.ndarray, "m m"], degree: int
) -> Float[np.ndarray, "monomial m"]:
    """The coefficients of x ↦ basisᵀ·field(θ + basis·x), from derivatives along lines."""
    directions, fits = interpolation(len(theta), degree)
    along = np.asarray(_along(field, theta, directions @ basis.T, degree)) @ basis
    return np.concatenate([fit @ along[:, k] / math.factorial(k) for k, fit in enumerate(fits)])


def bracket_matrix(gradient: Float[np.ndarray, "monomial m"], degree: int) -> np.ndarray:
    """T ↦ DT·𝒮 − D𝒮·T on flattened coefficients up to `degree`, from 𝒮's up to `degree` + 1."""
    size = gradient.shape[1]
    exponents = monomials(size, degree)
    count = len(exponents)
    raised, (left, right, product) = product_tables(size, degree)
    hessian = (exponents + 1)[:, :, None] * gradient[raised]  # [monomial, derivative, component]
    matrix = np.zeros((count, size, count, size))
    matrix[product, :, left, :] = -hessian[right].transpose(0, 2, 1)
    transport = np.zeros((count, count + 1))
    weights = (exponents + 1)[left] * gradient[right]
    np.add.at(transport, (product[:, None], np.minimum(raised[left], count)), weights)
    return matrix.reshape(count * size, -1) + np.kron(transport[:, :count], np.eye(size))


@functools.partial(jax.jit, static_argnums=3)
def _along(
    field: Flow, theta: Array, directions: Array, degree: int
) -> Float[Array, "direction order m"]:
    def derivatives(direction: Array, distance: float | Array, order: int) -> list[Array]:
        if order == 0:
            return [field(theta + distance * direction)]
        lower, slopes = jax.jvp(lambda s: derivatives(direction, s, order - 1), (distance,), (1.0,))
        return [*lower, slopes[-1]]

    return map_rows(lambda direction: jnp.stack(derivatives(direction, 0.0, degree)), directions)
