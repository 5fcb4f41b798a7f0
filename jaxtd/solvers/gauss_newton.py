"""Gauss-Newton steps for dy/dt = Jᵀu + g, where u = M(target − V(y)), J = ∇V and g is not stiff.

The stiff directions of y turn as y moves, and the error of an old Jacobian there is magnified by
step × eigenvalue. The kernel K = JJᵀ turns far more slowly. So u is made an unknown beside y, as a
multiplier is in a saddle-point system. Newton's equations, without V's second derivatives, are

    Δy = r + cJᵀΔu,    (I + cMJJᵀ)Δu = M(target − V − Jr) − u,

where c is the step's weight and r the residual of y's equation. J is always the current one. An old
K only preconditions the second equation, through its Nyström approximation K ≈ FFᵀ, which is made
from the columns of K at some landmarks. While that leaves almost nothing out, the equations also
take J as its projection on the landmarks' rows. Only their right sides then involve all of V.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._jax.lapack import in_small_batches, map_rows
from .low_rank import LowRankTerm
from .newton import Corrector, Equation, Update, at_most_once, spectral_radius
from .orthomin import orthomin

_RIDGE = 1e-11  # of each diagonal entry of K, which keeps the landmarks' block definite
_ROWS = 8  # that M multiplies together. A sparse M holds a copy of its entries for each.
_LEFT_OUT = 0.01  # the most that c·trace(M(K − FFᵀ)) may be for the landmarks to stand for J
_PROBES = 4
_PRODUCTS_COST, _PROJECTED_COST = 0.5, 0.15  # of a product with J and one with Jᵀ, in fields
_BAND, _LEAD = 1.5, 1.3  # how far c may stray from that of the inverse, and its head start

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
        linearised: (t, y) ↦ V and J there, and g.
        matrix: the product with M.
        target: the V at which u vanishes.
        weights: how much each entry of V counts in M.
        rank: the number of columns of F.
        cost: how many fields it takes to find F.
    """

    linearised: Callable[[Any, Float[Array, " m"]], tuple[Linearised, Any]]
    matrix: Callable[[Float[Array, " n"]], Float[Array, " n"]]
    target: Float[Array, " n"]
    weights: Float[Array, " n"]
    rank: int = eqx.field(static=True)
    cost: float = eqx.field(static=True)

    def begin(self, t: Any, y: Array, args: Any) -> tuple[Corrector, Array, Float[Array, " n"]]:
        (here, rest), rank, zero = self.linearised(t, y), self.rank, jnp.zeros(())
        signal = self.matrix(self.target - here.values)
        rows, core = jnp.zeros((rank, len(signal))), jnp.zeros((rank, rank))
        remainder = rows[0] if here.diagonal is None and rank < len(signal) else None
        corrector = Nystrom(
            landmarks=self._landmarks(),
            whitener=core,
            root=rows,
            image=rows,
            core=core,
            inverse=core,
            weight=zero,
            left_out=zero,
            remainder=remainder,
            radius=zero,
            credit=zero,
        )
        return corrector, here.gradient(signal) + rest, signal

    def _landmarks(self) -> Int[Array, " rank"]:
        """Entries of V, drawn without replacement in proportion to the roots of their weights."""
        if self.rank == len(self.weights):
            return jnp.arange(self.rank)
        noise = np.random.default_rng(0).gumbel(size=len(self.weights))
        return jax.lax.top_k(jnp.log(self.weights) / 2 + noise, self.rank)[1]


class Nystrom(Corrector):
    """The approximation K ≈ FFᵀ.

    Attributes:
        landmarks: the entries of V whose columns of K make F.
        whitener: the inverse of the Cholesky factor of the landmarks' own block of K.
        root, image, core: Fᵀ, (MF)ᵀ and FᵀMF.
        inverse: (I/c + FᵀMF)⁻¹, where c is `weight`.
        left_out: about trace(M(K − FFᵀ)), where that is needed.
        remainder: the diagonal part of M(K − FFᵀ), where that is needed, or None.
    """

    landmarks: Int[Array, " rank"]
    whitener: Float[Array, "rank rank"]
    root: Float[Array, "rank n"]
    image: Float[Array, "rank n"]
    core: Float[Array, "rank rank"]
    inverse: Float[Array, "rank rank"]
    weight: Float[Array, ""]
    left_out: Float[Array, ""]
    remainder: Float[Array, " n"] | None
    radius: Float[Array, ""]
    credit: Float[Array, ""]

    def renewed(self, term: GaussNewtonTerm, t: Any, y: Array, args: Any) -> Self:
        here, _ = term.linearised(t, y)
        columns = here.kernel(self.landmarks)
        block = columns[self.landmarks]
        block += jnp.diag(_RIDGE * jnp.diag(block) + np.finfo(float).tiny)
        whitener = in_small_batches(_whitener)(block)
        root = whitener @ columns.T
        image = map_rows(term.matrix, root, _ROWS)
        core, left_out = root @ image.T, self.left_out
        if here.diagonal is not None and _has_few_landmarks(term):
            left_out = term.weights @ jnp.abs(here.diagonal - jnp.sum(root**2, axis=0))
        remainder = None if self.remainder is None else term.weights / 2 * _diagonal(here, root)
        return dataclasses.replace(
            self,
            whitener=whitener,
            root=root,
            image=image,
            core=core,
            weight=jnp.zeros(()),
            left_out=left_out,
            remainder=remainder,
            radius=spectral_radius(core),
            credit=jnp.float64(term.cost),
        )

    def prepared(self, equation: Equation) -> tuple[Self, Update]:
        def anew(_: Any) -> tuple[Array, Array]:
            # Steps mostly grow, so an inverse for a longer one lasts longer.
            weight = _LEAD * equation.weight
            core = self.core
            if self.remainder is not None:
                core = (self.root / self._jacobi(weight)) @ self.image.T
            matrix = jnp.eye(len(core)) / weight + core
            return in_small_batches(jnp.linalg.inv)(matrix), weight

        ratio = self.weight / equation.weight
        due = ~((ratio > 1 / _BAND) & (ratio < _BAND))
        inverse, weight = at_most_once(due, anew, (self.inverse, self.weight))
        ready = dataclasses.replace(self, inverse=inverse, weight=weight)
        return ready, functools.partial(ready._update, equation)

    def waste(self, iterations: Int[Array, ""]) -> Float[Array, ""]:
        return jnp.zeros(())  # Further updates are due to V's curvature, which no kernel holds.

    def _update(self, equation: Equation, unknowns: Array) -> tuple[Array, Array, Array]:
        term, c, m, n = equation.term, equation.weight, equation.y0.size, equation.others.size
        here, rest = term.linearised(equation.t, equation.y0 + unknowns[:m])
        signal = equation.others + unknowns[m:]
        (push, pull, cost), jacobi = self._products(term, here, c), self._jacobi(self.weight)

        # A change z of u carries Fᵀz behind it, for the norm zᵀ(M⁻¹ + cFFᵀ)z.
        def product(z: Array, y: Array, first: Bool[Array, ""]) -> Array:
            change = push(y) + jnp.where(first, here.values - term.target, 0)
            vector = jnp.where(first, signal, z[:n]) + term.matrix(change)
            within = self.inverse @ (self.root @ (vector / jacobi))
            return jnp.concatenate([(vector - within @ self.image) / jacobi, within / self.weight])

        norm = jnp.where(term.weights > 0, jacobi / term.weights, 0)
        norm = jnp.concatenate([norm, jnp.full(term.rank, jnp.abs(c))])
        residual = equation.base + here.gradient(c * signal) + c * rest - unknowns[:m]
        z, y, count, solved = orthomin(
            product, lambda z: pull(c * z), residual, norm, equation.size
        )
        waste = cost * jnp.where(count > 2, count - 1.8, 0.2 * (count - 1))
        return jnp.concatenate([y, z[:n]]), waste, solved

    def _jacobi(self, weight: Array) -> Array | float:
        """The diagonal that takes the place of I in the preconditioner I + cMFFᵀ."""
        return 1.0 if self.remainder is None else 1 + jnp.abs(weight) * self.remainder

    def _products(
        self, term: GaussNewtonTerm, here: Linearised, c: Array
    ) -> tuple[Product, Product, Array | float]:
        """v ↦ Jv and (z, Fᵀz) ↦ Jᵀz, through the landmarks if that is accurate, and their cost."""
        n = len(term.weights)
        if here.rows is None or not _has_few_landmarks(term):
            return here.push, lambda z: here.pull(z[:n]), _PRODUCTS_COST
        push, pull = here.rows(self.landmarks)
        accurate = jnp.abs(c) * self.left_out < _LEFT_OUT
        either = functools.partial(jax.lax.cond, accurate)
        return (
            lambda v: either(lambda: (self.whitener @ push(v)) @ self.root, lambda: here.push(v)),
            lambda z: either(lambda: pull(z[n:] @ self.whitener), lambda: here.pull(z[:n])),
            jnp.where(accurate, _PROJECTED_COST, _PRODUCTS_COST),
        )


def _diagonal(here: Linearised, root: Float[Array, "rank n"]) -> Float[Array, " n"]:
    """The diagonal of K − FFᵀ if that is all of it, as for tabular values, and else less.

    Each probe gives Hutchinson's estimate, and the entries off the diagonal make them disagree.
    """
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, root.shape[1]))
    images = jax.lax.map(lambda z: here.push(here.pull(z)), probes) - probes @ root.T @ root
    return jnp.maximum((probes * images).min(axis=0), 0)


def _has_few_landmarks(term: GaussNewtonTerm) -> bool:
    return len(term.weights) >= 4 * term.rank


def _whitener(block: Float[Array, "rank rank"]) -> Float[Array, "rank rank"]:
    lower = jnp.linalg.cholesky(block)
    return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(block)), lower=True)
