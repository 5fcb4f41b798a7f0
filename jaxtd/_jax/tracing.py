"""Telling JAX's tracers from arrays that have values."""

import jax
import jax.core


def is_traced(tree: object) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or a derivative, so has no value yet."""
    # A tracer is an instance of `jax.Array` too, and only `jax.core` has its own class.
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
