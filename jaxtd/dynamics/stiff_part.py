"""The Gauss-Newton form of a flow, which holds its stiffness."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._linalg.jacobian_products import Linearisation, Product

Coupling = dict[tuple[int, int], Float[Array, ""]]


class StiffPart(NamedTuple):
    """ẋ = Jᵀu(y) + Bx, where y(x) are outputs, such as a network's values, and J is their Jacobian.

    The stiffness lies in Jᵀu′J + B, which leaves out the second derivatives of y. The state is one
    or two vectors of length m, and each has a block of n outputs.

    Attributes:
        outputs: x ↦ y, and the map u ↦ ẋ − Bx at that x.
        signal: y ↦ u. It has blocks for the first `driven` vectors of the state.
        linearised: (x, transposed) ↦ y and the products with J. With `transposed`, `push` gives
            the driven blocks and `pull` takes all, as the adjoint equation needs.
        coupling: B, a triangular matrix with a row for each vector of the state, by its entries.
        weights: how much each of a block's outputs counts in u′.
        column_cost: how many fields one column of the kernel JJᵀ costs.
    """

    outputs: Callable[[Array], tuple[Array, Product]]
    signal: Product
    linearised: Callable[[Array, bool], Linearisation]
    coupling: Coupling
    weights: Float[Array, " n"]
    column_cost: float
    vectors: int = 1
    driven: int = 1

    @property
    def coupling_matrix(self) -> Float[Array, "vector vector"]:
        """B, with its zeros."""
        places = np.ndindex(self.vectors, self.vectors)
        entries = [jnp.float64(self.coupling.get(place, 0.0)) for place in places]
        return jnp.stack(entries).reshape(self.vectors, self.vectors)


def coupled(coupling: Coupling, state: Array, vectors: int) -> Array:
    """Bx."""
    parts = jnp.split(state, vectors) if vectors > 1 else [state]
    rows = [
        [entry * parts[j] for (i, j), entry in coupling.items() if i == row]
        for row in range(vectors)
    ]
    sums = [sum(terms[1:], terms[0]) if terms else jnp.zeros_like(parts[0]) for terms in rows]
    return jnp.concatenate(sums) if vectors > 1 else sums[0]


def block_diagonal(blocks: list[Linearisation], observed: int, driven: int) -> Linearisation:
    """The J of several vectors, each with its own block of outputs. The kernel is the first's.

    `push` gives the first `observed` blocks, and `pull` takes the first `driven`.
    """
    if len(blocks) == 1:
        return blocks[0]

    def pushed(products: list[Product]) -> Product:
        def push(change: Array) -> Array:
            pairs = zip(products[:observed], jnp.split(change, len(blocks)), strict=False)
            return jnp.concatenate([product(part) for product, part in pairs])

        return push

    def pulled(products: list[Product]) -> Product:
        def pull(signal: Array) -> Array:
            pairs = zip(products, jnp.split(signal, driven), strict=False)
            parts = [product(part) for product, part in pairs]
            return jnp.concatenate(parts + [jnp.zeros_like(parts[0])] * (len(blocks) - driven))

        return pull

    def rows(states: Array) -> tuple[Product, Product]:
        pushes, pulls = zip(*(block.rows(states) for block in blocks if block.rows), strict=True)
        return pushed(list(pushes)), pulled(list(pulls))

    return blocks[0]._replace(
        values=jnp.concatenate([block.values for block in blocks[:observed]]),
        gradient=pulled([block.gradient for block in blocks]),
        push=pushed([block.push for block in blocks]),
        pull=pulled([block.pull for block in blocks]),
        rows=rows if blocks[0].rows else None,
    )
