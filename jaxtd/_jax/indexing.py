"""Reading one row of an array without the checks of its index, which cost as much as the read."""

from jaxtyping import Array, Int


def entry(array: Array, index: Int[Array, ""] | int) -> Array:
    """array[index], or any entry for an index past the end. An unsigned index is the fastest."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
