"""Telling JAX's tracers from arrays that have values."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar, cast

import equinox as eqx
import jax
import jax.core
from jaxtyping import ArrayLike, PyTree

_Module = TypeVar("_Module", bound=eqx.Module)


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


def known(number: ArrayLike) -> float:
    """One number's value, or NaN if it is traced, so that every comparison with it is false."""
    return math.nan if is_traced(number) else float(cast(float, number))


def unless_traced(summary: Callable[[_Module], str]) -> Callable[[_Module], str]:
    """A `__repr__` that reads a result's numbers, and shows their shapes if they are traced."""
    return functools.wraps(summary)(lambda x: eqx.tree_pformat(x) if is_traced(x) else summary(x))
