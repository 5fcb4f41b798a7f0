"""From a JAX key to NumPy's random numbers, which need no compiling for each shape."""

from typing import cast

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .checks import is_traced


def key_words(key: object) -> jax.Array:
    """The integers inside `key`, refused unless it is one JAX key."""
    try:
        with jax.ensure_compile_time_eval():
            words = jax.random.key_data(cast(PRNGKeyArray, key))
    except TypeError:
        words = None
    if words is None or words.ndim != 1:
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0), not {key!r}.")
    return words


def generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator seeded by `key`."""
    if is_traced(key):
        raise TypeError(
            "key is being traced by jit, vmap or grad, but these numbers are drawn in NumPy. Make "
            "this call outside the traced function and pass its result in."
        )
    return np.random.default_rng(np.asarray(key_words(key)))


def generator_or_fixed(key: PRNGKeyArray | None) -> np.random.Generator:
    """A NumPy generator seeded by `key`, or by a fixed seed if that is None."""
    return np.random.default_rng(0) if key is None else generator(key)
