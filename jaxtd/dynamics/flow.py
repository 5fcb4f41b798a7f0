"""The one vector field behind TD, its two parts and the gradient flow."""

import jax
from jaxtyping import Array, Float

from .._jax.wrapped import Jittable
from ..processes.operator import Operator
from ..values.value import Value


class Flow(Jittable):
    """θ̇ = −∇V(θ)ᵀM(V(θ) − V*). M is A for TD, S for the gradient flow, and hΩ for 𝒜."""

    value: Value
    operator: Operator
    true_values: Float[Array, " n"]

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " m"]:
        values, pull_back = jax.vjp(self.value, theta)
        return pull_back(self.operator @ (self.true_values - values))[0]
