"""The abstract process: the matrix A and the true values V* of TD's mean update."""

import abc
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float

from .experience import Experience
from .operator import Operator
from .splitting import scale_free_norm

if TYPE_CHECKING:
    from .mrp import MRP


class Process(eqx.Module):
    """A source of A = S + hΩ and V*: an `MRP`, `OffPolicy`, `Algorithm` or `RawProcess`.

    The matrices are NumPy arrays, or SciPy ones if large and sparse. Inside `jit`, use `split`.
    """

    true_values: eqx.AbstractVar[Float[Array, " n"]]

    @abc.abstractmethod
    def split(self) -> tuple[Operator, Operator, Float[Array, ""]]:
        """S, Ω and h. The operators share one form and pattern. Ω = 0 where h = 0."""

    @property
    def chain(self) -> "MRP | None":
        """The `MRP` behind it: itself for an `MRP`, and None for a `RawProcess`.

        It does not determine A. So a subclass of your own with its own `split` can be simulated,
        but not sampled.
        """

    def experience(self) -> Experience | None:
        """The transitions on which TD has this A, or None if a subclass defines an A of its own."""

    @property
    def matrix(self) -> np.ndarray | scipy.sparse.csr_array:
        """A = S + hΩ."""
        return self.symmetric + float(self.irreversibility) * self.skew

    @property
    def symmetric(self) -> np.ndarray | scipy.sparse.csr_array:
        """S = ½(A + Aᵀ)."""
        return self.split()[0].matrix()

    @property
    def skew(self) -> np.ndarray | scipy.sparse.csr_array:
        """Ω = ½(A − Aᵀ)/h, so ‖Ω‖₂ = 1. It is 0 where h = 0."""
        return self.split()[1].matrix()

    @property
    def irreversibility(self) -> Float[Array, ""]:
        """h = ‖½(A − Aᵀ)‖₂."""
        return self.split()[2]

    @property
    def scale_free_irreversibility(self) -> float:
        """‖S^(−½)hΩS^(−½)‖₂ on the support of S. Unlike h, it compares chains of any size."""
        h = float(self.irreversibility)
        return scale_free_norm(self.symmetric, h * self.skew) if h else 0.0
