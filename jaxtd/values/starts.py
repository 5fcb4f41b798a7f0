"""Drawing starts for a batch of solves."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..base import checks
from .network import Network


def nearby_starts(
    theta: Any, count: int, *, key: PRNGKeyArray, scale: float = 0.1
) -> Float[Array, "start m"]:
    """θ plus Gaussian noise, whose standard deviation is `scale` times that of θ's entries."""
    centre = checks.real_array("theta", theta)
    if centre.ndim != 1:
        raise ValueError(f"theta has shape {centre.shape}: it must be one flat vector.")
    spread = checks.positive_number("scale", scale) * jnp.std(centre)
    if not checks.is_traced(spread) and spread == 0:
        raise ValueError(
            "theta's entries are all equal, so noise in proportion to their spread is zero. "
            "Draw the starts with jax.random.normal at the scale you want."
        )
    return centre + spread * jax.random.normal(key, (checks.count("count", count), centre.size))


def fresh_starts(
    value: Network, make_model: Callable[[PRNGKeyArray], Any], count: int, *, key: PRNGKeyArray
) -> Float[Array, "start m"]:
    """The θ of `count` independent initialisations `make_model(key)`."""
    keys = jax.random.split(key, checks.count("count", count))
    return eqx.filter_jit(jax.vmap(lambda key: value.flatten(make_model(key))))(keys)
