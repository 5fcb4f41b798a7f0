"""Gauss-Newton steps for dy/dt = Jᵀu + By + g, where u is a function of V(y), and J = ∇V.

M = −du/dV is a matrix such as TD's A, B is a multiple of the identity, and g is not stiff.

The stiff directions of y turn as y moves, and the error of an old Jacobian there is magnified by
step × eigenvalue. The kernel K = JJᵀ turns far more slowly. So u is made an unknown beside y, as a
multiplier is in a saddle-point system. Newton's equations, without V's second derivatives, are

    Δy = R(r + cJᵀΔu),    (I + cMJRJᵀ)Δu = u(V) − MJRr − u,

where c is the step's weight, R = (I − cB)⁻¹, and r the residual of y's equation. J is always the
current one. An old K only preconditions the second equation, through its Nyström approximation
K ≈ FFᵀ, which is made from the columns of K at some landmarks. While that leaves almost nothing
out, the equations also take J as its projection on the landmarks' rows. Only their right sides then
involve all of V.

y may also be two vectors, each with its own block of V and nearly the same J. M is then a matrix of
blocks, B a 2×2 triangular matrix of multiples of the identity, and one F serves both.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from .._jax.lapack import in_small_batches, map_rows
from .._linalg.jacobian_products import Linearisation, Product
from .low_rank import LowRankTerm
from .newton import Corrector, Equation, Update, at_most_once, spectral_radius
from .orthomin import orthomin
from .stepper import Time

_RIDGE = 1e-11  # of each diagonal entry of K, which keeps the landmarks' block definite
_ROWS = 8  # that M multiplies together. A sparse M holds a copy of its entries for each.
_LEFT_OUT = 0.01  # the most that c·trace(M(K − FFᵀ)) may be for the landmarks to stand for J
_PROBES = 4
_PRODUCTS_COST, _PROJECTED_COST = 0.5, 0.15  # of a product with J and one with Jᵀ, in fields
_BAND, _LEAD = 1.5, 1.3  # how far c may stray from that of the inverse, and its head start


class Local(NamedTuple):
    """The parts of dy/dt at one y: V with the products with J, the function u, and g."""

    products: Linearisation
    signal: Product
    rest: Float[Array, " m"] | float


class GaussNewtonTerm(LowRankTerm):
    """A `LowRankTerm` of the form above, which `LowRankBDF` solves without its `jacobian`.

    Attributes:
        local: the parts at a time and a y.
        coupling: B, with a row for each vector of y.
        weights: how much each entry of a block of V counts in M.
        observed, driven: how many of y's vectors have a block of V, and a block of u.
        rank: the number of columns of F.
        cost: how many fields it takes to find F.
    """

    local: Callable[[Time, Float[Array, " m"]], Local]
    coupling: Float[Array, "vector vector"]
    weights: Float[Array, " n"]
    observed: int = eqx.field(static=True)
    driven: int = eqx.field(static=True)
    rank: int = eqx.field(static=True)
    cost: float = eqx.field(static=True)

    def begin(
        self, t: Time, y: Array, args: PyTree
    ) -> tuple[Corrector, Array, Float[Array, " other"]]:
        (here, function, rest), rank, zero = self.local(t, y), self.rank, jnp.zeros(())
        signal, n = function(here.values), len(self.weights)
        corrector = Nystrom(
            landmarks=self._landmarks(),
            whitener=jnp.zeros((rank, rank)),
            root=jnp.zeros((rank, n)),
            image=jnp.zeros((self.observed * rank, self.driven * n)),
            core=jnp.zeros((self.driven * rank, self.observed * rank)),
            inverse=jnp.zeros((self.driven * rank, self.driven * rank)),
            weight=zero,
            left_out=zero,
            remainder=jnp.zeros(n) if here.diagonal is None and rank < n else None,
            radius=zero,
            credit=zero,
        )
        return corrector, here.gradient(signal) + _mixed(self.coupling, y) + rest, signal

    def resolvent(self, weight: Float[Array, ""]) -> Float[Array, "vector vector"]:
        """R = (I − cB)⁻¹, by Cramer's rule for a triangular B of one or two rows."""
        scaled = weight * self.coupling
        adjugate = (1 - jnp.trace(scaled)) * np.eye(len(scaled)) + scaled
        return (adjugate if len(scaled) > 1 else jnp.eye(1)) / jnp.prod(1 - jnp.diag(scaled))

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
        root, image, core: Fᵀ, (MF)ᵀ and FᵀMF, the last two with a copy of F for each block.
        inverse: (I/c + FᵀMFR)⁻¹, where c is `weight`.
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

    def renewed(self, term: GaussNewtonTerm, t: Time, y: Array, args: PyTree) -> Self:
        here, function, _ = term.local(t, y)
        columns = here.kernel(self.landmarks)
        block = columns[self.landmarks]
        block += jnp.diag(_RIDGE * jnp.diag(block) + np.finfo(float).tiny)
        whitener = in_small_batches(_whitener)(block)
        root = whitener @ columns.T
        roots = jax.scipy.linalg.block_diag(*[root] * term.observed)
        image = map_rows(_matrix(function, here.values)[1], roots, _ROWS)
        core, left_out = _blockwise(root, image.T), self.left_out
        square = min(core.shape)
        if here.diagonal is not None and _has_few_landmarks(term):
            left_out = term.weights @ jnp.abs(here.diagonal - jnp.sum(root**2, axis=0))
        remainder = (
            None if self.remainder is None else term.weights / 2 * _diagonal(term, here, root)
        )
        return dataclasses.replace(
            self,
            whitener=whitener,
            root=root,
            image=image,
            core=core,
            weight=jnp.zeros(()),
            left_out=left_out,
            remainder=remainder,
            radius=spectral_radius(core[:square, :square]) + jnp.abs(term.coupling).max(),
            credit=jnp.float64(term.cost),
        )

    def prepared(self, equation: Equation) -> tuple[Self, Update]:
        def anew(_: tuple[Array, Array]) -> tuple[Array, Array]:
            # Steps mostly grow, so an inverse for a longer one lasts longer.
            weight = _LEAD * equation.weight
            term, core = equation.term, self.core
            resolvent = term.resolvent(weight)
            if self.remainder is not None:
                core = _blockwise(self.root / self._jacobi(weight, resolvent), self.image.T)
            core = _mixed(resolvent[: term.observed, : term.driven].T, core)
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
        y, signal = equation.y0 + unknowns[:m], equation.others + unknowns[m:]
        here, function, rest = term.local(equation.t, y)
        wanted, matrix = _matrix(function, here.values)
        (push, pull, cost), resolvent = self._products(term, here, c), term.resolvent(c)
        older = term.resolvent(self.weight)
        jacobi = self._jacobi(self.weight, older)
        jacobi = jacobi if self.remainder is None else jnp.tile(jacobi, term.driven)

        # A change z of u carries Fᵀz behind it, for the norm zᵀ(M⁻¹ + cRFFᵀ)z.
        def product(z: Array, y: Array, first: Bool[Array, ""]) -> Array:
            vector = jnp.where(first, signal - wanted, z[:n]) + matrix(push(y))
            within = self.inverse @ _blockwise(self.root, vector / jacobi)
            image = _mixed(older[: term.observed, : term.driven], within) @ self.image
            return jnp.concatenate([(vector - image) / jacobi, within / self.weight])

        weights = jnp.tile(term.weights, term.driven)
        lengths = jnp.repeat(jnp.abs(c * jnp.diag(resolvent))[: term.driven], term.rank)
        norm = jnp.concatenate([jnp.where(weights > 0, jacobi / weights, 0), lengths])
        slope = rest + _mixed(term.coupling, y)
        residual = equation.base + here.gradient(c * signal) + c * slope - unknowns[:m]
        z, change, count, solved = orthomin(
            product,
            lambda z: _mixed(resolvent, pull(c * z)),
            _mixed(resolvent, residual),
            norm,
            equation.size,
        )
        waste = cost * jnp.where(count > 2, count - 1.8, 0.2 * (count - 1))
        return jnp.concatenate([change, z[:n]]), waste, solved

    def _jacobi(self, weight: Array, resolvent: Array) -> Array | float:
        """The diagonal that takes the place of I in the preconditioner I + cMRFFᵀ."""
        if self.remainder is None:
            return 1.0
        return 1 + jnp.abs(weight * resolvent[0, 0]) * self.remainder

    def _products(
        self, term: GaussNewtonTerm, here: Linearisation, c: Array
    ) -> tuple[Product, Product, Array | float]:
        """v ↦ Jv and (z, Fᵀz) ↦ Jᵀz, through the landmarks if that is accurate, and their cost."""
        n = term.driven * len(term.weights)
        if here.rows is None or not _has_few_landmarks(term):
            return here.push, lambda z: here.pull(z[:n]), _PRODUCTS_COST
        push, pull = here.rows(self.landmarks)
        accurate = jnp.abs(c) * self.left_out < _LEFT_OUT
        either = functools.partial(jax.lax.cond, accurate)

        def projected_push(change: Array) -> Array:
            blocks = jnp.split(push(change), term.observed)
            return jnp.concatenate([(self.whitener @ block) @ self.root for block in blocks])

        def projected_pull(z: Array) -> Array:
            return pull(jnp.concatenate([x @ self.whitener for x in jnp.split(z[n:], term.driven)]))

        return (
            lambda v: either(projected_push, here.push, v),
            lambda z: either(projected_pull, lambda z: here.pull(z[:n]), z),
            jnp.where(accurate, _PROJECTED_COST, _PRODUCTS_COST),
        )


def _matrix(function: Product, values: Array) -> tuple[Array, Product]:
    """u at these values, and the product with M there."""
    signal, derivative = jax.linearize(function, values)
    return signal, lambda vector: -derivative(vector)


def _blockwise(matrix: Array, blocks: Array) -> Array:
    """`matrix` times each block of rows."""
    return jnp.concatenate([matrix @ x for x in jnp.split(blocks, len(blocks) // matrix.shape[1])])


def _mixed(small: Float[Array, "i j"], blocks: Array) -> Array:
    """(small ⊗ I)·blocks along the last axis, written out so that it fuses with its neighbours."""
    parts = jnp.split(blocks, small.shape[1], axis=-1)
    rows = ([x * part for x, part in zip(row, parts, strict=True)] for row in small)
    return jnp.concatenate([sum(terms[1:], terms[0]) for terms in rows], axis=-1)


def _diagonal(
    term: GaussNewtonTerm, here: Linearisation, root: Float[Array, "rank n"]
) -> Float[Array, " n"]:
    """The diagonal of K − FFᵀ if that is all of it, as for tabular values, and else less.

    Each probe gives Hutchinson's estimate, and the entries off the diagonal make them disagree.
    """
    n = root.shape[1]
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, n))
    padded = np.pad(probes, [(0, 0), (0, (term.driven - 1) * n)])
    images = jax.lax.map(lambda z: here.push(here.pull(z))[:n], padded) - probes @ root.T @ root
    return jnp.maximum((probes * images).min(axis=0), 0)


def _has_few_landmarks(term: GaussNewtonTerm) -> bool:
    return len(term.weights) >= 4 * term.rank


def _whitener(block: Float[Array, "rank rank"]) -> Float[Array, "rank rank"]:
    lower = jnp.linalg.cholesky(block)
    return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(block)), lower=True)
