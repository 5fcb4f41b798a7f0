"""Newton's method for an implicit step, with a low-rank Jacobian kept over many steps."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..base.lapack import in_small_batches
from .low_rank import LowRank

_ITERATIONS = 4
_TOLERANCE = 0.3  # of the error that a step is allowed


class Chord(eqx.Module):
    """The Jacobian BᵀCB in use, with G = BBᵀ, and how well it has served.

    It is replaced once the iterations that it has wasted would have paid for a new one.
    `radius` is (Σλ⁴)^¼ over its eigenvalues, a little above the largest.
    """

    basis: Float[Array, "rank m"]
    core: Float[Array, "rank rank"]
    core_gram: Float[Array, "rank rank"]
    radius: Float[Array, ""]
    credit: Float[Array, ""]
    rate: Float[Array, ""]

    @classmethod
    def of(cls, jacobian: LowRank) -> Self:
        """A new chord. How fast it converges is not yet known."""
        basis, core = jacobian.basis, jacobian.core
        core_gram = core @ (basis @ basis.T)
        squared = core_gram @ core_gram
        radius = jnp.abs(jnp.sum(squared * squared.T)) ** 0.25
        return cls(basis, core, core_gram, radius, jnp.float64(jacobian.cost), jnp.float64(1))

    @classmethod
    def expired(cls, jacobian: Callable[[], LowRank]) -> Self:
        """A chord of the right shapes, which is replaced before its first use."""
        shapes = jax.eval_shape(jacobian)
        basis, core = jnp.zeros_like(shapes.basis), jnp.zeros_like(shapes.core)
        return cls(basis, core, core, jnp.float64(0), jnp.float64(0), jnp.float64(1))

    def renewed(self, jacobian: Callable[[], LowRank]) -> Self:
        """This chord, or a new one if it has expired."""
        # A loop that runs at most once works in place, where a `cond` would copy the basis.
        return jax.lax.while_loop(lambda c: c.credit <= 0, lambda _: self.of(jacobian()), self)

    def solve(
        self,
        defect: Callable[[Array], Array],
        weight: Float[Array, ""],
        size: Callable[[Array], Float[Array, ""]],
    ) -> tuple[Float[Array, " m"], Float[Array, ""], Self]:
        """Find d with defect(d) = 0, where defect's Jacobian is near weight·BᵀCB − I.

        By Woodbury's identity, (I − cBᵀCB)⁻¹ = I + Bᵀ(I/c − CG)⁻¹CB, so only a matrix of the
        rank's size is factored. Returns d, the factor by which the iteration was seen to contract
        (0 if it needed one step, infinite if it failed), and the chord for the next step.
        """
        matrix = jnp.eye(len(self.core)) / weight - self.core_gram
        factors = in_small_batches(jax.scipy.linalg.lu_factor)(matrix)

        def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
            correction, count, last, rate, _ = state
            miss = defect(correction)
            within = in_small_batches(_substitute)(*factors, self.core @ (self.basis @ miss))
            change = miss + within @ self.basis
            length = size(change)
            rate = jnp.where(count > 0, jnp.maximum(0.3 * rate, length / last), rate)
            converged = length * jnp.minimum(rate, 1) <= _TOLERANCE
            return correction + change, count + 1, length, rate, converged

        def unfinished(state: tuple[Array, ...]) -> Bool[Array, ""]:
            _, count, _, rate, converged = state
            return ~converged & (count < _ITERATIONS) & ((count < 2) | (rate < 1))

        start: Any = jnp.zeros_like(self.basis[0]), 0, jnp.inf, self.rate, False
        correction, count, _, rate, converged = jax.lax.while_loop(unfinished, iterate, start)
        seen = jnp.where(converged, jnp.where(count > 1, rate, 0), jnp.inf)
        # One iteration can hide a stale Jacobian, so even that is charged a little. Slow
        # contraction also holds the step back.
        credit = self.credit - jnp.where(converged, 0.5 * count - 0.3 + (seen > 0.4), 8)
        return correction, seen, dataclasses.replace(self, credit=credit, rate=rate)


def _substitute(factors: Array, pivots: Array, vector: Array) -> Array:
    return jax.scipy.linalg.lu_solve((factors, pivots), vector)
