"""Gauss-Newton steps for dy/dt = J(y)ᵀu, where u = M(target − V(y)) and J = ∇V, in u's space.

The stiff directions of y turn as y moves, and the error of an old Jacobian there is magnified by
step × eigenvalue. The kernel K = JJᵀ turns far more slowly. So u is made an unknown beside y, as a
multiplier is in a saddle-point system. Newton's equations, without V's second derivatives, are

    Δy = r + cJᵀΔu,    (I + cMJJᵀ)Δu = M(target − V − Jr) − u,

where c is the step's weight and r the residual of y's equation. J is always the current one. An old
K only preconditions the second equation, through its Nyström approximation K ≈ FFᵀ, which
is made from the columns of K at some landmarks. While that leaves almost nothing out, the equations
also take J as its projection on the landmarks' rows. Only their right sides then involve all of V.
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
_LEFT_OUT = 0.01  # the most that c·trace(M(K − FFᵀ)) may be for the landmarks to stand for J
_ITERATIONS = 30
_ITERATION_COST = 0.5  # in fields
_BAND, _LEAD = 1.5, 1.3  # how far c may stray from that of the factors, and their head start


Product = Callable[[Array], Array]


class Linearised(Protocol):
    """V and J at one y, as `jaxtd.values.linearisation.Linearisation` describes them."""

    @property
    def values(self) -> Float[Array, " n"]: ...
    @property
    def gradient(self) -> Product: ...
    @property
    def push(self) -> Product: ...
    @property
    def pull(self) -> Product: ...
    @property
    def kernel(self) -> Product: ...
    @property
    def diagonal(self) -> Float[Array, " n"] | None: ...
    @property
    def rows(self) -> Callable[[Array], tuple[Product, Product]] | None: ...


class GaussNewtonTerm(LowRankTerm):
    """A `LowRankTerm` of the form above, which `LowRankBDF` solves without its `jacobian`.

    Attributes:
        linearised: y ↦ V and J there.
        matrix: the product with M.
        target: the V at which u vanishes.
        weights: how much each entry of V counts in M.
        rank: the number of columns of F.
        cost: how many fields it takes to find F.
    """

    linearised: Callable[[Float[Array, " m"]], Linearised]
    matrix: Callable[[Float[Array, " n"]], Float[Array, " n"]]
    target: Float[Array, " n"]
    weights: Float[Array, " n"]
    rank: int = eqx.field(static=True)
    cost: float = eqx.field(static=True)

    def begin(self, t: Any, y: Array, args: Any) -> tuple[Corrector, Array, Float[Array, " n"]]:
        here, rank, zero = self.linearised(y), self.rank, jnp.zeros(())
        signal = self.matrix(self.target - here.values)
        rows, core = jnp.zeros((rank, len(signal))), jnp.zeros((rank, rank))
        corrector = Nystrom(self._landmarks(), core, rows, rows, core, core, *[zero] * 4)
        return corrector, here.gradient(signal), signal

    def _landmarks(self) -> Int[Array, " rank"]:
        """Entries of V, drawn without replacement in proportion to the roots of their weights."""
        if self.rank == len(self.weights):
            return jnp.arange(self.rank)
        noise = np.random.default_rng(0).gumbel(size=len(self.weights))
        return jax.lax.top_k(jnp.log(self.weights) / 2 + noise, self.rank)[1]


class _Pair(NamedTuple):
    """A change z of u, and the change cJᵀz of y that goes with it."""

    u: Float[Array, " n"]
    y: Float[Array, " m"]

    def plus(self, factor: Any, other: "_Pair") -> "_Pair":
        return _Pair(self.u + factor * other.u, self.y + factor * other.y)


class Nystrom(Corrector):
    """The approximation K ≈ FFᵀ.

    Attributes:
        landmarks: the entries of V whose columns of K make F.
        whitener: the inverse of the Cholesky factor of the landmarks' own block of K.
        root, image, core: Fᵀ, (MF)ᵀ and FᵀMF.
        inverse: (I/c + FᵀMF)⁻¹, where c is `weight`.
        left_out: about trace(M(K − FFᵀ)).
    """

    landmarks: Int[Array, " rank"]
    whitener: Float[Array, "rank rank"]
    root: Float[Array, "rank n"]
    image: Float[Array, "rank n"]
    core: Float[Array, "rank rank"]
    inverse: Float[Array, "rank rank"]
    weight: Float[Array, ""]
    left_out: Float[Array, ""]
    radius: Float[Array, ""]
    credit: Float[Array, ""]

    def renewed(self, term: GaussNewtonTerm, t: Any, y: Array, args: Any) -> Self:
        here = term.linearised(y)
        columns = here.kernel(self.landmarks)
        block = columns[self.landmarks]
        block += jnp.diag(_RIDGE * jnp.diag(block) + np.finfo(float).tiny)
        whitener = in_small_batches(_whitener)(block)
        root = whitener @ columns.T
        image = map_rows(term.matrix, root, _ROWS)
        core, left_out = root @ image.T, self.left_out
        if _may_project(term, here):
            left_out = term.weights @ jnp.abs(here.diagonal - jnp.sum(root**2, axis=0))
        numbers = jnp.zeros(()), left_out, spectral_radius(core), jnp.float64(term.cost)
        return type(self)(self.landmarks, whitener, root, image, core, self.inverse, *numbers)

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

        push, pull = self._products(term, here, c)

        def product(pair: _Pair, first: Bool[Array, ""]) -> _Pair:
            change = push(pair.y) + jnp.where(first, here.values - term.target, 0)
            vector = pair.u + term.matrix(change)
            solution = vector - (self.inverse @ (self.root @ vector)) @ self.image
            return _Pair(solution, pull(c * solution))

        change, count = _orthomin(product, start, equation)
        waste = _ITERATION_COST * jnp.where(count > 2, count - 1.8, 0.2 * (count - 1))
        return jnp.concatenate([change.y, change.u]), waste

    def _products(
        self, term: GaussNewtonTerm, here: Linearised, c: Array
    ) -> tuple[Product, Product]:
        """Those with J and Jᵀ, through the landmarks where that is accurate enough."""
        if here.rows is None or not _may_project(term, here):
            return here.push, here.pull
        push, pull = here.rows(self.landmarks)
        either = functools.partial(jax.lax.cond, jnp.abs(c) * self.left_out < _LEFT_OUT)
        return (
            lambda v: either(lambda: (self.whitener @ push(v)) @ self.root, lambda: here.push(v)),
            lambda z: either(lambda: pull((self.root @ z) @ self.whitener), lambda: here.pull(z)),
        )


def _may_project(term: GaussNewtonTerm, here: Linearised) -> bool:
    return here.diagonal is not None and len(term.weights) >= 4 * term.rank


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


def _whitener(block: Float[Array, "rank rank"]) -> Float[Array, "rank rank"]:
    lower = jnp.linalg.cholesky(block)
    return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(block)), lower=True)
