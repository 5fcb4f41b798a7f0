"""Arnoldi's method: a matrix projected onto a Krylov space, from its products with vectors.

matfree's version gives NaN once the space is invariant, as it soon is for a matrix of low rank.
SciPy's can't be batched under `jit`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def arnoldi(
    product: Callable[[Array], Array], size: int, steps: int | Array, max_steps: int
) -> Float[Array, "max_steps+1 max_steps"]:
    """The Hessenberg matrix after `steps` steps, padded with zeros. `steps` may be traced."""
    guess = np.random.default_rng(0).normal(size=size)

    def extend(k: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, hessenberg = state
        vector, column = product(basis[k]), jnp.zeros(max_steps + 1)
        before = jnp.linalg.norm(vector)
        for _ in range(2):  # One pass of Gram-Schmidt leaves rounding that grows.
            along = basis @ vector
            vector, column = vector - along @ basis, column + along
        length = jnp.linalg.norm(vector)
        # Once the space is invariant, zero vectors add only the eigenvalue 0.
        unit = vector / jnp.where(length > 1e-12 * before, length, jnp.inf)
        return basis.at[k + 1].set(unit), hessenberg.at[:, k].set(column.at[k + 1].set(length))

    basis = jnp.zeros((max_steps + 1, size)).at[0].set(guess / np.linalg.norm(guess))
    return jax.lax.fori_loop(0, steps, extend, (basis, jnp.zeros((max_steps + 1, max_steps))))[1]
