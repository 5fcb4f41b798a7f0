"""A Jacobian J that is known only by its products, as Krylov methods use it."""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Array, Float, Int

Product = Callable[[Array], Array]


class Linearisation(NamedTuple):
    """A function V and its Jacobian J at one point θ.

    Attributes:
        values: V(θ).
        gradient: z ↦ Jᵀz.
        push, pull: v ↦ Jv and z ↦ Jᵀz again, to float32's accuracy where that is faster.
        kernel: the columns of JJᵀ that belong to the given rows.
        diagonal: that of JJᵀ, or None if it is costly or JJᵀ is far from low rank.
        rows: `push` and `pull` for the given rows alone, or None if that would be no faster.
    """

    values: Float[Array, " n"]
    gradient: Product
    push: Product
    pull: Product
    kernel: Callable[[Int[Array, " rank"]], Float[Array, "n rank"]]
    diagonal: Float[Array, " n"] | None = None
    rows: Callable[[Int[Array, " rank"]], tuple[Product, Product]] | None = None
