"""Solving (I + DT)x = b, which carries a small difference in z back to θ."""

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import gmres
from jaxtyping import Array, Float

from ..dynamics.bracket import Field

_DENSE_SIZE = 32


def pull_back(
    transform: Field, theta: Float[Array, " m"], vector: Float[Array, " m"]
) -> Float[Array, " m"]:
    """(I + DT(θ))⁻¹·vector to four digits, or infinite where I + DT is too near singular."""
    _, derivative = jax.linearize(transform, theta)
    length = jnp.linalg.norm(vector)
    unit = vector / jnp.where(length > 0, length, 1)

    def stretch(x: Array) -> Array:
        return x + derivative(x)

    if theta.size <= _DENSE_SIZE:
        solution = jnp.linalg.solve(jax.vmap(stretch, out_axes=1)(jnp.eye(theta.size)), unit)
    else:
        solution, _ = gmres(
            stretch, unit, tol=1e-5, restart=32, maxiter=6, solve_method="incremental"
        )
    solved = jnp.linalg.norm(stretch(solution) - unit) <= 1e-4
    return length * jnp.where(solved, solution, jnp.where(length > 0, jnp.inf, 0))
