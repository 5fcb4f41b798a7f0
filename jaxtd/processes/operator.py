"""The matrix M of a flow θ̇ = −∇VᵀM(V − V*), in dense and sparse forms.

TD, the gradient flow and each h of a sweep differ only in M.
"""

import abc
from typing import Self

import equinox as eqx
import jax
import numpy as np
import scipy.sparse
from jaxtyping import Array, ArrayLike, Float, Int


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
