"""Gauss-Newton steps for dy/dt = J(y)ᵀu, where u = M(target − V(y)) and J = ∇V, in u's space.

The stiff directions of y turn as y moves, and the error of an old Jacobian there is magnified by
step × eigenvalue. The kernel K = JJᵀ turns far more slowly. So u is made an unknown beside y, as a
multiplier is in a saddle-point system. Newton's equations, without V's second derivatives, are

    Δy = r + cJᵀΔu,    (I + cMJJᵀ)Δu = M(target − V − Jr) − u,

where c is the step's weight and r the residual of y's equation. J is always the current one. An old
K only preconditions the second equation, through its Nyström approximation K ≈ FFᵀ.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..base.lapack import in_small_batches, map_rows
from .low_rank import LowRankTerm
from .newton import TOLERANCE, Corrector, Equation, Update, at_most_once, spectral_radius
from .stepper import choose

_RIDGE = 1e-11  # of each diagonal entry of K, which keeps the landmarks' block definite
_ROWS = 8  # that M multiplies together. A sparse M holds a copy of its entries for each.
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
        corrector = Nystrom(rows, rows, core, core, zero, zero, zero)
        return corrector, here.gradient(signal), signal


class _Pair(NamedTuple):
    """A change z of u, and the change cJᵀz of y that goes with it."""

    u: Float[Array, " n"]
    y: Float[Array, " m"]

    def plus(self, factor: Any, other: "_Pair") -> "_Pair":
        return _Pair(self.u + factor * other.u, self.y + factor * other.y)


class Nystrom(Corrector):
    """Fᵀ, (MF)ᵀ and FᵀMF, and the inverse of I/c + FᵀMF for one `weight` c."""

    root: Float[Array, "rank n"]
    image: Float[Array, "rank n"]
    core: Float[Array, "rank rank"]
    inverse: Float[Array, "rank rank"]
    weight: Float[Array, ""]
    radius: Float[Array, ""]
    credit: Float[Array, ""]

    def renewed(self, term: GaussNewtonTerm, t: Any, y: Array, args: Any) -> Self:
        columns = term.linearised(y).kernel(term.landmarks)
        block = columns[term.landmarks]
        block += jnp.diag(_RIDGE * jnp.diag(block) + np.finfo(float).tiny)
        root = in_small_batches(_whitened)(block, columns.T)
        image = map_rows(term.matrix, root, _ROWS)
        core = root @ image.T
        radius, credit = spectral_radius(core), jnp.float64(term.cost)
        return type(self)(root, image, core, self.inverse, jnp.zeros(()), radius, credit)

    def prepared(self, equation: Equation) -> tuple[Self, Update]:
        def anew(_: Any) -> tuple[Array, Array]:
            # Steps mostly grow, so an inverse for a longer one lasts longer.
            weight = _LEAD * equation.weight
            matrix = jnp.eye(len(self.core)) / weight + self.core
            return in_small_batches(jnp.linalg.inv)(matrix), weight

        ratio = self.weight / equation.weight
        due = ~((ratio > 1 / _BAND) & (ratio < _BAND))
        inverse, weight = at_most_once(due, anew, (self.inverse, self.weight))
        ready = dataclasses.replace(self, inverse=inverse, weight=weight)
        return ready, functools.partial(ready._update, equation)

    def waste(self, iterations: Int[Array, ""], contraction: Float[Array, ""]) -> Float[Array, ""]:
        return jnp.where(contraction < jnp.inf, 0.0, 8)

    def _update(self, equation: Equation, unknowns: Array) -> tuple[Array, Array]:
        term, c, m = equation.term, equation.weight, equation.y0.size
        here = term.linearised(equation.y0 + unknowns[:m])
        now = equation.others + unknowns[m:]
        start = _Pair(now, equation.base + here.gradient(c * now) - unknowns[:m])

        def product(pair: _Pair, first: Bool[Array, ""]) -> _Pair:
            change = here.push(pair.y) + jnp.where(first, here.values - term.target, 0)
            vector = pair.u + term.matrix(change)
            solution = vector - (self.inverse @ (self.root @ vector)) @ self.image
            return _Pair(solution, here.pull(c * solution))

        change, count = _orthomin(product, start, equation)
        waste = _ITERATION_COST * jnp.where(count > 2, count - 1.8, 0.2 * (count - 1))
        return jnp.concatenate([change.y, change.u]), waste


def _orthomin(
    product: Callable[[_Pair, Array], _Pair], start: _Pair, equation: Equation
) -> tuple[_Pair, Int[Array, ""]]:
    """Newton's change by Orthomin(1), and the number of products that it took.

    `product` is the preconditioned matrix, which is near the identity. On its first call it also
    adds what makes minus its result the first residual, so that it is compiled only once. The
    residual is measured by its change of y, and is added to the solution as a last, free step.
    """
    weights = equation.scale**2

    def iterate(state: tuple[Any, ...]) -> tuple[Any, ...]:
        solution, residual, direction, image, square, count, _ = state
        first = count == 0
        new = product(residual, first)
        overlap = jnp.where(count > 1, -(weights * new.y) @ image.y / square, 0)
        direction, image = residual.plus(overlap, direction), new.plus(overlap, image)
        square = (weights * image.y) @ image.y + np.finfo(float).tiny
        length = jnp.where(first, 1, (weights * image.y) @ residual.y / square)
        residual = choose(first, zero, residual).plus(-length, image)
        solution = solution.plus(length, direction)
        return solution, residual, direction, image, square, count + 1, equation.size(residual.y)

    def unfinished(state: tuple[Any, ...]) -> Bool[Array, ""]:
        return (state[-1] > TOLERANCE) & (state[-2] < _ITERATIONS)

    zero = jax.tree.map(jnp.zeros_like, start)
    state = zero._replace(u=-start.u), start, zero, zero, jnp.ones(()), jnp.int32(0), jnp.inf
    solution, residual, *_, count, _ = jax.lax.while_loop(unfinished, iterate, state)
    return solution.plus(1, residual), count


def _whitened(block: Float[Array, "rank rank"], rows: Float[Array, "rank n"]) -> Array:
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(block), rows, lower=True)
