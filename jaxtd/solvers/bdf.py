"""Backward differentiation formulas of variable order and step, for low-rank stiffness."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from .low_rank import LowRank, LowRankTerm
from .newton import Chord

_MAX_ORDER = 5
_ROWS = _MAX_ORDER + 1


class History(eqx.Module):
    """The latest times, newest first, and the solution's divided differences over them."""

    times: Float[Array, " row"]
    differences: Float[Array, "row m"]
    order: Int[Array, ""]
    steps_at_order: Int[Array, ""]


class BDFState(eqx.Module):
    """What `LowRankBDF` carries between steps. The chord stays valid after a rejected step."""

    history: History
    chord: Chord


class _NewtonInterpolation(diffrax.AbstractLocalInterpolation):
    t0: Any
    t1: Any
    times: Float[Array, " row"]
    differences: Float[Array, "row m"]
    order: Float[Array, ""]  # diffrax fills its buffers with infinity, which no integer holds.

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Float[Array, " m"]:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        weights = _newton_basis(t0 - self.times)[0][:_ROWS]
        return jnp.where(jnp.arange(_ROWS) <= self.order, weights, 0) @ self.differences


class LowRankBDF(diffrax.AbstractImplicitSolver, diffrax.AbstractAdaptiveSolver):
    """BDF of orders 1 to 5 for a `LowRankTerm` on a flat vector.

    Each step finds the y₁ for which the polynomial through y₁ and the last k solutions has slope
    f(y₁). The order k follows the error estimates of its neighbours. A Jacobian of rank r costs an
    r×r factorisation where other implicit solvers need an m×m one.

    Attributes:
        root_finder: gives the tolerances and norm of the Newton iteration, which by default are
            those of the step size controller.
        max_order: the highest order used, from 1 to 5.
    """

    root_finder: Any = eqx.field(
        default_factory=diffrax.with_stepsize_controller_tols(diffrax.VeryChord)
    )
    max_order: int = eqx.field(default=_MAX_ORDER, static=True)

    root_find_max_steps: ClassVar[int] = 4
    term_structure: ClassVar = LowRankTerm
    interpolation_cls: ClassVar[Callable[..., _NewtonInterpolation]] = _NewtonInterpolation

    def __check_init__(self) -> None:
        if self.max_order not in range(1, _MAX_ORDER + 1):
            raise ValueError(f"max_order must be from 1 to {_MAX_ORDER}, not {self.max_order!r}.")

    def order(self, terms: Any) -> int:
        return self.max_order

    def error_order(self, terms: Any) -> int:
        return self.max_order + 1

    def func(self, terms: Any, t0: Any, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any) -> BDFState:
        # A repeated time stands for the slope there.
        slope = terms.vf_prod(t0, y0, args, terms.contr(0.0, 1.0))
        differences = jnp.zeros((_ROWS, y0.size), y0.dtype).at[:2].set(jnp.stack([y0, slope]))
        history = History(jnp.full(_ROWS, t0, y0.dtype), differences, jnp.array(1), jnp.array(0))
        return BDFState(history, Chord.expired(lambda: _jacobian(terms, t0, y0, args)))

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple[Array, Array, dict[str, Any], BDFState, Any]:
        past = solver_state.history
        if made_jump is not False:
            past = choose(made_jump, self.init(terms, t0, t1, y0, args).history, past)
        gaps, rows = t1 - past.times, jnp.arange(_ROWS)
        products, slopes = _newton_basis(gaps)
        weights = jnp.where(rows <= past.order, jnp.stack([products, slopes])[:, :_ROWS], 0)
        guess, guess_slope = weights @ past.differences
        weight = 1 / jnp.sum(jnp.where(rows < past.order, 1 / gaps, 0))
        # Times a divided difference of order k + 1, entry k gives the local error of order k.
        to_error = products[:_ROWS] * (t1 - t0)
        inverse_scale = 1 / (self.root_finder.atol + self.root_finder.rtol * jnp.abs(y0))

        def size(vector: Array) -> Float[Array, ""]:
            return self.root_finder.norm(vector * inverse_scale)

        def defect(correction: Array) -> Array:
            slope = terms.vf_prod(t1, guess + correction, args, terms.contr(0.0, 1.0))
            return weight * (slope - guess_slope) - correction

        chord = solver_state.chord.renewed(lambda: _jacobian(terms, t1, guess, args))
        correction, contraction, chord = chord.solve(defect, weight, size)
        y1 = guess + correction

        table = [y1]
        for row in range(_ROWS):
            table.append((table[-1] - past.differences[row]) * (1 / gaps[row]))
        errors = jnp.stack([size(table[k + 1]) for k in range(1, _ROWS)]) * to_error[1:]
        order = self._next_order(past, errors)
        history = History(
            jnp.concatenate([t1[None], past.times[:-1]]),
            jnp.stack(table[:_ROWS]),
            order,
            jnp.where(order == past.order, past.steps_at_order + 1, 0),
        )
        # The controller assumes one fixed order. Raising the error to this power keeps it on the
        # same side of 1, and makes the controller's next step right for the order in use.
        error = errors[past.order - 1] ** ((self.max_order + 1) / (past.order + 1))
        # Newton's iteration contracts in proportion to the step, which must not outgrow it.
        strain = jnp.minimum((contraction / 0.5) ** (self.max_order + 1), 0.5)
        error = jnp.maximum(error, strain) / jnp.maximum(size(correction), 1e-300)
        converged = jnp.isfinite(contraction)
        y_error = jnp.where(converged, error * correction, jnp.inf)
        dense = {
            "times": history.times,
            "differences": history.differences,
            "order": 1.0 * past.order,
        }
        # `diffeqsolve` reports this only if the step is kept, as a fixed step is.
        results: Any = diffrax.RESULTS
        result = results.where(converged, results.successful, results.nonlinear_divergence)
        return y1, y_error, dense, BDFState(history, chord), result

    def _next_order(self, past: History, errors: Float[Array, " order"]) -> Int[Array, ""]:
        """Of this order and its neighbours, the one that allows the longest step."""
        orders = jnp.arange(1, _ROWS)
        settled = past.steps_at_order >= past.order
        allowed = (jnp.abs(orders - past.order) <= settled) & (orders <= self.max_order)
        shrinkage = jnp.log(errors + 1e-300) / (orders + 1) + 0.05 * (orders != past.order)
        return 1 + jnp.argmin(jnp.where(allowed, shrinkage, jnp.inf))


def _newton_basis(gaps: Float[Array, " row"]) -> tuple[Array, Array]:
    """The products (t − τ₀)···(t − τ_{j−1}) for j = 0, 1, ..., and their derivatives in t."""
    products, slopes = [jnp.ones(())], [jnp.zeros(())]
    for gap in gaps:
        slopes.append(slopes[-1] * gap + products[-1])
        products.append(products[-1] * gap)
    return jnp.stack(products), jnp.stack(slopes)


def _jacobian(terms: Any, t: Any, y: Array, args: Any) -> LowRank:
    if isinstance(terms, LowRankTerm):
        return terms.jacobian(t, y, args)
    # `diffeqsolve` wraps the term so that time always runs forwards.
    inner = _jacobian(terms.term, t * terms.direction, y, args)
    return LowRank(inner.basis, terms.direction * inner.core, inner.cost)


def choose(condition: Bool[Array, ""], new: PyTree, old: PyTree) -> Any:
    """`new` if the condition holds, or else `old`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
