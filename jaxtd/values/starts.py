"""Drawing starts for a batch of solves."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._jax.frozen import fingerprint
from ..base import checks
from ..base.randomness import key_words
from .network import Network


def nearby_starts(
    theta: Any, count: int, *, key: PRNGKeyArray, scale: float = 0.1
) -> Float[Array, "start m"]:
    """θ plus Gaussian noise, whose standard deviation is `scale` times that of θ's entries."""
    centre = checks.real_array("theta", theta)
    if centre.ndim != 1 or not centre.size:
        raise ValueError(f"theta has shape {centre.shape}: it must be one flat vector.")
    if not checks.is_traced(centre) and not np.ptp(np.asarray(centre)):
        raise ValueError(
            "theta's entries are all equal, so noise in proportion to their spread is zero. "
            "Draw the starts with jax.random.normal at the scale you want."
        )
    key_words(key)
    return _nearby(
        checks.count("count", count), centre, checks.positive_number("scale", scale), key
    )


def fresh_starts(
    value: Network, make_model: Callable[[PRNGKeyArray], Any], count: int, *, key: PRNGKeyArray
) -> Float[Array, "start m"]:
    """The θ of `count` independent initialisations `make_model(key)`."""
    if not isinstance(value, Network):
        raise TypeError(f"value must be a Network, not {type(value).__name__}, which has no model.")
    key_words(key)
    count = checks.count("count", count)
    return _fresh(count, value, make_model, key, fingerprint(make_model, key))


@functools.partial(jax.jit, static_argnums=0)
def _nearby(count: int, centre: Array, scale: float, key: PRNGKeyArray) -> Array:
    return centre + scale * jnp.std(centre) * jax.random.normal(key, (count, centre.size))


@eqx.filter_jit
def _fresh(
    count: int, value: Network, make_model: Callable[..., Any], key: PRNGKeyArray, _: bytes
) -> Array:
    return jax.vmap(lambda key: value.flatten(make_model(key)))(jax.random.split(key, count))
