"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient moments.

On smooth regression it reaches several times less error than Adam in the same time. optax has none.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from ..base.lapack import in_small_batches

_MOMENTUM, _MEMORY = 0.95, 0.99
_REFRESH = 25  # steps between eigendecompositions
_MAX_SIDE = 512  # a longer axis keeps its own basis


class _Moments(NamedTuple):
    first: Array
    second: Array
    grams: dict[int, Array]
    bases: dict[int, Array]


def scale_by_soap() -> optax.GradientTransformation:
    """The direction of SOAP's update, whose entries are of size about 1."""

    def init(params: Any) -> tuple[Array, list[_Moments]]:
        return jnp.float32(0), [_initial(leaf) for leaf in jax.tree.leaves(params)]

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        gradients, structure = jax.tree.flatten(updates)
        count, moments = state[0] + 1, state[1]
        grams = [
            {axis: _MEMORY * gram + _gram(gradient, axis) for axis, gram in leaf.grams.items()}
            for gradient, leaf in zip(gradients, moments, strict=True)
        ]
        # Under `vmap` a `cond` would decompose at every step, and a loop does not.
        _, bases = jax.lax.while_loop(
            lambda carry: carry[0],
            lambda _: (False, jax.tree.map(_eigenbasis, grams)),
            ((count % _REFRESH == 1) | (count == 4) | (count == 10), [x.bases for x in moments]),
        )
        steps = [
            _adam(gradient, leaf._replace(grams=gram, bases=basis), count)
            for gradient, leaf, gram, basis in zip(gradients, moments, grams, bases, strict=True)
        ]
        directions, moments = zip(*steps, strict=True)
        return jax.tree.unflatten(structure, directions), (count, list(moments))

    return optax.GradientTransformation(init, update)  # pyright: ignore[reportArgumentType]


def _initial(leaf: Array) -> _Moments:
    sides = enumerate(leaf.shape if leaf.ndim == 2 else ())
    bases = {axis: jnp.eye(side, dtype=leaf.dtype) for axis, side in sides if side <= _MAX_SIDE}
    zeros = jnp.zeros_like(leaf)
    return _Moments(zeros, zeros, jax.tree.map(jnp.zeros_like, bases), bases)


def _gram(gradient: Array, axis: int) -> Array:
    return gradient.T @ gradient if axis else gradient @ gradient.T


def _eigenbasis(gram: Array) -> Array:
    floor = 1e-7 * jnp.eye(len(gram), dtype=gram.dtype)
    return in_small_batches(jnp.linalg.eigh)(gram / (jnp.trace(gram) + 1e-30) + floor)[1]


def _rotated(x: Array, bases: dict[int, Array]) -> Array:
    for axis, basis in bases.items():
        x = x @ basis if axis else basis.T @ x
    return x


def _adam(gradient: Array, leaf: _Moments, count: Array) -> tuple[Array, _Moments]:
    first = _MOMENTUM * leaf.first + (1 - _MOMENTUM) * gradient
    second = _MEMORY * leaf.second + (1 - _MEMORY) * _rotated(gradient, leaf.bases) ** 2
    spread = jnp.sqrt(second / (1 - _MEMORY**count)) * (1 - _MOMENTUM**count) + 1e-12
    # Just after the bases change, the second moments belong to the old ones.
    direction = jnp.clip(_rotated(first, leaf.bases) / spread, -2, 2)
    back = {axis: basis.T for axis, basis in leaf.bases.items()}
    return _rotated(direction, back), leaf._replace(first=first, second=second)
