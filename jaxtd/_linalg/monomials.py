"""The monomial basis in several variables: its exponents, products and interpolation.

NumPy's bases are tensor products, which grow like degreeᵐ, and none goes by total degree.
"""

import functools
import itertools

import numpy as np
from jaxtyping import Int


@functools.cache
def monomials(size: int, degree: int) -> Int[np.ndarray, "monomial m"]:
    """The exponents α of every monomial up to `degree`, by rising degree."""
    choices = (itertools.combinations_with_replacement(range(size), k) for k in range(degree + 1))
    return np.array(
        [np.bincount(np.array(c, int), minlength=size) for c in itertools.chain(*choices)]
    )


@functools.cache
def product_tables(size: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """The index of each monomial times xᵢ, and of each a, b and ab with ab within `degree`."""
    index = {tuple(alpha): i for i, alpha in enumerate(monomials(size, degree + 1))}
    low = monomials(size, degree)
    raised = [[index[tuple(alpha + unit)] for unit in np.eye(size, dtype=int)] for alpha in low]
    pairs = np.argwhere(low.sum(axis=1)[:, None] + low.sum(axis=1) <= degree)
    return np.array(raised), np.array([(a, b, index[tuple(low[a] + low[b])]) for a, b in pairs]).T


@functools.cache
def interpolation(size: int, degree: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Directions, and the maps from a homogeneous polynomial's values there to its coefficients."""
    exponents = monomials(size, degree)
    degrees = exponents.sum(axis=1)
    directions = np.random.default_rng(0).normal(size=(2 * np.sum(degrees == degree) + 8, size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    powers = np.array([np.prod(direction**exponents, axis=1) for direction in directions])
    return directions, [np.linalg.pinv(powers[:, degrees == k]) for k in range(degree + 1)]
