"""The built-in forms of T."""

import equinox as eqx
from jaxtyping import Array, Float


class Affine(eqx.Module):
    """T(θ) = K₁θ + K₂."""

    matrix: Float[Array, "m m"]
    offset: Float[Array, " m"]

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " m"]:
        return self.matrix @ theta + self.offset
