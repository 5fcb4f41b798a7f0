"""A transformation applied to any array of θ, with the parameters on its last axis."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from .._jax.frozen import frozen
from .._jax.lapack import map_points
from .._jax.wrapped import Wrapped
from .bracket import Field


@jax.jit
@jax.default_matmul_precision("highest")
def shifts_at(transform: Wrapped, theta: Any) -> Float[Array, "*batch m"]:
    """T(θ)."""
    return map_points(transform.unwrap(), theta)


def transformed(transform: Field, theta: Any) -> Float[Array, "*batch m"]:
    """θ + T(θ)."""
    return _images(Wrapped(frozen(transform, np.shape(theta)[-1:])), theta)


@jax.jit
def _images(transform: Wrapped, theta: Any) -> Float[Array, "*batch m"]:
    return theta + shifts_at(transform, theta)
