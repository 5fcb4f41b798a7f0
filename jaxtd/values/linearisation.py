"""V(θ) and products with its Jacobian J = ∇V(θ), which is never formed.

For a network of dense layers, each state's gradient is kept as the layers' inputs and output
sensitivities. Products with J then skip the network's own operations, and the neural tangent kernel
JJᵀ is a sum of elementwise products of small Gram matrices (Novak, Sohl-Dickstein and Schoenholz
2022, "Fast finite width neural tangent kernel").
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..base.lapack import map_rows
from .network import Network
from .outer_products import Factored, Piece, factored_gradient
from .value import Value

_WIDTHS = 32  # Factors are kept while one state's hold at most this many times √m numbers.
_COLUMNS = 8  # of the kernel that are found together where there are no factors

Product = Callable[[Array], Array]


class Linearisation(NamedTuple):
    """V and J at one θ.

    Attributes:
        values: V(θ).
        gradient: z ↦ Jᵀz.
        push, pull: v ↦ Jv and z ↦ Jᵀz again, to float32's accuracy where that is faster.
        kernel: the columns of JJᵀ that belong to the given states.
        diagonal: that of JJᵀ, or None if it is costly.
        rows: `push` and `pull` for the given states alone, or None if that would be no faster.
    """

    values: Float[Array, " n"]
    gradient: Product
    push: Product
    pull: Product
    kernel: Callable[[Int[Array, " rank"]], Float[Array, "n rank"]]
    diagonal: Float[Array, " n"] | None = None
    rows: Callable[[Int[Array, " rank"]], tuple[Product, Product]] | None = None


class Lineariser(NamedTuple):
    """θ ↦ `Linearisation`, and how many fields one column of the kernel costs."""

    at: Callable[[Float[Array, " m"]], Linearisation]
    column_cost: float


def lineariser(value: Value) -> Lineariser:
    """By the factors of each state's gradient if those are small, and else by autodiff."""
    if isinstance(value, Network) and not value._factorises:
        shapes = jax.ShapeDtypeStruct((value.size,), np.float64), value.features[0]
        factored = factored_gradient(value._one_state, *shapes)
        numbers = sum(x.size for x in jax.tree.leaves(jax.eval_shape(factored, *shapes)))
        if numbers <= _WIDTHS * math.sqrt(value.size):
            cost = numbers / (3 * value.size)
            return Lineariser(lambda theta: _by_factors(factored, value.features, theta), cost)
    return Lineariser(lambda theta: _by_autodiff(value, theta), 1.3)


def _by_autodiff(value: Value, theta: Float[Array, " m"]) -> Linearisation:
    values, push = jax.linearize(value, theta)
    transpose = jax.linear_transpose(push, theta)

    def pull(weights: Array) -> Array:
        return transpose(weights)[0]

    def kernel(states: Array) -> Array:
        units = jax.nn.one_hot(states, len(values), dtype=values.dtype)
        return map_rows(lambda unit: push(pull(unit)), units, _COLUMNS).T

    return Linearisation(values, pull, push, pull, kernel)


def _by_factors(factored: Factored, features: Array, theta: Float[Array, " m"]) -> Linearisation:
    values, pieces = jax.vmap(factored, (None, 0))(theta, features)

    def kernel(states: Array) -> Array:
        shares = (math.prod(factor @ factor[states].T for factor in piece) for piece in pieces)
        return jnp.asarray(sum(shares))

    def rows(states: Array) -> tuple[Product, Product]:
        return _rounded_products(jax.tree.map(lambda factor: factor[states], pieces))

    squares = (math.prod(jnp.sum(factor**2, axis=1) for factor in piece) for piece in pieces)
    gradient, diagonal = functools.partial(_pull, pieces), jnp.asarray(sum(squares))
    return Linearisation(values, gradient, *_rounded_products(pieces), kernel, diagonal, rows)


def _rounded_products(pieces: list[Piece]) -> tuple[Product, Product]:
    rounded = jax.tree.map(jnp.float32, pieces)
    return (
        lambda change: jnp.float64(_push(rounded, jnp.float32(change))),
        lambda weights: jnp.float64(_pull(rounded, jnp.float32(weights))),
    )


@jax.default_matmul_precision("highest")
def _pull(pieces: list[Piece], weights: Float[Array, " n"]) -> Float[Array, " m"]:
    def part(left: Array, right: Array | None = None) -> Array:
        if right is None:
            return weights @ left
        if 2 * right.shape[1] < left.shape[1]:
            return _narrow_product(weights, right, left).T.ravel()
        if 2 * left.shape[1] < right.shape[1]:
            return _narrow_product(weights, left, right).ravel()
        return ((weights[:, None] * left).T @ right).ravel()

    return jnp.concatenate([part(*piece) for piece in pieces])


def _narrow_product(weights: Array, narrow: Array, wide: Array) -> Array:
    """narrowᵀ·diag(weights)·wide. The barriers keep XLA from undoing a transpose that pays."""
    turned = jax.lax.optimization_barrier(weights * narrow.T)
    return jax.lax.optimization_barrier(turned @ wide)


@jax.default_matmul_precision("highest")
def _push(pieces: list[Piece], change: Float[Array, " m"]) -> Float[Array, " n"]:
    def part(change: Array, left: Array, right: Array | None = None) -> Array:
        if right is None:
            return left @ change
        return jnp.sum(left * (right @ change.reshape(left.shape[1], -1).T), axis=1)

    sizes = [math.prod(factor.shape[1] for factor in piece) for piece in pieces]
    changes = jax.lax.split(change, sizes)
    return jnp.asarray(sum(part(x, *piece) for x, piece in zip(changes, pieces, strict=True)))
