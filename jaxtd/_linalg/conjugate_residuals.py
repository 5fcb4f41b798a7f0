"""Solving (I + DT)x = b, which carries a small difference in z back to θ."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Map = Callable[[Float[Array, " m"]], Float[Array, " m"]]

_REMEMBERED, _ITERATIONS, _TOLERANCE = 32, 200, 1e-5


def pull_back(
    transform: Map, theta: Float[Array, " m"], vector: Float[Array, " m"]
) -> Float[Array, " m"]:
    """(I + DT(θ))⁻¹·vector to four digits, or infinite where I + DT is too near singular."""
    _, derivative = jax.linearize(transform, theta)

    def stretch(x: Array) -> Array:
        return x + derivative(x)

    solution, solved = jax.lax.custom_linear_solve(stretch, vector, _solve, _solve, has_aux=True)
    return jnp.where(solved, solution, jnp.where(jnp.isnan(vector).any(), jnp.nan, jnp.inf))


def _solve(product: Map, target: Float[Array, " m"]) -> tuple[Float[Array, " m"], Array]:
    """Generalised conjugate residuals. JAX's GMRES is its equal, but calls LAPACK in a batch."""
    memory, length = min(target.size, _REMEMBERED), jnp.linalg.norm(target)

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        solution, miss, directions, images, count, search = state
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
        step = image @ miss
        solution, miss = solution + step * direction, miss - step * image
        # A miss that has hardly changed, as under a quarter turn, would give no new direction.
        search = jnp.where(jnp.abs(step) > 1e-3 * jnp.linalg.norm(miss), miss, image)
        return solution, miss, directions, images, count + 1, search

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (jnp.linalg.norm(state[1]) > _TOLERANCE * length) & (state[4] < _ITERATIONS)

    empty = jnp.zeros((memory, target.size), target.dtype)
    start = jnp.zeros_like(target), target, empty, empty, jnp.int32(0), target
    solution, miss, *_ = jax.lax.while_loop(unfinished, iterate, start)
    return solution, jnp.linalg.norm(miss) <= _TOLERANCE * length
