"""What is read from V's operations when it is made: its smoothness, and its silent mistakes."""

from collections.abc import Sequence

from jaxtyping import Array

from .._jax.faults import OutOfBounds, Rounding, first_fault
from .._jax.jaxprs import Traced
from .._jax.smoothness.counting import SMOOTH, count_derivatives
from ..base.checks import count

IN_FLAX = "In flax, pass dtype=jnp.float64 to a layer that fixes its type, as nnx.Embed does."


def refuse_faults(name: str, traced: Traced, advice: str) -> None:
    """Fail if the function of θ indexes past an array's end, or rounds what depends on θ."""
    match first_fault(traced):
        case OutOfBounds(index, length):
            raise ValueError(
                f"{name} uses index {index} on an axis of length {length}, which JAX would clamp "
                f"or skip in silence. {advice} If it is meant, apply jnp.clip to the index."
            )
        case Rounding(dtype):
            raise ValueError(
                f"{name} rounds numbers that depend on θ to {dtype}, which hides the O(h²) effect "
                "that jaxtd measures. Make it compute in float64 throughout "
                "(jax.nn.dot_product_attention, for one, does not). " + IN_FLAX
            )


def smoothness_of(traced: Traced, inputs: Sequence[int | Array], given: int | None) -> int:
    """The user's `given` smoothness, or else `count_derivatives(traced, inputs)`."""
    if given is None:
        return count_derivatives(traced, inputs)
    if isinstance(given, bool) or count("smoothness", given, least=0) > SMOOTH:
        raise ValueError(f"smoothness must be 0, 1, 2 or 3, where 3 means 3 or more, not {given}.")
    return int(given)
