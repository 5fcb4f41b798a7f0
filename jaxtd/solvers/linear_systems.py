"""Small dense systems, factored once and solved many times, safely under `vmap`."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..base.lapack import in_small_batches


class LU(NamedTuple):
    """The LU factors of a matrix, and the order of its rows in them."""

    factors: Float[Array, "rank rank"]
    rows: Int[Array, " rank"]

    @classmethod
    def of(cls, matrix: Float[Array, "rank rank"]) -> Self:
        factors, _, rows = in_small_batches(jax.lax.linalg.lu)(matrix)
        return cls(factors, rows)

    @classmethod
    def unset(cls, rank: int) -> Self:
        """Arrays of the right shapes, to be replaced before use."""
        return cls(jnp.zeros((rank, rank)), jnp.zeros(rank, jnp.int32))

    def solve(self, vector: Float[Array, " rank"]) -> Float[Array, " rank"]:
        return in_small_batches(_substitute)(self.factors, vector[self.rows])


def _substitute(factors: Array, vector: Array) -> Array:
    half = jax.scipy.linalg.solve_triangular(factors, vector, lower=True, unit_diagonal=True)
    return jax.scipy.linalg.solve_triangular(factors, half)
