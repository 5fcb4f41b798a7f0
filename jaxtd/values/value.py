"""What TD needs to know of any value function."""

import abc
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float

from ..base.checks import real_array


class Value(eqx.Module):
    """A map V from a flat θ to the values of all states.

    Attributes:
        size: m, the length of θ.
        state_count: n, the length of V(θ).
        smoothness: how many continuous derivatives V has, counted up to 3. It is 0 with ReLU.
    """

    size: eqx.AbstractVar[int]
    state_count: eqx.AbstractVar[int]
    smoothness: eqx.AbstractVar[int]

    @abc.abstractmethod
    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " n"]:
        """V(θ)."""

    def jacobian(self, theta: Float[Array, " m"]) -> Float[Array, "n m"]:
        """∇V(θ)."""
        return jax.jacfwd(self)(theta)

    def checked(self, name: str, theta: Any) -> Float[Array, "*batch m"]:
        """`theta` as a float64 array whose last axis fits this function."""
        return fitting(name, real_array(name, theta), self.size)


def fitting(name: str, array: Any, size: int) -> Any:
    """`array`, refused unless its last axis fits a value function with `size` parameters."""
    if array.shape[-1:] != (size,):
        raise ValueError(
            f"{name} has shape {array.shape}, but the value function has {size} "
            f"parameters: its last axis must have length {size}."
        )
    return array
