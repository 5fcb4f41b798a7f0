"""Value function approximation: what a learning rule needs to know of any V(θ)."""

import abc
import functools
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._jax.lapack import map_points
from .._jax.wrapped import Jittable
from ..base.checks import real_array
from ..base.eager import compiled_if_eager

_Value = TypeVar("_Value", bound="Value")
_Array = TypeVar("_Array", Array, np.ndarray)


def of_any_theta(method: Callable[[_Value, Array], Array]) -> Callable[..., Array]:
    """A `Value`'s method of one θ, as one compiled call that takes any array of them."""

    @functools.wraps(method)
    def checked(self: _Value, theta: Array) -> Array:
        return map_points(functools.partial(method, self), fitting("theta", theta, self.size))

    return compiled_if_eager(checked)


class Value(Jittable):
    """A map V from a flat θ to the values of all states.

    It takes one θ, or any array of them with the parameters on its last axis.

    Attributes:
        size: m, the length of θ.
        state_count: n, the number of states.
        actions: None for state values. For action values it is their number A, and V(θ) has
            shape [n, A] in place of [n].
        smoothness: how many continuous derivatives V has, counted up to 3. It is 0 with ReLU.
    """

    size: eqx.AbstractVar[int]
    state_count: eqx.AbstractVar[int]
    smoothness: eqx.AbstractVar[int]
    actions: int | None = eqx.field(default=None, static=True, kw_only=True)

    @abc.abstractmethod
    def __call__(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n"]:
        """V(θ)."""

    @of_any_theta
    def jacobian(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n m"]:
        """∇V(θ)."""
        return jax.jacfwd(self)(theta)

    def checked(self, name: str, theta: object) -> Float[Array, "*batch m"]:
        """`theta` as a float64 array whose last axis fits this function."""
        return fitting(name, real_array(name, theta), self.size)


def require_one_theta(theta: ArrayLike, size: int) -> None:
    """Fail unless `theta` is one vector of `size` parameters."""
    if np.shape(theta) != (size,):
        raise ValueError(f"theta has shape {np.shape(theta)}, but must be ({size},).")


def fitting(name: str, array: _Array, size: int, owner: str = "the value function") -> _Array:
    """`array`, refused unless its last axis fits the `size` parameters of `owner`."""
    if array.shape[-1:] != (size,):
        raise ValueError(
            f"{name} has shape {array.shape}, but {owner} has {size} parameters: its last axis "
            f"must have length {size}."
        )
    return array
