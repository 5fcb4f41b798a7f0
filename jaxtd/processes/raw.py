"""A process given directly by its matrix, with no chain behind it."""

from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Array, Float

from ..base.checks import real_array
from .inputs import size_of, square_matrix
from .process import Process
from .splitting import Split, split_matrix


class RawProcess(Process):
    """Any square A, dense or sparse, with the values V* at which A(V − V*) vanishes.

    >>> round(float(RawProcess([[2, 1.1], [0.9, 1]], [0, 0]).irreversibility), 12)
    0.1
    """

    true_values: Float[Array, " n"]
    _split: Split

    def __init__(self, matrix: Any, true_values: Any) -> None:
        self.true_values = real_array("true_values", true_values)
        entries = scipy.sparse.csr_array(square_matrix("matrix", matrix))
        if self.true_values.shape != (size_of(entries),):
            raise ValueError(
                f"true_values has shape {self.true_values.shape}, but matrix has shape "
                f"{entries.shape}: give one value for each row."
            )
        rounding = 2 * float(np.finfo(np.float64).eps)
        self._split = split_matrix(entries, rounding, dense=not scipy.sparse.issparse(matrix))

    def split(self) -> Split:
        return self._split
