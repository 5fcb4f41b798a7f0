"""A custom transpose rule, for a linear map with a loop that JAX could not transpose.

`jax.custom_derivatives.linear_call` is the same idea, but works neither under `vmap`, which
`jacfwd` and `jacrev` need, nor under a second derivative. So this is a primitive of its own, whose
rules can be registered only through `jax.extend` and `jax.interpreters`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, PyTree

Map = Callable[[bool, Sequence[Array], Sequence[Array]], Sequence[Array]]


class _Pair(NamedTuple):
    forward: Map
    backward: Map
    fixed: int
    outputs: tuple[jax.core.ShapedArray, ...]


def paired(
    forward: Map,
    backward: Map,
    fixed: Sequence[Array],
    vectors: Sequence[Array],
    like: Sequence[Array | jax.ShapeDtypeStruct | jax.core.ShapedArray],
) -> Sequence[Array]:
    """`forward(again, fixed, vectors)`, shaped as `like`, whose transpose is `backward`.

    Only the one that is needed is ever traced. `again` says that it is being differentiated.
    Neither may close over a traced array.
    """
    outputs = tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in like)
    return _paired.bind(*fixed, *vectors, pair=_Pair(forward, backward, len(fixed), outputs))


def _apply(*arrays: Array, pair: _Pair, again: bool = False) -> list[Array]:
    return list(pair.forward(again, arrays[: pair.fixed], arrays[pair.fixed :]))


def _transpose(
    cotangents: Sequence[Array | ad.Zero], *arrays: PyTree, pair: _Pair
) -> list[Array | None]:
    fixed, vectors = arrays[: pair.fixed], arrays[pair.fixed :]
    like = [x.aval if ad.is_undefined_primal(x) else x for x in vectors]
    given = [ad.instantiate_zeros(x) for x in cotangents]
    found = zip(vectors, paired(pair.backward, pair.forward, fixed, given, like), strict=True)
    return [None] * pair.fixed + [y if ad.is_undefined_primal(x) else None for x, y in found]


def _batch(
    arrays: Sequence[Array], axes: Sequence[int | None], *, pair: _Pair
) -> tuple[Sequence[Array], list[int]]:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    vectors = [
        jnp.broadcast_to(x, (size, *jnp.shape(x))) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(arrays[pair.fixed :], axes[pair.fixed :], strict=True)
    ]
    forward, backward = (jax.vmap(each, (None, tuple(axes[: pair.fixed]), 0)) for each in pair[:2])
    like = [jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in pair.outputs]
    return paired(forward, backward, arrays[: pair.fixed], vectors, like), [0] * len(like)


def _jvp(
    arrays: Sequence[Array], tangents: Sequence[Array | ad.Zero], *, pair: _Pair
) -> tuple[list[Array], ...]:
    moving = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}

    def of_moving(some: dict[int, Array]) -> list[Array]:
        return _apply(*(some.get(i, x) for i, x in enumerate(arrays)), pair=pair, again=True)

    return jax.jvp(of_moving, ({i: arrays[i] for i in moving},), (moving,))


_paired = Primitive("paired")
_paired.multiple_results = True
_paired.def_impl(_apply)
_paired.def_abstract_eval(lambda *_, pair: pair.outputs)
mlir.register_lowering(_paired, mlir.lower_fun(_apply))
ad.primitive_jvps[_paired] = _jvp
ad.primitive_transposes[_paired] = _transpose
batching.primitive_batchers[_paired] = _batch
