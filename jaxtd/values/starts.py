"""Random initialisation: drawing the starts of a batch of runs."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._jax.frozen import frozen
from .._jax.wrapped import Wrapped
from ..base import checks
from ..base.randomness import key_words
from .network import Network


def nearby_starts(
    theta: ArrayLike | Sequence[float], count: int, *, key: PRNGKeyArray, scale: float = 0.1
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
    value: Network, make_model: Callable[[PRNGKeyArray], PyTree], count: int, *, key: PRNGKeyArray
) -> Float[Array, "start m"]:
    """The θ of `count` independent initialisations `make_model(key)`."""
    if not isinstance(value, Network):
        raise TypeError(f"value must be a Network, not {type(value).__name__}, which has no model.")
    key_words(key)
    count = checks.count("count", count)
    return _fresh(count, Wrapped(frozen(Partial(_flat_model, value, make_model), key)), key)


@functools.partial(jax.jit, static_argnums=0)
def _nearby(count: int, centre: Array, scale: float, key: PRNGKeyArray) -> Array:
    return centre + scale * jnp.std(centre) * jax.random.normal(key, (count, centre.size))


def _flat_model(
    value: Network, make_model: Callable[[PRNGKeyArray], PyTree], key: PRNGKeyArray
) -> Array:
    return value.flatten(make_model(key))


@functools.partial(jax.jit, static_argnums=0)
def _fresh(count: int, draw: Wrapped, key: PRNGKeyArray) -> Array:
    return jax.vmap(draw.unwrap())(jax.random.split(key, count))
