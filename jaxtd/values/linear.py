"""Value functions that are linear in θ."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from ..base.checks import count, real_array
from .value import Value, of_one_theta


class Tabular(Value):
    """V(θ) = θ: one parameter for each of `size` states."""

    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    smoothness: int = eqx.field(default=3, static=True)

    def __init__(self, size: int) -> None:
        self.size = self.state_count = count("size", size)

    @of_one_theta
    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " n"]:
        return theta


class Linear(Value):
    """V(θ) = Φθ, where row s of `features` (Φ) describes state s."""

    features: Float[Array, "n m"]
    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    smoothness: int = eqx.field(default=3, static=True)

    def __init__(self, features: Any) -> None:
        self.features = real_array("features", features)
        if self.features.ndim != 2 or self.features.size == 0:
            raise ValueError(
                f"features has shape {self.features.shape}: it must be a matrix with a row for "
                "each state and at least one column."
            )
        self.state_count, self.size = self.features.shape

    @of_one_theta
    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " n"]:
        return self.features @ theta

    def jacobian(self, theta: Float[Array, " m"]) -> Float[Array, "n m"]:
        return self.features
