"""The formulas of TD at one θ."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from .._jax.jaxprs import without_stops
from ..processes.operator import Operator
from ..values.value import Value
from . import bracket
from .bracket import Field
from .flow import Flow


class Fields(NamedTuple):
    """A `TD` without its chain, whose labels and number of moves would each compile anew."""

    value: Value
    symmetric: Operator
    rotation: Operator
    h: Any
    true_values: Any

    def td_flow(self) -> Flow:
        return Flow(self.value, self.symmetric + self.rotation.scaled(self.h), self.true_values)

    def gradient_flow(self) -> Flow:
        return Flow(self.value, self.symmetric, self.true_values)

    def field(self, theta: Array) -> Array:
        return self.td_flow()(theta)

    def gradient(self, theta: Array) -> Array:
        return -self.gradient_flow()(theta)

    def skew(self, theta: Array) -> Array:
        return Flow(self.value, self.rotation.scaled(self.h), self.true_values)(theta)

    def energy(self, theta: Array) -> Array:
        error = self.value(theta) - self.true_values
        return jnp.dot(error, self.symmetric @ error) / 2

    def residual(self, transform: Field, theta: Array) -> Array:
        # A `stop_gradient` that would falsify D𝒮 makes the smoothness 0.
        gradient = self.gradient if self.value.smoothness else without_stops(self.gradient, theta)
        return bracket.bracket(gradient, transform, theta) - self.skew(theta)

    def remainder(self, transform: Field, theta: Array) -> Array:
        return bracket.remainder(self.gradient, self.skew, transform, theta) / self.h**2

    def leading_remainder(self, transform: Field, theta: Array) -> Array:
        return bracket.leading_remainder(self.gradient, self.skew, transform, theta) / self.h**2
