"""A user's function or module, held so that it passes through plain `jax.jit`."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, PyTree


class Wrapped(eqx.Module):
    """A pytree whose arrays are its only leaves; functions and Python numbers are static."""

    arrays: PyTree[Array]
    others: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    def __init__(self, tree: Any) -> None:
        leaves, self.structure = jax.tree.flatten(tree)
        self.arrays, others = eqx.partition(leaves, eqx.is_array)
        self.others = tuple(others)

    def unwrap(self) -> Any:
        """The original pytree."""
        return jax.tree.unflatten(self.structure, eqx.combine(self.arrays, list(self.others)))
