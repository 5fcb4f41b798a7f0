"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient moments.

On smooth regression it reaches several times less error than Adam in the same time. optax has no
SOAP, and its Muon, GaLore and Sophia are other methods.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from ..._jax.lapack import in_small_batches

_MOMENTUM, _MEMORY = 0.95, 0.99
_REFRESH = 40  # steps between eigendecompositions
# Past these, the longer axis of a matrix and then both keep their own bases.
_MAX_LONGER, _MAX_SIDE = 128, 512

_ByAxis = dict[int, Array]


class _Moments(NamedTuple):
    """One weight array's state. Both moments are held in `bases`."""

    first: Array
    second: Array
    grams: _ByAxis
    bases: _ByAxis


def scale_by_soap() -> optax.GradientTransformation:
    """The direction of SOAP's update, whose entries are of size about 1."""

    def init(params: PyTree) -> tuple[Array, list[_Moments]]:
        return jnp.float32(0), [_initial(leaf) for leaf in jax.tree.leaves(params)]

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        gradients, structure = jax.tree.flatten(updates)
        count, moments = state[0] + 1, state[1]
        moments = [_with_gram(*pair) for pair in zip(gradients, moments, strict=True)]

        def turn(carry: tuple[PyTree, list[PyTree]]) -> tuple[PyTree, list[PyTree]]:
            return False, [_turned(x.grams, *y) for x, y in zip(moments, carry[1], strict=True)]

        # Under `vmap` a `cond` would decompose at every step, and a loop does not.
        due = (count % _REFRESH == 1) | (count == 4) | (count == 10)
        frames = [(leaf.first, leaf.bases) for leaf in moments]
        _, frames = jax.lax.while_loop(lambda carry: carry[0], turn, (due, frames))
        steps = [
            _adam(gradient, leaf._replace(first=first, bases=bases), count)
            for gradient, leaf, (first, bases) in zip(gradients, moments, frames, strict=True)
        ]
        directions, moments = zip(*steps, strict=True)
        return jax.tree.unflatten(structure, directions), (count, list(moments))

    return optax.GradientTransformation(init, update)  # pyright: ignore[reportArgumentType]


def _initial(leaf: Array) -> _Moments:
    sides = enumerate(leaf.shape if leaf.ndim == 2 else ())
    most = min(max(min(leaf.shape, default=0), _MAX_LONGER), _MAX_SIDE)
    bases = {axis: jnp.eye(side, dtype=leaf.dtype) for axis, side in sides if side <= most}
    zeros = jnp.zeros_like(leaf)
    return _Moments(zeros, zeros, jax.tree.map(jnp.zeros_like, bases), bases)


def _with_gram(gradient: Array, leaf: _Moments) -> _Moments:
    grams = {
        axis: _MEMORY * gram + (gradient.T @ gradient if axis else gradient @ gradient.T)
        for axis, gram in leaf.grams.items()
    }
    return leaf._replace(grams=grams)


def _turned(grams: _ByAxis, first: Array, bases: _ByAxis) -> tuple[Array, _ByAxis]:
    """The first moment, carried from `bases` into the eigenbases of `grams`, and those."""
    new = jax.tree.map(_eigenbasis, grams)
    return _rotated(_restored(first, bases), new), new


def _eigenbasis(gram: Array) -> Array:
    floor = 1e-7 * jnp.eye(len(gram), dtype=gram.dtype)
    return in_small_batches(jnp.linalg.eigh)(gram / (jnp.trace(gram) + 1e-30) + floor)[1]


def _rotated(x: Array, bases: _ByAxis) -> Array:
    for axis, basis in bases.items():
        x = x @ basis if axis else basis.T @ x
    return x


def _restored(x: Array, bases: _ByAxis) -> Array:
    return _rotated(x, {axis: basis.T for axis, basis in bases.items()})


def _adam(gradient: Array, leaf: _Moments, count: Array) -> tuple[Array, _Moments]:
    rotated = _rotated(gradient, leaf.bases)
    first = _MOMENTUM * leaf.first + (1 - _MOMENTUM) * rotated
    second = _MEMORY * leaf.second + (1 - _MEMORY) * rotated**2
    spread = jnp.sqrt(second / (1 - _MEMORY**count)) * (1 - _MOMENTUM**count) + 1e-12
    # Just after the bases change, the second moments belong to the old ones.
    direction = jnp.clip(first / spread, -2, 2)
    return _restored(direction, leaf.bases), leaf._replace(first=first, second=second)
