"""Lemma 2.2, for any flow ẋ = −gradient(x) + skew(x) and any transformation T.

With z = x + T(x), ż = −gradient(z) + remainder. Nothing here divides by h or forms a matrix.
"""

from collections.abc import Callable

import jax
from jaxtyping import Array, Float

from ..base.eager import compiled_if_eager

Field = Callable[[Float[Array, " m"]], Float[Array, " m"]]


@compiled_if_eager
def bracket(gradient: Field, transform: Field, x: Float[Array, " m"]) -> Float[Array, " m"]:
    """L(T) = [𝒮, T] = DT·𝒮 − D𝒮·T, from two Jacobian-vector products."""
    shift, along_gradient = jax.jvp(transform, (x,), (gradient(x),))
    return along_gradient - jax.jvp(gradient, (x,), (shift,))[1]


@compiled_if_eager
def remainder(
    gradient: Field, skew: Field, transform: Field, x: Float[Array, " m"]
) -> Float[Array, " m"]:
    """h²R^h = (I + DT)(−𝒮 + 𝒜)(x) + 𝒮(x + T(x)): exact for any T, its defect included."""
    velocity = skew(x) - gradient(x)
    shift, along_flow = jax.jvp(transform, (x,), (velocity,))
    return velocity + along_flow + gradient(x + shift)


@compiled_if_eager
def leading_remainder(
    gradient: Field, skew: Field, transform: Field, x: Float[Array, " m"]
) -> Float[Array, " m"]:
    """h²R^h by equation (12): DT·𝒜 + D²𝒮(x)[T, T] − ½D²𝒮(z)[T, T], for T with L(T) = 𝒜."""
    shift, along_skew = jax.jvp(transform, (x,), (skew(x),))
    # Differentiating twice along the line from x (ε = 0) to z (ε = 1) avoids the m³ tensor.
    curvature = jax.jacfwd(jax.jacfwd(lambda epsilon: gradient(x + epsilon * shift)))
    return along_skew + curvature(0.0) - curvature(1.0) / 2
