"""A process given directly by its matrix, with no chain behind it."""

from collections.abc import Hashable

import equinox as eqx
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float

from .._jax.tracing import unless_traced
from ..base.checks import real_array
from ..base.labelled import Labels, by_label
from .inputs import labelled_matrix, shape_of, size_of, square_matrix
from .process import Process
from .splitting import Split, split_matrix


class RawProcess(Process):
    """Any square A, dense or sparse, with the values V* at which A(V − V*) vanishes.

    A DataFrame's labels name the states, and its columns and `true_values` are matched to them.

    >>> round(float(RawProcess([[2, 1.1], [0.9, 1]], [0, 0]).irreversibility), 12)
    0.1
    """

    true_values: Float[Array, " n"]
    _split: Split
    _labels: Labels | None = eqx.field(static=True, repr=False)

    def __init__(self, matrix: object, true_values: object) -> None:
        given = matrix
        matrix, self._labels = labelled_matrix("matrix", given)
        if self._labels and shape_of(matrix) != shape_of(given):
            raise ValueError("matrix must have the same labels on its rows and its columns.")
        entries = scipy.sparse.csr_array(square_matrix("matrix", matrix))
        true_values = by_label("true_values", true_values, self._labels or range(size_of(entries)))
        self.true_values = real_array("true_values", true_values)
        if self.true_values.shape != (size_of(entries),):
            raise ValueError(
                f"true_values has shape {self.true_values.shape}, but matrix has shape "
                f"{entries.shape}: give one value for each row."
            )
        rounding = 2 * float(np.finfo(np.float64).eps)
        self._split = split_matrix(entries, rounding, dense=not scipy.sparse.issparse(matrix))

    @property
    def states(self) -> tuple[Hashable, ...]:
        """The label of each state."""
        return tuple(self._labels or range(len(self.true_values)))

    def split(self) -> Split:
        return self._split

    @unless_traced
    def __repr__(self) -> str:
        states, h = len(self.true_values), float(self.irreversibility)
        return f"{type(self).__name__}({states} states, h={h:.3g})"
