"""Generalised conjugate residuals (GCR), for (I + Df)x = b without forming the Jacobian Df.

GCR is equivalent to GMRES. lineax's GMRES takes about twice as long to compile and to run, and
JAX's calls LAPACK, which can deadlock in a batch.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Map = Callable[[Float[Array, " m"]], Float[Array, " m"]]

_REMEMBERED, _ITERATIONS, _TOLERANCE = 32, 200, 1e-5


def pull_back(
    function: Map, point: Float[Array, " m"], vector: Float[Array, " m"]
) -> Float[Array, " m"]:
    """(I + Df(point))⁻¹·vector to four digits, or infinite where I + Df is too near singular."""
    _, derivative = jax.linearize(function, point)

    def product(x: Array) -> Array:
        return x + derivative(x)

    solution, solved = jax.lax.custom_linear_solve(product, vector, _solve, _solve, has_aux=True)
    return jnp.where(solved, solution, jnp.where(jnp.isnan(vector).any(), jnp.nan, jnp.inf))


def _solve(product: Map, target: Float[Array, " m"]) -> tuple[Float[Array, " m"], Array]:
    """The solution, and whether it converged. Only the latest search directions are kept."""
    memory, length = min(target.size, _REMEMBERED), jnp.linalg.norm(target)

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        solution, residual, directions, images, count, search = state
        image = product(search)
        overlaps = images @ image
        direction, image = search - overlaps @ directions, image - overlaps @ images
        size = jnp.linalg.norm(image)
        # A direction that the matrix all but removes would make the solution rounding noise.
        size = jnp.where(size > 1e-12 * jnp.linalg.norm(direction), size, jnp.nan)
        direction, image = direction / size, image / size
        oldest = (jnp.arange(memory) == count % memory)[:, None]
        directions, images = (
            jnp.where(oldest, direction, directions),
            jnp.where(oldest, image, images),
        )
        step = image @ residual
        solution, residual = solution + step * direction, residual - step * image
        # A residual that has hardly changed, as under a quarter turn, would give no new direction.
        search = jnp.where(jnp.abs(step) > 1e-3 * jnp.linalg.norm(residual), residual, image)
        return solution, residual, directions, images, count + 1, search

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (jnp.linalg.norm(state[1]) > _TOLERANCE * length) & (state[4] < _ITERATIONS)

    empty = jnp.zeros((memory, target.size), target.dtype)
    start = jnp.zeros_like(target), target, empty, empty, jnp.int32(0), target
    solution, residual, *_ = jax.lax.while_loop(unfinished, iterate, start)
    return solution, jnp.linalg.norm(residual) <= _TOLERANCE * length
