"""A transformation applied to any array of θ, with the parameters on its last axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._jax.frozen import frozen
from .._jax.lapack import map_points
from .._jax.wrapped import Wrapped
from .bracket import Field


@jax.jit
@jax.default_matmul_precision("highest")
def shifts_at(transform: Wrapped, theta: Float[ArrayLike, "*batch m"]) -> Float[Array, "*batch m"]:
    """T(θ)."""
    return map_points(transform.unwrap(), jnp.asarray(theta))


def transformed(transform: Field, theta: Float[ArrayLike, "*batch m"]) -> Float[Array, "*batch m"]:
    """θ + T(θ)."""
    return _images(Wrapped(frozen(transform, np.shape(theta)[-1:])), theta)


@jax.jit
def _images(transform: Wrapped, theta: Float[ArrayLike, "*batch m"]) -> Float[Array, "*batch m"]:
    return shifts_at(transform, theta) + theta
