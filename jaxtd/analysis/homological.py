"""Taylor polynomials of the fields, and the bracket L as a matrix on their coefficients."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._jax.lapack import map_rows
from ..dynamics.flow import Flow


@functools.cache
def monomials(size: int, degree: int) -> Int[np.ndarray, "monomial m"]:
    """The exponents α of every monomial up to `degree`, by rising degree."""
    choices = (itertools.combinations_with_replacement(range(size), k) for k in range(degree + 1))
    return np.array(
        [np.bincount(np.array(c, int), minlength=size) for c in itertools.chain(*choices)]
    )


def taylor(
    field: Flow, theta: Float[np.ndarray, " m"], basis: Float[np.ndarray, "m m"], degree: int
) -> Float[np.ndarray, "monomial m"]:
    """The coefficients of x ↦ basisᵀ·field(θ + basis·x), from derivatives along lines."""
    directions, fits = _interpolation(len(theta), degree)
    along = np.asarray(_along(field, theta, directions @ basis.T, degree)) @ basis
    return np.concatenate([fit @ along[:, k] / math.factorial(k) for k, fit in enumerate(fits)])


def bracket_matrix(gradient: Float[np.ndarray, "monomial m"], degree: int) -> np.ndarray:
    """T ↦ DT·𝒮 − D𝒮·T on flattened coefficients up to `degree`, from 𝒮's up to `degree` + 1."""
    size = gradient.shape[1]
    exponents = monomials(size, degree)
    count = len(exponents)
    raised, (left, right, product) = _tables(size, degree)
    hessian = (exponents + 1)[:, :, None] * gradient[raised]  # [monomial, derivative, component]
    matrix = np.zeros((count, size, count, size))
    matrix[product, :, left, :] = -hessian[right].transpose(0, 2, 1)
    transport = np.zeros((count, count + 1))
    weights = (exponents + 1)[left] * gradient[right]
    np.add.at(transport, (product[:, None], np.minimum(raised[left], count)), weights)
    return matrix.reshape(count * size, -1) + np.kron(transport[:, :count], np.eye(size))


@functools.cache
def _tables(size: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """The index of each monomial times xᵢ, and the triples (a, b, ab) within `degree`."""
    index = {tuple(alpha): i for i, alpha in enumerate(monomials(size, degree + 1))}
    low = monomials(size, degree)
    raised = [[index[tuple(alpha + unit)] for unit in np.eye(size, dtype=int)] for alpha in low]
    pairs = np.argwhere(low.sum(axis=1)[:, None] + low.sum(axis=1) <= degree)
    return np.array(raised), np.array([(a, b, index[tuple(low[a] + low[b])]) for a, b in pairs]).T


@functools.cache
def _interpolation(size: int, degree: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Directions, and for each degree the map from a form's values there to its coefficients."""
    exponents = monomials(size, degree)
    degrees = exponents.sum(axis=1)
    directions = np.random.default_rng(0).normal(size=(2 * np.sum(degrees == degree) + 8, size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    powers = np.array([np.prod(direction**exponents, axis=1) for direction in directions])
    return directions, [np.linalg.pinv(powers[:, degrees == k]) for k in range(degree + 1)]


@functools.partial(jax.jit, static_argnums=3)
def _along(
    field: Flow, theta: Array, directions: Array, degree: int
) -> Float[Array, "direction order m"]:
    def derivatives(direction: Array, distance: Any, order: int) -> list[Array]:
        if order == 0:
            return [field(theta + distance * direction)]
        lower, slopes = jax.jvp(lambda s: derivatives(direction, s, order - 1), (distance,), (1.0,))
        return [*lower, slopes[-1]]

    return map_rows(lambda direction: jnp.stack(derivatives(direction, 0.0, degree)), directions)
