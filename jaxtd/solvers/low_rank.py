"""The chord method (Newton's method with a reused Jacobian), for Jacobians of low rank."""

from collections.abc import Callable
from typing import Self

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from .._jax.lapack import in_small_batches
from .newton import Corrector, Equation, Update, spectral_radius
from .stepper import Time


class LowRank(eqx.Module):
    """The m×m matrix basisᵀ·core·basis. The rows of `basis` need not be independent.

    `cost` says how many evaluations of the vector field it takes to find. A costly one is
    replaced less often.
    """

    basis: Float[Array, "rank m"]
    core: Float[Array, "rank rank"]
    cost: float = eqx.field(default=4, static=True)


class LowRankTerm(diffrax.ODETerm):
    """dy/dt = vector_field(t, y, args), whose stiff part has the Jacobian `jacobian(t, y, args)`.

    The approximation sets how long the steps of `LowRankBDF` can be, not how accurate they are.
    Any other diffrax solver takes this as an ordinary `ODETerm`.
    """

    jacobian: Callable[[Time, Array, PyTree], LowRank]

    def begin(
        self, t: Time, y: Array, args: PyTree
    ) -> tuple[Corrector, Array, Float[Array, " other"]]:
        """A corrector that is yet to be renewed, dy/dt, and the corrector's own unknowns."""
        shapes = jax.eval_shape(lambda: self.jacobian(t, y, args))
        basis, core, zero = jnp.zeros_like(shapes.basis), jnp.zeros_like(shapes.core), jnp.zeros(())
        return Chord(basis, core, core, zero, zero), self.vf(t, y, args), jnp.zeros(0)


class Chord(Corrector):
    """The Jacobian BᵀCB, with G = BBᵀ.

    By Woodbury's identity, (I − cBᵀCB)⁻¹ = I + Bᵀ(I/c − CG)⁻¹CB, so only a matrix of the rank's
    size is factored.
    """

    basis: Float[Array, "rank m"]
    core: Float[Array, "rank rank"]
    core_gram: Float[Array, "rank rank"]
    radius: Float[Array, ""]
    credit: Float[Array, ""]

    def renewed(self, term: LowRankTerm, t: Time, y: Array, args: PyTree) -> Self:
        jacobian = term.jacobian(t, y, args)
        basis, core = jacobian.basis, jacobian.core
        core_gram = core @ (basis @ basis.T)
        radius, credit = spectral_radius(core_gram), jnp.float64(jacobian.cost)
        return type(self)(basis, core, core_gram, radius, credit)

    def prepared(self, equation: Equation) -> tuple[Self, Update]:
        matrix = jnp.eye(len(self.core)) / equation.weight - self.core_gram
        factors = in_small_batches(jax.scipy.linalg.lu_factor)(matrix)

        def update(unknowns: Array) -> tuple[Array, Array, Array]:
            slope = equation.term.vf(equation.t, equation.y0 + unknowns, equation.args)
            residual = equation.base + equation.weight * slope - unknowns
            within = in_small_batches(_substitute)(*factors, self.core @ (self.basis @ residual))
            return residual + within @ self.basis, jnp.zeros(()), jnp.bool(True)

        return self, update

    def waste(self, iterations: Int[Array, ""]) -> Float[Array, ""]:
        # One iteration can hide a stale Jacobian, so even that is charged a little.
        return 0.5 * jnp.float64(iterations) - 0.3


def _substitute(factors: Array, pivots: Array, vector: Array) -> Array:
    return jax.scipy.linalg.lu_solve((factors, pivots), vector)
