"""A matrix that multiplies vectors in JAX, such as TD's A or a chain's γP, dense or sparse."""

import abc
from collections.abc import Sequence
from types import ModuleType
from typing import Self, TypeGuard, cast

import equinox as eqx
import jax
import numpy as np
import scipy.sparse
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from .._jax.tracing import on_device
from .inputs import size_of

DENSE_SIZE = 512  # Up to here sparse input is stored whole, which XLA multiplies faster.


class Operator(eqx.Module):
    """A matrix M. It is square, unless it leads from state-action pairs to states."""

    entries: eqx.AbstractVar[Array]

    @abc.abstractmethod
    def __matmul__(self, vector: Float[Array, " n"]) -> Float[Array, " n"]:
        """M·vector."""

    @abc.abstractmethod
    def transposed_times(
        self, vector: Float[Array, " n"], columns: int
    ) -> Float[Array, " columns"]:
        """Mᵀ·vector."""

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

    def transposed_times(
        self, vector: Float[Array, " n"], columns: int
    ) -> Float[Array, " columns"]:
        if len(self.entries) <= 4:
            return (vector[:, None] * self.entries).sum(axis=0)
        return vector @ self.entries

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

    def transposed_times(
        self, vector: Float[Array, " n"], columns: int
    ) -> Float[Array, " columns"]:
        return jax.ops.segment_sum(self.entries * vector[self.rows], self.columns, columns)

    def matrix(self) -> scipy.sparse.csr_array:
        where = np.asarray(self.rows), np.asarray(self.columns)
        return scipy.sparse.csr_array((np.asarray(self.entries), where), (self.size, self.size))


def operator_of(matrix: scipy.sparse.csr_array) -> Operator:
    """A SciPy matrix in the form that XLA multiplies faster."""
    return operators_of(
        matrix, [matrix.data], 4 * matrix.nnz > size_of(matrix) * size_of(matrix.T)
    )[0]


def operators_of(
    pattern: scipy.sparse.csr_array, entries: Sequence[np.ndarray], dense: bool
) -> list[Operator]:
    """Matrices that have these entries where `pattern` has its own. Small ones are always dense."""
    rows, columns = size_of(pattern), size_of(pattern.T)
    if dense or rows * columns <= DENSE_SIZE**2:
        where = pattern.indices, pattern.indptr
        whole = (scipy.sparse.csr_array((x, *where), shape=pattern.shape) for x in entries)
        return [Dense(on_device(each.toarray())) for each in whole]
    # Up to 3% of zeros give chains of one kind the same shapes, so they share compiled code.
    extra = 0, -pattern.nnz % 2 ** max(pattern.nnz.bit_length() - 6, 0)
    where = on_device([np.pad(x.astype(np.int32), extra, "edge") for x in pattern.tocoo().coords])
    return [Sparse(on_device(np.pad(x, extra)), *where, size=rows) for x in entries]


def padded_alike(trees: Sequence[PyTree], traced: bool) -> Sequence[PyTree]:
    """The trees, with explicit zeros added until their operators hold equally many entries."""

    def sparse(node: object) -> TypeGuard[Sparse]:
        return isinstance(node, Sparse)

    def whole(node: object) -> object:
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

    def padded(node: object) -> object:
        if not sparse(node):
            return node
        numpy = cast(ModuleType, jax.numpy if traced else np)
        extra = 0, max(counts) - node.entries.size
        where = (numpy.pad(index, extra, "edge") for index in (node.rows, node.columns))
        return Sparse(numpy.pad(node.entries, extra), *where, size=node.size)

    return jax.tree.map(padded, trees, is_leaf=sparse)
