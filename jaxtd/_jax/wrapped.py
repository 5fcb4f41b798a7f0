"""A user's function or module, held so that it passes through plain `jax.jit`."""

import copy
from typing import Any, Self

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

# JAX exports the class `PyTreeDef` as a variable, which type checkers refuse in annotations.
Structure = Any


class Wrapped(eqx.Module):
    """A pytree whose arrays are its only leaves; functions and Python numbers are static."""

    arrays: PyTree[Array]
    others: tuple[object, ...] = eqx.field(static=True)
    structure: Structure = eqx.field(static=True)

    def __init__(self, tree: PyTree) -> None:
        leaves, self.structure = jax.tree.flatten(tree)
        self.arrays, others = eqx.partition(leaves, _is_array_or_shape)
        self.others = tuple(others)

    def unwrap(self) -> PyTree:
        """The original pytree."""
        return jax.tree.unflatten(self.structure, eqx.combine(self.arrays, list(self.others)))

    def __reduce__(self) -> tuple[type, tuple[PyTree]]:
        return Wrapped, (self.unwrap(),)  # The structure of a module does not survive a copy.


def _is_array_or_shape(leaf: object) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


class Jittable(eqx.Module):
    """A module that, like its methods, can be the function that plain `jax.jit` compiles."""

    def __hash__(self) -> int:
        return id(self)  # `jit` hashes its function, and a module would hash its arrays.

    def _replaced(self, **fields: object) -> Self:
        """A copy with other fields, which may be static and so out of `eqx.tree_at`'s reach."""
        changed = copy.copy(self)
        for name, field in fields.items():
            object.__setattr__(changed, name, field)
        return changed
