"""Solving θ + T(θ) = z for θ."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.lapack import map_rows
from .conjugate_residuals import Map, pull_back

_LENGTHS, _STEPS = 8, 100


def invert(transform: Map, z: Float[Array, " m"]) -> tuple[Float[Array, " m"], Float[Array, ""]]:
    """The θ that Newton's method reaches from z, and its miss ‖θ + T(θ) − z‖.

    Each step takes the best of several lengths, and the search ends when none lessens the miss.
    The caller judges whether the miss is small enough.
    """
    lengths = 0.5 ** np.arange(_LENGTHS)

    def miss(theta: Array) -> Array:
        return theta + transform(theta) - z

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, missed, _, count = state
        trials = theta - lengths[:, None] * pull_back(transform, theta, missed)
        misses = map_rows(miss, trials)
        sizes = jnp.linalg.norm(misses, axis=1)
        best = jnp.nanargmin(sizes)
        better = sizes[best] < jnp.linalg.norm(missed)
        theta = jnp.where(better, trials[best], theta)
        missed = jnp.where(better, misses[best], missed)
        return theta, missed, better & (sizes[best] > rounding), count + 1

    first = miss(z)
    rounding = 1e-15 * (jnp.linalg.norm(z) + jnp.linalg.norm(first))
    start: Any = z, first, True, 0
    theta, missed, _, _ = jax.lax.while_loop(
        lambda state: state[2] & (state[3] < _STEPS), improve, start
    )
    return theta, jnp.linalg.norm(missed)
