"""V(θ) and products with its Jacobian J = ∇V(θ), which is never formed.

For a network of dense layers, each state's gradient is kept as the layers' inputs and output
sensitivities. Products with J then skip the network's own operations, and the neural tangent kernel
JJᵀ is a sum of elementwise products of small Gram matrices (Novak, Sohl-Dickstein and Schoenholz
2022, "Fast finite width neural tangent kernel").
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._jax.outer_products import CONVOLUTION, Factored, Piece, factored_gradient
from .._jax.primitives import uses
from .network import Network
from .value import Value

_WIDTHS = 32  # Factors are kept while one state's hold at most this many times √m numbers,
_NUMBERS = 2**22  # or with convolutions, while all states' hold at most this many.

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


def linearise(value: Value, theta: Float[Array, " m"]) -> Linearisation:
    """By the factors of each state's gradient if those are small, and else by autodiff."""
    if isinstance(value, Network) and (found := _factored(value)):
        return _by_factors(found[0], value.features, theta)
    return _by_autodiff(value, theta)


def column_cost(value: Value) -> float:
    """How many fields one column of the kernel costs."""
    found = _factored(value) if isinstance(value, Network) else None
    return found[1] / (3 * value.size) if found else 1.3


def _factored(network: Network) -> tuple[Factored, int] | None:
    """One state's value and factors, and how many numbers those hold, unless it is too many."""
    if network._factorises:
        return None
    row = jax.ShapeDtypeStruct(network.features.shape[1:], network.features.dtype)
    theta = jax.ShapeDtypeStruct((network.size,), np.float64)
    found = factored_gradient(network._one_state, theta, row, shape=network._outputs)
    if not found or found[1] <= _WIDTHS * math.sqrt(network.size):
        return found
    # A filter's gradient costs far more to find than to keep. An embedding's is the opposite.
    traced = jax.make_jaxpr(lambda *given: network._one_state(*given))(theta, row)
    convolves = uses(traced.jaxpr, [CONVOLUTION])
    return found if convolves and found[1] * network.state_count <= _NUMBERS else None


def _by_autodiff(value: Value, theta: Float[Array, " m"]) -> Linearisation:
    values, push = jax.linearize(value, theta)
    transpose = jax.linear_transpose(push, theta)

    def pull(weights: Array) -> Array:
        return transpose(weights)[0]

    def kernel(states: Array) -> Array:
        units = jax.nn.one_hot(states, len(values), dtype=values.dtype)
        return jax.lax.map(lambda unit: push(pull(unit)), units).T

    return Linearisation(values, pull, push, pull, kernel)


def _by_factors(factored: Factored, features: Array, theta: Float[Array, " m"]) -> Linearisation:
    found = jax.vmap(factored, (None, 0))(theta, features)
    values, pieces = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), found)

    # A factor that a state's actions share has one row for all of them.
    def chosen(factor: Array, states: Array) -> Array:
        return factor[states if len(factor) == len(values) else states // found[0].shape[1]]

    def spread(rows: Array) -> Array:
        return rows if len(rows) == len(values) else jnp.repeat(rows, found[0].shape[1], axis=0)

    def kernel(states: Array) -> Array:
        shares = (math.prod(spread(x @ chosen(x, states).T) for x in piece) for piece in pieces)
        return jnp.asarray(sum(shares))

    def rows(states: Array) -> tuple[Product, Product]:
        return _Factors.of(jax.tree.map(lambda factor: chosen(factor, states), pieces)).rounded()

    squares = (math.prod(spread(jnp.sum(x**2, axis=1)) for x in piece) for piece in pieces)
    factors, diagonal = _Factors.of(pieces), jnp.asarray(sum(squares))
    return Linearisation(values, factors.pull, *factors.rounded(), kernel, diagonal, rows)


def _weighted(piece: Piece) -> int:
    """Which of two factors stays out of the matrix product: the one with more rows, or narrower."""
    left, right = ((-len(factor), factor.size) for factor in piece)
    return int(right < left)


class _Factors(NamedTuple):
    """The pieces of J, each factor with a row for each state, and each narrower factor transposed.

    XLA's fastest products on a CPU sum over their left side's last axis. The barriers keep it from
    folding the transposes back into the products.
    """

    pieces: list[Piece]
    turned: list[Array | None]

    @classmethod
    def of(cls, pieces: list[Piece]) -> Self:
        turned = [piece[_weighted(piece)].T if len(piece) > 1 else None for piece in pieces]
        return cls(pieces, [jax.lax.optimization_barrier(each) for each in turned])

    def rounded(self) -> tuple[Product, Product]:
        """`push` and `pull` in float32."""
        factors = jax.tree.map(jnp.float32, self)
        return (
            lambda change: jnp.float64(factors.push(jnp.float32(change))),
            lambda weights: jnp.float64(factors.pull(jnp.float32(weights))),
        )

    @jax.default_matmul_precision("highest")
    def pull(self, weights: Float[Array, " n"]) -> Float[Array, " m"]:
        def part(narrow: Array | None, piece: Piece) -> Array:
            if narrow is None:
                return weights @ piece[0]
            other, weighted = piece[1 - _weighted(piece)], weights * narrow
            if len(other) < len(weights):
                weighted = weighted.reshape(len(narrow), len(other), -1).sum(axis=2)
            if _weighted(piece) == 0:
                return (weighted @ other).ravel()
            return jax.lax.optimization_barrier(weighted @ other).T.ravel()

        return jnp.concatenate(list(map(part, self.turned, self.pieces)))

    @jax.default_matmul_precision("highest")
    def push(self, change: Float[Array, " m"]) -> Float[Array, " n"]:
        def part(change: Array, piece: Piece) -> Array:
            if len(piece) == 1:
                return piece[0] @ change
            left, right = piece
            weights = change.reshape(left.shape[1], -1)
            own, moved = (right, left @ weights) if _weighted(piece) else (left, right @ weights.T)
            if len(moved) == len(own):
                return jnp.sum(own * moved, axis=1)
            return jnp.sum(own.reshape(len(moved), -1, own.shape[1]) * moved[:, None], 2).ravel()

        sizes = [math.prod(factor.shape[1] for factor in piece) for piece in self.pieces]
        return jnp.asarray(sum(map(part, jax.lax.split(change, sizes), self.pieces)))
