"""A value function on one transition, in the forms for which XLA writes the fastest CPU code."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from ..base.checks import is_traced
from ..values.linear import Linear, Tabular
from ..values.network import Network
from ..values.value import Value
from .draws import entry
from .sources import Transition

_ROW = 4  # XLA uses vector instructions for rows of this length, and scalars for short flat ones.
_BLOCK = 16  # More than `_FEW` features are summed in blocks of this many.
_FEW = 24
WRITTEN_OUT = 256  # A written-out sum of more features compiles too slowly.


class Pointwise(NamedTuple):
    """θ in the form that is fastest to update, and (θ, transition) -> (δ, ∇V(s)) in that form."""

    parameters: PyTree
    error_and_gradient: Callable[[PyTree, Transition], tuple[Float[Array, ""], PyTree]]


class OneHot(NamedTuple):
    """∇V(s) of a table, as the function that adds a multiple of it to a vector."""

    add: Callable[[Array, Array | float], Array]


def pointwise(value: Value, theta: Float[Array, " m"], in_kernel: bool) -> Pointwise:
    """Only a `Formula` has to compute every state's value to give one."""
    if isinstance(value, Linear):
        return _linear(_folded(value.features), _folded(theta))
    if isinstance(value, Tabular):
        return _tabular(theta, in_kernel)
    if not isinstance(value, Network):
        return _differentiated(lambda theta, state: entry(value(theta), state), theta)
    # A network's arrays stay apart, since splitting and joining θ would cost more than the step.
    shaped = value._split(theta)

    def value_at(parameters: PyTree, state: Array) -> Array:
        arrays = jax.tree.map(lambda array, like: array.reshape(like.shape), parameters, shaped)
        return value._entry(arrays, state)

    return _differentiated(value_at, jax.tree.map(_paired, shaped))


def padded(value: Value) -> Value:
    """`value` with the features of zeros that `pointwise` would otherwise add in every call."""
    if not isinstance(value, Linear) or is_traced(value) or not _padding(value.size):
        return value
    return Linear(np.pad(np.asarray(value.features), [(0, 0), (0, _padding(value.size))]))


def flat(parameters: PyTree, size: int) -> Float[Array, " m"]:
    """The θ of length `size` that `parameters` stand for."""
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(parameters)])[:size]


def added(tree: PyTree, factor: Array | float, direction: PyTree) -> PyTree:
    """tree + factor · direction."""
    if isinstance(direction, OneHot):
        return direction.add(tree, factor)
    return jax.tree.map(lambda x, y: x + factor * y, tree, direction)


def scaled(factor: Array, tree: PyTree) -> PyTree:
    """factor · tree."""
    return jax.tree.map(lambda x: factor * x, tree)


def _linear(features: Array, theta: Array) -> Pointwise:
    def error_and_gradient(theta: Array, move: Transition) -> tuple[Array, Array]:
        here, there = entry(features, move.state), entry(features, move.target)
        error = move.reward + _total((move.discount * there - here) * theta)
        # Reading φ(s) again is faster than keeping it, and `minimum` stops XLA from sharing reads.
        return _settled(error, move), entry(features, jnp.minimum(move.state, len(features) - 1))

    return Pointwise(theta, error_and_gradient)


def _tabular(theta: Array, in_kernel: bool) -> Pointwise:
    def error_and_gradient(theta: Array, move: Transition) -> tuple[Array, OneHot]:
        def add(vector: Array, amount: Array | float) -> Array:
            if in_kernel:
                return _written(vector, move.state, entry(vector, move.state) + amount)
            return vector.at[move.state].add(amount)

        error = move.reward + move.discount * entry(theta, move.target) - entry(theta, move.state)
        return _settled(error, move), OneHot(add)

    return Pointwise(theta, error_and_gradient)


def _differentiated(value_at: Callable[[PyTree, Array], Array], parameters: PyTree) -> Pointwise:
    def error_and_gradient(parameters: PyTree, move: Transition) -> tuple[Array, PyTree]:
        value, gradient = jax.value_and_grad(value_at)(parameters, move.state)
        error = move.reward + move.discount * value_at(parameters, move.target) - value
        leaves = jax.tree.leaves(gradient)
        return _settled(error, move, *(leaves if len(leaves) > 1 else [])), gradient

    return Pointwise(parameters, error_and_gradient)


def _settled(error: Array, move: Transition, *before: Array) -> Array:
    """`error`, which XLA must now work out once, and after the arrays `before`.

    Otherwise it works δ out again for each use, and so has to copy θ before updating it. It never
    repeats a division, and can't tell that this one is by 1.
    """
    return error / (1 + 0 * sum((x.ravel()[0] for x in before if x.size), move.reward))


def _total(terms: Float[Array, "rows row"]) -> Float[Array, ""]:
    """The sum, written out. XLA's own is a scalar loop, or a call to a library, and slower."""
    if terms.size > _FEW:
        blocks = terms.reshape(-1, _BLOCK // _ROW, _ROW)
        terms = _pairwise(blocks) if terms.size <= WRITTEN_OUT else blocks.sum(axis=0)
    return _pairwise(_pairwise(terms))


def _pairwise(terms: Array) -> Array:
    """The sum over the first axis, as a tree, so that its additions can overlap."""
    parts = list(terms)
    while len(parts) > 1:
        parts = [*parts[2:], parts[0] + parts[1]]
    return parts[0]


@jax.custom_batching.custom_vmap
def _written(vector: Array, index: Array, number: Array) -> Array:
    """`vector.at[index].set(number)`. Several runs write in turn, since a kernel has no scatter."""
    return jax.lax.dynamic_update_index_in_dim(vector, number, index, 0)


@_written.def_vmap
def _written_in_turn(
    runs: int, _: list[bool], vectors: Array, indices: Array, numbers: Array
) -> tuple[Array, bool]:
    def write(run: Array, vectors: Array) -> Array:
        place = run.astype(indices.dtype), entry(indices, run)
        return jax.lax.dynamic_update_slice(vectors, entry(numbers, run)[None, None], place)

    return jax.lax.fori_loop(0, runs, write, vectors), True


def _padding(size: int) -> int:
    return -size % (_ROW if size <= _FEW else _BLOCK)


def _folded(array: Array) -> Array:
    """The last axis, padded with zeros and cut into rows."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, _padding(array.shape[-1]))]
    return jnp.pad(array, padding).reshape(*array.shape[:-1], -1, _ROW)


def _paired(array: Array) -> Array:
    """Rows of even length cut into pairs, which XLA updates with vector instructions."""
    if array.ndim < 2 or array.shape[-1] % 2:
        return array
    return array.reshape(*array.shape[:-1], -1, 2)
