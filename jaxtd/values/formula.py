"""A value function written as a formula."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.checks import count, output_shapes, require_float64
from ..base.frozen import fingerprint, frozen
from ..base.wrapped import Wrapped
from .faults import refuse_faults
from .smoothness import continuous_derivatives
from .value import Value, of_one_theta


class Formula(Value):
    """V(θ) = function(θ), for a JAX function from `size` parameters to all states' values.

    Example:
        >>> value = Formula(lambda theta: theta.sum() ** 2 + theta, 2)
    """

    function: Wrapped
    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    smoothness: int = eqx.field(static=True)
    _fingerprint: bytes = eqx.field(static=True, repr=False)

    def __init__(self, function: Callable[[Array], Array], size: int) -> None:
        require_float64()
        self.size = count("size", size)
        origin = np.zeros(self.size)

        def values(theta: Array) -> Array:
            return jnp.asarray(function(theta))

        complaint = f"function must be a JAX function of a vector of size = {self.size}"
        output = output_shapes(values, origin, complaint)
        if output.ndim != 1 or not output.size or output.dtype != np.float64:
            raise ValueError(
                f"function returns {output.dtype} of shape {output.shape}: it must return a "
                "float64 vector with one value for each state."
            )
        function = frozen(function, origin.shape)
        self.function, self.state_count = Wrapped(function), output.size
        self._fingerprint = fingerprint(function, origin)
        traced = jax.make_jaxpr(values)(origin)
        refuse_faults("function", traced, f"Check its indices against size = {self.size}.")
        self.smoothness = continuous_derivatives(function, traced, origin)

    @of_one_theta
    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " n"]:
        return jnp.asarray(self.function.unwrap()(theta))
