"""Batching JAX's matrix factorisations without deadlock.

On a CPU, jaxlib splits a batch of over 200,000 operations among its worker threads, and blocks the
worker that made the call until they finish. When every worker makes such a call, none ever does.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array

_OPERATIONS = 50_000


def in_small_batches(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of a square matrix and other arrays, which `vmap` runs a few at a time."""
    if jax.default_backend() != "cpu":
        return function

    @custom_vmap
    def over_rows(*arrays: Array) -> Any:
        count, most = len(arrays[0]), max(1, _OPERATIONS // arrays[0].shape[-1] ** 3)
        if count <= most:
            return jax.vmap(function)(*arrays)
        return jax.lax.map(lambda row: function(*row), arrays, batch_size=most)

    @over_rows.def_vmap
    def merged(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        pairs = zip(arrays, batched, strict=True)
        whole = [x if given else jnp.broadcast_to(x, (size, *x.shape)) for x, given in pairs]
        results = over_rows(*(x.reshape(-1, *x.shape[2:]) for x in whole))
        results = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *arrays: jax.tree.map(lambda x: x[0], over_rows(*(x[None] for x in arrays)))
