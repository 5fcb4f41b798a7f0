"""The Jacobian J = ∇V as row-wise Kronecker (Khatri–Rao) products, one block for each array of θ.

J has a row for each state or, with action values, for each state-action pair. A factor that a
state's actions share, such as a layer's input, has one row for all of them.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._jax.outer_products import OneHot, Piece

Factor = Float[Array, "rows size"] | OneHot


class FactoredJacobian(NamedTuple):
    """The factors of each block and, where two are dense, the one that `_scaled` names, transposed.

    XLA's fastest products on a CPU sum over their left side's last axis. The barriers keep it from
    folding the transposes back into the products.
    """

    pieces: list[Piece]
    transposed: list[Array | None]

    @classmethod
    def of(cls, pieces: list[Piece]) -> Self:
        """The Jacobian whose blocks are `pieces`."""
        turned = [
            None if (pair := _dense_pair(x)) is None else pair[_scaled(pair)].T for x in pieces
        ]
        return cls(pieces, [jax.lax.optimization_barrier(each) for each in turned])

    @jax.default_matmul_precision("highest")
    def push(self, change: Float[Array, " m"]) -> Float[Array, " n"]:
        """J · change."""
        sizes = [math.prod(map(_width, piece)) for piece in self.pieces]
        return jnp.asarray(sum(map(_push, self.pieces, jax.lax.split(change, sizes))))

    @jax.default_matmul_precision("highest")
    def pull(self, weights: Float[Array, " n"]) -> Float[Array, " m"]:
        """Jᵀ · weights."""
        pairs = zip(self.pieces, self.transposed, strict=True)
        return jnp.concatenate([_pull(piece, turned, weights) for piece, turned in pairs])

    def rows(self, chosen: Int[Array, " rank"]) -> Self:
        """Those rows of J."""
        return self.of(self._rows(chosen))

    def kernel(self, chosen: Int[Array, " rank"]) -> Float[Array, "n rank"]:
        """Those columns of JJᵀ."""
        pairs = zip(self.pieces, self._rows(chosen), strict=True)
        return jnp.asarray(sum(math.prod(map(self._spread, map(_gram, *pair))) for pair in pairs))

    def diagonal(self) -> Float[Array, " n"]:
        """That of JJᵀ."""
        dense = ([x for x in piece if not isinstance(x, OneHot)] for piece in self.pieces)
        squares = (math.prod(self._spread(jnp.sum(x**2, axis=1)) for x in xs) for xs in dense)
        return jnp.asarray(sum(squares))

    def _sharing(self, factor: Array) -> int:
        """How many rows of J share each row of `factor`."""
        return max(map(len, jax.tree.leaves(self.pieces[0]))) // len(factor)

    def _rows(self, chosen: Array) -> list[Piece]:
        def taken(factor: Array) -> Array:
            return factor[chosen if (sharing := self._sharing(factor)) == 1 else chosen // sharing]

        return jax.tree.map(taken, self.pieces)

    def _spread(self, rows: Array) -> Array:
        return rows if (sharing := self._sharing(rows)) == 1 else jnp.repeat(rows, sharing, axis=0)


def _width(factor: Factor) -> int:
    return factor.size if isinstance(factor, OneHot) else factor.shape[1]


def _gram(factor: Factor, chosen: Factor) -> Array:
    if isinstance(factor, OneHot) or isinstance(chosen, OneHot):
        (rows,), (columns,) = jax.tree.leaves(factor), jax.tree.leaves(chosen)
        return rows[:, None] == columns
    return factor @ chosen.T


def _dense_pair(piece: Piece) -> tuple[Array, Array] | None:
    return None if len(piece) == 1 or isinstance(piece[0], OneHot) else (piece[0], piece[1])


def _scaled(pair: tuple[Array, Array]) -> int:
    """Which factor stays out of the matrix product: that with more rows, or else the narrower."""
    left, right = ((-len(factor), factor.size) for factor in pair)
    return int(right < left)


def _push(piece: Piece, change: Array) -> Array:
    if len(piece) == 1:
        return piece[0] @ change
    left, right = piece
    matrix = change.reshape(_width(left), -1)
    if isinstance(left, OneHot):
        own, moved = right, matrix[left.index]
    else:
        own, moved = (right, left @ matrix) if _scaled((left, right)) else (left, right @ matrix.T)
    if len(moved) == len(own):
        return jnp.sum(own * moved, axis=1)
    return jnp.sum(own.reshape(len(moved), -1, own.shape[1]) * moved[:, None], axis=2).ravel()


def _pull(piece: Piece, transposed: Array | None, weights: Array) -> Array:
    if len(piece) == 1:
        return weights @ piece[0]
    left, right = piece
    if isinstance(left, OneHot):
        rows = (weights[:, None] * right).reshape(len(left.index), -1, right.shape[1]).sum(axis=1)
        return jax.ops.segment_sum(rows, left.index, left.size).ravel()
    assert transposed is not None
    scaled = _scaled((left, right))
    other, weighted = left if scaled else right, weights * transposed
    if len(other) < len(weights):
        weighted = weighted.reshape(len(weighted), len(other), -1).sum(axis=2)
    if not scaled:
        return (weighted @ other).ravel()
    return jax.lax.optimization_barrier(weighted @ other).T.ravel()
