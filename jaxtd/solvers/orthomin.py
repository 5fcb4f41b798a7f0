"""Orthomin(1), a Krylov method with short recurrences, for the equations of `gauss_newton`.

lineax's solvers for matrices that are not symmetric, `GMRES` and `BiCGStab`, judge the residual in
u, where the tolerance is on y. They also stop only once two iterates agree, where most solves here
end after one or two products, and they would need one more product to form Δy.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .newton import TOLERANCE

_ITERATIONS = 30


class _Search(NamedTuple):
    """Changes of u, and the changes of y that go with the first three of them."""

    solution: Array
    residual: Array
    direction: Array
    image: Array
    y_solution: Array
    y_residual: Array
    y_direction: Array
    length: Float[Array, ""]
    products: Int[Array, ""]
    large: Bool[Array, ""]


def orthomin(
    product: Callable[[Array, Array, Array], Array],
    to_y: Callable[[Array], Array],
    y_start: Float[Array, " m"],
    norm: Float[Array, " size"],
    size: Callable[[Array], Float[Array, ""]],
) -> tuple[Array, Float[Array, " m"], Int[Array, ""], Bool[Array, ""]]:
    """Newton's Δu and Δy by Orthomin(1) (Vinsome 1976), its count of products, and its success.

    `product(z, y, first)` is the preconditioned matrix, which is near the identity. Its first call
    gives minus the right side instead, so that it is compiled only once. The iteration ends when
    the residual moves y little, and adds it to the solution as a last step that costs nothing.
    """

    def iterate(old: _Search) -> _Search:
        def dot(left: Array, right: Array) -> Array:
            return jnp.sum(norm * left * right)

        new, first = product(old.residual, old.y_residual, old.products == 0), old.products == 0
        overlap = jnp.where(old.products > 1, -dot(new, old.image) / dot(old.image, old.image), 0)
        direction, image = old.residual + overlap * old.direction, new + overlap * old.image
        length = jnp.where(first, 1, dot(image, old.residual) / dot(image, image))
        residual, solution = old.residual - length * image, old.solution + length * direction
        y_direction = old.y_residual + overlap * old.y_direction
        changes, count = (old.y_solution + length * y_direction, to_y(residual)), old.products + 1
        last = y_direction, length, count, size(changes[1]) > TOLERANCE
        return _Search(solution, residual, direction, image, *changes, *last)

    zero, y_zero = jnp.zeros_like(norm), jnp.zeros_like(y_start)
    first = jnp.ones(()), jnp.int32(0), jnp.bool(True)
    start = _Search(zero, zero, zero, zero, y_zero, y_start, y_zero, *first)
    end = jax.lax.while_loop(
        lambda state: state.large & (state.products < _ITERATIONS), iterate, start
    )
    share = jnp.clip(end.length, 0, 1)  # Where the matrix is far from the identity, this is small.
    u, y = end.solution + share * end.residual, end.y_solution + share * end.y_residual
    return u, y, end.products, ~end.large
