"""The forms of T that are linear in their coefficients."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Zero(eqx.Module):
    """T = 0, for a flow that is a gradient flow already."""

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " m"]:
        return jnp.zeros_like(theta)


class Affine(eqx.Module):
    """x -> matrix·x + offset: the T of linear values, and each layer of a network."""

    matrix: Float[Array, "outputs inputs"]
    offset: Float[Array, " outputs"]

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return x @ self.matrix.T + self.offset


class Chebyshev(eqx.Module):
    """A polynomial, as coefficients of products of Chebyshev polynomials on a box."""

    centre: Float[Array, " m"]
    radius: Float[Array, " m"]
    coefficients: Float[Array, "*degrees m"]

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " m"]:
        x = (theta - self.centre) / self.radius

        def recur(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            return (pair[1], 2 * x * pair[1] - pair[0]), pair[0]

        _, basis = jax.lax.scan(recur, (jnp.ones_like(x), x), length=len(self.coefficients))
        total = self.coefficients
        for along_axis in basis.T:
            total = jnp.tensordot(along_axis, total, 1)
        return total
