"""Static checks for the mistakes that JAX answers with a wrong number instead of an error.

`checkify` finds indices out of bounds too, but it is experimental, and compiles and runs V.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from .jaxprs import Traced, uses
from .operations import Operation, Varying, operations

_SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")


class OutOfBounds(NamedTuple):
    """A read or write at `position`, on an axis of that `length`."""

    position: int
    length: int


class Rounding(NamedTuple):
    """Float64 numbers that depend on the argument are rounded to `dtype`."""

    dtype: np.dtype


def first_fault(traced: Traced) -> OutOfBounds | Rounding | None:
    """The first mistake in a function of one array, if it has any."""
    indexes = uses(traced, ("gather", "dynamic_slice", *_SCATTERS))
    for operation in operations(traced, [Varying()], work_out=indexes):
        for starts, axis, width in _indices(operation):
            length = operation.input_type.shape[axis]
            if (outside := starts[(starts < 0) | (starts > length - width)]).size:
                # JAX has already added the length to a negative index.
                shift = width - 1 if outside[0] >= 0 else -length
                return OutOfBounds(int(outside[0]) + shift, length)
        if operation.name == "convert_element_type" and operation.varies:
            old, new = operation.input_type.dtype, operation.output_type.dtype
            if old == np.float64 and new != old and jnp.issubdtype(new, np.floating):
                return Rounding(new)
    return None


def _indices(operation: Operation) -> Iterator[tuple[np.ndarray, int, int]]:
    """The known starts of a read or write, with their axis and the number of entries from each."""
    parameters, starts = operation.equation.params, operation.inputs[1:]
    if operation.name == "dynamic_slice":
        for axis, (start, width) in enumerate(zip(starts, parameters["slice_sizes"], strict=True)):
            if isinstance(start, np.ndarray):
                yield start, axis, width
    elif not starts or not isinstance(starts[0], np.ndarray):
        return
    elif operation.name == "gather":
        fill = parameters["fill_value"]
        if fill is None or np.isnan(fill):  # Any other was chosen, to be read past the end.
            for column, axis in enumerate(parameters["dimension_numbers"].start_index_map):
                yield starts[0][..., column], axis, parameters["slice_sizes"][axis]
    # JAX's own counting, as in `jnp.repeat`, skips integers on purpose.
    elif operation.name in _SCATTERS and operation.output_type.dtype == np.float64:
        for column, axis in enumerate(parameters["dimension_numbers"].scatter_dims_to_operand_dims):
            yield starts[0][..., column], axis, 1
