"""Gauss-Newton steps for dy/dt = J(y)ᵀu, where u = M(target − V(y)) and J = ∇V, in u's space.

The stiff directions of y turn as y moves, and the error of an old Jacobian there is magnified by
step × eigenvalue. The kernel K = JJᵀ turns far more slowly. So u is made an unknown beside y, as a
multiplier is in a saddle-point system. Newton's equations, without V's second derivatives, are

    Δy = r + cJᵀΔu,    (I + cMJJᵀ)Δu = M(target − V − Jr) − u,

where c is the step's weight and r the residual of y's equation. J is always the current one. An old
K only preconditions the second equation, through its Nyström approximation K ≈ FFᵀ.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..base.lapack import in_small_batches
from .linear_systems import LU
from .low_rank import LowRankTerm
from .newton import TOLERANCE, Corrector, Equation, at_most_once, spectral_radius

_RIDGE = 1e-11  # of each diagonal entry of K, which keeps the landmarks' block definite
_ITERATIONS = 30
_ITERATION_COST = 0.5  # in fields
_BAND, _LEAD = 1.5, 1.3  # how far c may stray from that of the factors, and their head start


class Linearised(Protocol):
    """V and J at one y. `push` (Jv) and `pull` (Jᵀz) may be rounded, but not `gradient` (Jᵀz)."""

    @property
    def values(self) -> Float[Array, " n"]: ...
    @property
    def gradient(self) -> Callable[[Array], Array]: ...
    @property
    def push(self) -> Callable[[Array], Array]: ...
    @property
    def pull(self) -> Callable[[Array], Array]: ...
    @property
    def kernel(self) -> Callable[[Int[Array, " rank"]], Float[Array, "n rank"]]: ...


class GaussNewtonTerm(LowRankTerm):
    """A `LowRankTerm` of the form above, which `LowRankBDF` solves without its `jacobian`.

    Attributes:
        linearised: y ↦ V and J there.
        matrix: the product with M.
        target: the V at which u vanishes.
        landmarks: the entries of u whose columns of K make F.
        cost: how many fields it takes to find F.
    """

    linearised: Callable[[Float[Array, " m"]], Linearised]
    matrix: Callable[[Float[Array, " n"]], Float[Array, " n"]]
    target: Float[Array, " n"]
    landmarks: Int[Array, " rank"]
    cost: float = eqx.field(static=True)

    def begin(self, t: Any, y: Array, args: Any) -> tuple[Corrector, Array, Float[Array, " n"]]:
        here, rank, zero = self.linearised(y), len(self.landmarks), jnp.zeros(())
        signal = self.matrix(self.target - here.values)
        rows, core = jnp.zeros((rank, len(signal))), jnp.zeros((rank, rank))
        corrector = Nystrom(rows, rows, core, LU.unset(rank), zero, zero, zero)
        return corrector, here.gradient(signal), signal


class _Pair(NamedTuple):
    """A change z of u, and the change cJᵀz of y that goes with it."""

    u: Float[Array, " n"]
    y: Float[Array, " m"]

    def plus(self, factor: Any, other: "_Pair") -> "_Pair":
        return _Pair(self.u + factor * other.u, self.y + factor * other.y)


class Nystrom(Corrector):
    """Fᵀ, (MF)ᵀ and FᵀMF, and the factors of I/c + FᵀMF for one `weight` c."""

    root: Float[Array, "rank n"]
    image: Float[Array, "rank n"]
    core: Float[Array, "rank rank"]
    system: LU
    weight: Float[Array, ""]
    radius: Float[Array, ""]
    credit: Float[Array, ""]

    def renewed(self, term: GaussNewtonTerm, t: Any, y: Array, args: Any) -> Self:
        columns = term.linearised(y).kernel(term.landmarks)
        block = columns[term.landmarks]
        block += jnp.diag(_RIDGE * jnp.diag(block) + np.finfo(float).tiny)
        root = in_small_batches(_whitened)(block, columns.T)
        image = jax.vmap(term.matrix)(root)
        core = root @ image.T
        radius, credit = spectral_radius(core), jnp.float64(term.cost)
        return type(self)(root, image, core, self.system, jnp.zeros(()), radius, credit)

    def factored(self, weight: Float[Array, ""]) -> Self:
        def anew(_: Any) -> tuple[LU, Array]:
            # Steps mostly grow, so factors for a longer one last longer.
            return LU.of(jnp.eye(len(self.core)) / (_LEAD * weight) + self.core), _LEAD * weight

        ratio = self.weight / weight
        due = ~((ratio > 1 / _BAND) & (ratio < _BAND))
        factors = at_most_once(due, anew, (self.system, self.weight))
        return eqx.tree_at(lambda each: (each.system, each.weight), self, factors)

    def update(self, equation: Equation, others: Array, unknowns: Array) -> tuple[Array, Array]:
        term, c, m = equation.term, equation.weight, equation.y0.size
        here, signal = term.linearised(equation.y0 + unknowns[:m]), others + unknowns[m:]
        residual = equation.base + here.gradient(c * signal) - unknowns[:m]

        def preconditioned(vector: Array) -> _Pair:
            solution = vector - self.system.solve(self.root @ vector) @ self.image
            return _Pair(solution, here.pull(c * solution))

        def product(pair: _Pair) -> _Pair:
            return preconditioned(pair.u + term.matrix(here.push(pair.y)))

        first = preconditioned(term.matrix(term.target - here.values - here.push(residual)) - signal)
        change, count = _orthomin(product, first, equation)
        waste = _ITERATION_COST * jnp.where(count > 1, count - 0.8, 0.2 * count)
        return jnp.concatenate([residual + change.y, change.u]), waste

    def waste(self, iterations: Int[Array, ""], contraction: Float[Array, ""]) -> Float[Array, ""]:
        return jnp.where(contraction < jnp.inf, 0.0, 8)


def _orthomin(
    product: Callable[[_Pair], _Pair], target: _Pair, equation: Equation
) -> tuple[_Pair, Int[Array, ""]]:
    """Solve product(x) = target by Orthomin(1), where `product` is near the identity.

    The residual is measured by its change of y. It is added to the solution, as a last step that
    costs nothing. Returns that and the number of products.
    """
    weights = equation.scale**2

    def iterate(state: tuple[Any, ...]) -> tuple[Any, ...]:
        solution, residual, direction, image, square, count, _ = state
        new = product(residual)
        overlap = -(weights * new.y) @ image.y / square
        direction, image = residual.plus(overlap, direction), new.plus(overlap, image)
        square = (weights * image.y) @ image.y + np.finfo(float).tiny
        length = (weights * image.y) @ residual.y / square
        solution, residual = solution.plus(length, direction), residual.plus(-length, image)
        return solution, residual, direction, image, square, count + 1, equation.size(residual.y)

    def unfinished(state: tuple[Any, ...]) -> Bool[Array, ""]:
        return (state[-1] > TOLERANCE) & (state[-2] < _ITERATIONS)

    zero = jax.tree.map(jnp.zeros_like, target)
    start = zero, target, zero, zero, jnp.ones(()), jnp.int32(0), equation.size(target.y)
    solution, residual, *_, count, _ = jax.lax.while_loop(unfinished, iterate, start)
    return solution.plus(1, residual), count


def _whitened(block: Float[Array, "rank rank"], rows: Float[Array, "rank n"]) -> Array:
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(block), rows, lower=True)
