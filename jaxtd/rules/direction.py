"""A semi-gradient update as a lazy linear combination of gradients, such as δ * v.gradient(s).

Nothing is computed until the loop takes the step. It can then do so in the way that suits the value
function, and for a minibatch in one backward pass.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

Index = Int[Array, ""]
Number = Float[Array, ""] | float


class Term(NamedTuple):
    """`factor` times ∇V(state), or times `vector`, or with both times ∇²V(state)·vector."""

    factor: Number
    state: Index | None
    vector: PyTree


@dataclasses.dataclass(frozen=True)
class Direction:
    """A change of θ, as a sum of multiples of gradients. It adds, subtracts and scales."""

    terms: tuple[Term, ...]

    __array_ufunc__ = None  # NumPy's numbers then leave a product to `__rmul__`.

    @classmethod
    def along(cls, vector: PyTree) -> Self:
        """The direction of a given vector, which has the form of `Pointwise.parameters`."""
        return cls((Term(1.0, None, vector),))

    def __add__(self, other: "Direction") -> "Direction":
        return Direction(self.terms + other.terms)

    def __sub__(self, other: "Direction") -> "Direction":
        return self + -other

    def __neg__(self) -> "Direction":
        return -1.0 * self

    def __mul__(self, factor: Number) -> "Direction":
        if np.ndim(factor):
            raise ValueError(f"A gradient scales by one number, not by shape {np.shape(factor)}.")
        return Direction(tuple(x._replace(factor=factor * x.factor) for x in self.terms))

    __rmul__ = __mul__

    @property
    def magnitude(self) -> Number:
        """The sum of its factors' magnitudes, which for TD is |δ|."""
        return sum(abs(term.factor) for term in self.terms)


class OneHot(NamedTuple):
    """∇V(s) of a table, as the function that adds a multiple of it to a vector."""

    add: Callable[[Array, Number], Array]


Sum = list[tuple[Number, PyTree]]  # of factor × vector, where a vector may be `OneHot`


def stepped(tree: PyTree, size: Number, terms: Sum) -> PyTree:
    """tree + size · Σ factor · vector."""
    for factor, vector in sorted(terms, key=lambda term: isinstance(term[1], OneHot)):
        if isinstance(vector, OneHot):
            tree = vector.add(tree, size * factor)
        else:
            tree = jax.tree.map(lambda x, y, by=size * factor: x + by * y, tree, vector)
    return tree
