"""Nonlinear function approximation by a formula that gives all states' values at once."""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.frozen import frozen
from .._jax.jaxprs import trace
from .._jax.wrapped import Wrapped
from ..base.checks import count, output_shapes, require_float64
from .inspection import refuse_faults, smoothness_of
from .value import Value, of_any_theta


class Formula(Value):
    """V(θ) = function(θ), for a JAX function from `size` parameters to all states' values.

    A function that returns a matrix gives action values, with a row for each state.
    `smoothness`, from 0 to 3, replaces jaxtd's own count of its continuous derivatives.

    Example:
        >>> value = Formula(lambda theta: theta.sum() ** 2 + theta, 2)
    """

    function: Wrapped
    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    smoothness: int = eqx.field(static=True)

    def __init__(
        self, function: Callable[[Array], Array], size: int, *, smoothness: int | None = None
    ) -> None:
        require_float64()
        self.size = count("size", size)
        origin = np.zeros(self.size)

        def values(theta: Array) -> Array:
            return jnp.asarray(function(theta))

        complaint = f"function must be a JAX function of a vector of size = {self.size}"
        output = output_shapes(values, origin, complaint)
        if output.ndim not in (1, 2) or not output.size or output.dtype != np.float64:
            raise ValueError(
                f"function returns {output.dtype} of shape {output.shape}: it must return a "
                "float64 vector with one value for each state, or a [states, actions] matrix."
            )
        function = frozen(function, origin.shape)
        self.function, self.state_count = Wrapped(function), output.shape[0]
        self.actions = output.shape[1] if output.ndim == 2 else None
        traced, _ = trace(values, origin)
        refuse_faults("function", traced, f"Check its indices against size = {self.size}.")
        self.smoothness = smoothness_of(traced, [0], smoothness)

    @classmethod
    def of_shape(
        cls,
        name: str,
        function: Callable[[Array], Array],
        size: int,
        shape: tuple[int, ...],
        smoothness: int | None,
    ) -> Self:
        """The entries of another argument, `name`, whose result must have that shape."""
        require_float64()
        complaint = f"{name} must be a JAX function of a vector of length {size}"
        output = output_shapes(lambda x: jnp.asarray(function(x)), np.zeros(size), complaint)
        if output.shape != shape or output.dtype != np.float64:
            wanted = f"float64 of shape {shape}" if shape else "one float64 number"
            raise ValueError(
                f"{name} returns {output.dtype} of shape {output.shape}, not {wanted}."
            )
        return cls(_Raveled(function), size, smoothness=smoothness)

    @of_any_theta
    def __call__(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n"]:
        return jnp.asarray(self.function.unwrap()(theta))


class _Raveled(eqx.Module):
    """A function's result as a vector. Any arrays that the function holds stay leaves."""

    function: Callable[[Array], Array]

    def __call__(self, theta: Array) -> Array:
        return jnp.ravel(jnp.asarray(self.function(theta)))
