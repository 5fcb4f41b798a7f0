"""The matrix M of a flow θ̇ = −∇VᵀM(V − V*), in dense and sparse forms.

TD, the gradient flow and each h of a sweep differ only in M.
"""

import abc
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
import scipy.sparse
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from ..base.checks import is_traced


class Operator(eqx.Module):
    """An n×n matrix that multiplies vectors in JAX."""

    entries: eqx.AbstractVar[Array]

    @abc.abstractmethod
    def __matmul__(self, vector: Float[Array, " n"]) -> Float[Array, " n"]:
        """M·vector."""

    @abc.abstractmethod
    def matrix(self) -> np.ndarray | scipy.sparse.csr_array:
        """M for use outside JAX: a NumPy array, or a SciPy sparse one."""

    def scaled(self, factor: Float[ArrayLike, ""]) -> Self:
        """factor·M."""
        return eqx.tree_at(lambda operator: operator.entries, self, factor * self.entries)

    def __add__(self, other: Self) -> Self:
        """The sum with an operator of the same form and, if sparse, the same pattern."""
        return eqx.tree_at(lambda operator: operator.entries, self, self.entries + other.entries)


class Dense(Operator):
    """A matrix stored whole."""

    entries: Float[Array, "n n"]

    def __matmul__(self, vector: Float[Array, " n"]) -> Float[Array, " n"]:
        if len(self.entries) <= 4:  # This fuses with its neighbours, which a matrix product can't.
            return (self.entries * vector).sum(axis=1)
        return self.entries @ vector

    def matrix(self) -> np.ndarray:
        return np.asarray(self.entries)


class Sparse(Operator):
    """A matrix stored as its non-zero entries, sorted by row."""

    entries: Float[Array, " nonzero"]
    rows: Int[Array, " nonzero"]
    columns: Int[Array, " nonzero"]
    size: int = eqx.field(static=True)

    def __matmul__(self, vector: Float[Array, " n"]) -> Float[Array, " n"]:
        terms = self.entries * vector[self.columns]
        return jax.ops.segment_sum(terms, self.rows, self.size, indices_are_sorted=True)

    def matrix(self) -> scipy.sparse.csr_array:
        where = np.asarray(self.rows), np.asarray(self.columns)
        return scipy.sparse.csr_array((np.asarray(self.entries), where), (self.size, self.size))


def padded_alike(trees: Sequence[PyTree]) -> Sequence[PyTree]:
    """The trees, with explicit zeros added until their operators hold equally many entries."""

    def sparse(node: Any) -> bool:
        return isinstance(node, Sparse)

    def whole(node: Any) -> Any:
        if not sparse(node):
            return node
        zeros = jax.numpy.zeros((node.size, node.size))
        return Dense(zeros.at[node.rows, node.columns].add(node.entries))

    # TD(λ) fills the matrix of a sparse chain in, except at λ = 0.
    nodes = jax.tree.leaves(trees, is_leaf=lambda node: isinstance(node, Operator))
    dense = {len(node.entries) for node in nodes if isinstance(node, Dense)}
    if dense and dense == {node.size for node in nodes if sparse(node)}:
        return jax.tree.map(whole, trees, is_leaf=sparse)
    counts = {x.entries.size for x in jax.tree.leaves(trees, is_leaf=sparse) if sparse(x)}
    if len(counts) < 2:
        return trees

    def padded(node: Any) -> Any:
        if not sparse(node):
            return node
        numpy: Any = jax.numpy if is_traced(node) else np
        extra = 0, max(counts) - node.entries.size
        where = (numpy.pad(index, extra, "edge") for index in (node.rows, node.columns))
        return Sparse(numpy.pad(node.entries, extra), *where, size=node.size)

    return jax.tree.map(padded, trees, is_leaf=sparse)
