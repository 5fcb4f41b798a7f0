"""A value function on one transition, which is all that a sampled update needs."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..values.linear import Linear, Tabular
from ..values.network import Network
from ..values.value import Value
from .draws import entry
from .sources import Transition

_WIDTH = 4  # XLA's CPU code uses vectors for rows of this length, and scalars for short flat ones.


class Pointwise(NamedTuple):
    """θ in the form that is fastest to update, and (θ, transition) -> (δ, ∇V(s)) in that form."""

    parameters: PyTree
    error: Callable[[PyTree, Transition], tuple[Float[Array, ""], PyTree]]


def pointwise(value: Value, theta: Float[Array, " m"]) -> Pointwise:
    """Only a `Formula` has to compute every state's value to give one."""
    if isinstance(value, Linear):
        return _linear(_folded(value.features), _folded(theta))
    if isinstance(value, Tabular):
        return _differentiated(entry, theta)
    if not isinstance(value, Network):
        return _differentiated(lambda theta, state: entry(value(theta), state), theta)
    # A network's arrays stay apart, since splitting and joining θ would cost more than the step.
    shaped = value._split(theta)

    def value_at(parameters: PyTree, state: Array) -> Array:
        arrays = jax.tree.map(lambda array, like: array.reshape(like.shape), parameters, shaped)
        return value._of_pieces(arrays, entry(value.features, state))

    return _differentiated(value_at, jax.tree.map(_paired, shaped))


def flat(parameters: PyTree, size: int) -> Float[Array, " m"]:
    """The θ of length `size` that `parameters` stand for."""
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(parameters)])[:size]


def _linear(features: Array, theta: Array) -> Pointwise:
    def error(theta: Array, move: Transition) -> tuple[Array, Array]:
        here, there = entry(features, move.state), entry(features, move.target)
        parts = jnp.sum((move.discount * there - here) * theta, axis=0)
        # Reading φ(s) again is faster than keeping it, and `abs` stops XLA from sharing the reads.
        return sum(parts, move.reward), entry(features, jnp.abs(move.state))

    return Pointwise(theta, error)


def _differentiated(value_at: Callable[[PyTree, Array], Array], parameters: PyTree) -> Pointwise:
    def error(parameters: PyTree, move: Transition) -> tuple[Array, PyTree]:
        value, gradient = jax.value_and_grad(value_at)(parameters, move.state)
        error = move.reward + move.discount * value_at(parameters, move.target) - value
        # Dividing by this 1 makes XLA finish the gradient and δ before it updates θ. Otherwise it
        # copies the weights, and works δ out again for every row of them.
        leaves = jax.tree.leaves(gradient)
        firsts = [leaf.ravel()[0] for leaf in leaves if leaf.size and len(leaves) > 1]
        return error / (1 + 0 * sum(firsts, move.reward)), gradient

    return Pointwise(parameters, error)


def _folded(array: Array) -> Array:
    """The last axis, padded with zeros and cut into rows."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % _WIDTH)]
    return jnp.pad(array, padding).reshape(*array.shape[:-1], -1, _WIDTH)


def _paired(array: Array) -> Array:
    """Rows of even length cut into pairs, which XLA updates with vector instructions."""
    if array.ndim < 2 or array.shape[-1] % 2:
        return array
    return array.reshape(*array.shape[:-1], -1, 2)
