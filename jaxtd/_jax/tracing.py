"""Telling JAX's tracers from arrays that have values."""

import jax
import jax.core
from jaxtyping import PyTree


def is_traced(tree: object) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or a derivative, so has no value yet."""
    # A tracer is an instance of `jax.Array` too, and only `jax.core` has its own class.
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_device(tree: PyTree) -> PyTree:
    """`tree` with JAX arrays for leaves. Compiles nothing, and keeps them concrete under `jit`."""
    with jax.ensure_compile_time_eval():
        return jax.tree.map(lambda leaf: leaf if is_traced(leaf) else jax.device_put(leaf), tree)


def is_tracing(inputs: object) -> bool:
    """Whether work on `inputs` would be traced. Under `jit` even that on constants is."""
    return is_traced((inputs, jax.numpy.negative(0.0)))
