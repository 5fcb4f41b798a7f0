"""Mistakes in a value function that JAX answers with a wrong number instead of an error."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._jax.operations import Operation, operations
from .._jax.primitives import uses

IN_FLAX = "In flax, pass dtype=jnp.float64 to a layer that fixes its type, as nnx.Embed does."
_SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")


def refuse_faults(name: str, traced: Any, advice: str) -> None:
    """Fail if the jaxpr of V indexes past an array's end, or rounds what depends on θ."""
    indexes = uses(traced.jaxpr, ("gather", "dynamic_slice", *_SCATTERS))
    for operation in operations(traced, work_out=indexes):
        for starts, axis, width in _indices(operation):
            shape = operation.equation.invars[0].aval.shape
            if (outside := starts[(starts < 0) | (starts > shape[axis] - width)]).size:
                # JAX has already added the length to a negative index.
                index = int(outside[0]) + (width - 1 if outside[0] >= 0 else -shape[axis])
                raise ValueError(
                    f"{name} uses index {index} on an axis of length {shape[axis]}, which JAX "
                    f"would clamp or skip in silence. {advice} If it is meant, apply jnp.clip "
                    "to the index."
                )
        if operation.name == "convert_element_type" and operation.varies:
            old, new = (
                operation.equation.invars[0].aval.dtype,
                operation.equation.params["new_dtype"],
            )
            if old == np.float64 and new != old and jnp.issubdtype(new, np.floating):
                raise ValueError(
                    f"{name} rounds numbers that depend on θ to {new}, which hides the O(h²) "
                    "effect that jaxtd measures. Make it compute in float64 throughout "
                    "(jax.nn.dot_product_attention, for one, does not). " + IN_FLAX
                )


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
    elif operation.name in _SCATTERS and operation.equation.outvars[0].aval.dtype == np.float64:
        for column, axis in enumerate(parameters["dimension_numbers"].scatter_dims_to_operand_dims):
            yield starts[0][..., column], axis, 1
