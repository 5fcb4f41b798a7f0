"""Batching JAX's matrix factorisations without deadlock.

On a CPU, jaxlib splits a batch of over 200,000 operations among its worker threads, and blocks the
worker that made the call until they finish. When every worker makes such a call, none ever does.
JAX has no option against this, and only a function's jaxpr tells whether it makes such a call.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, PyTree

from .jaxprs import Traced, uses

_OPERATIONS = 50_000
_LAPACK = (
    "cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd "
    "triangular_solve tridiagonal tridiagonal_solve"
)


def calls_lapack(traced: Traced) -> bool:
    """Whether `vmap` of a function would batch LAPACK calls outside `in_small_batches`."""
    return jax.default_backend() == "cpu" and uses(traced, _LAPACK.split(), "custom_vmap_call")


def map_rows(
    function: Callable[[PyTree], PyTree], rows: PyTree, width: int | None = None
) -> PyTree:
    """`function` of each row: `width` at once (by default all), or singly if it calls LAPACK."""
    count = len(jax.tree.leaves(rows)[0])
    if width == 1:
        return jax.lax.map(function, rows)
    # So that looking inside it costs no second trace. `jit` can't hash a module of arrays itself.
    each = jax.jit(lambda row: function(row), inline=True)
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows)
    if jax.default_backend() == "cpu" and calls_lapack(jax.make_jaxpr(each)(row)):
        return jax.lax.map(each, rows)
    if width is None or width >= count:
        return jax.vmap(each)(rows)
    # A last, shorter group would be compiled apart, so it is filled with repeats.
    index = np.minimum(np.arange(count + -count % width), count - 1)
    results = jax.lax.map(each, jax.tree.map(lambda x: x[index], rows), batch_size=width)
    return jax.tree.map(lambda x: x[:count], results)


def map_points(
    function: Callable[[Array], Array], points: Float[Array, "*batch m"], width: int = 512
) -> Array:
    """`function` of each point, `width` at a time."""
    if points.ndim == 1:
        return function(points)
    results = map_rows(function, points.reshape(-1, points.shape[-1]), width)
    return results.reshape(*points.shape[:-1], *results.shape[1:])


def in_small_batches(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function` of a square matrix and other arrays, which `vmap` runs a few at a time."""
    if jax.default_backend() != "cpu":
        return function

    @custom_vmap
    def over_rows(*arrays: Array) -> PyTree:
        count, most = len(arrays[0]), max(1, _OPERATIONS // arrays[0].shape[-1] ** 3)
        if count <= most:
            return jax.vmap(function)(*arrays)
        return jax.lax.map(lambda row: function(*row), arrays, batch_size=most)

    @over_rows.def_vmap
    def merged(size: int, batched: list[bool], *arrays: Array) -> tuple[PyTree, PyTree]:
        pairs = zip(arrays, batched, strict=True)
        whole = [x if given else jnp.broadcast_to(x, (size, *x.shape)) for x, given in pairs]
        results = over_rows(*(x.reshape(-1, *x.shape[2:]) for x in whole))
        results = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *arrays: jax.tree.map(lambda x: x[0], over_rows(*(x[None] for x in arrays)))
