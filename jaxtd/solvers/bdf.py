"""Backward differentiation formulas (BDF) of variable order and step, for low-rank stiffness."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, cast

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier
from jaxtyping import Array, Bool, Float, Int, PyTree

from . import newton
from .history import MAX_ORDER, History, Interpolation, lagrange
from .low_rank import LowRankTerm
from .stepper import Flag, Scalar, Stepper, Terms, Time, Vector, choose

_NEIGHBOURS = np.array([-1, 0, 1])
_FIRST_AGE = 100  # the solution's age at time 0, in first steps


class BDFState(eqx.Module):
    """What `LowRankBDF` carries between steps. `others` holds the corrector's own unknowns."""

    history: History
    others: Float[Array, " other"]
    order: Int[Array, ""]
    steps_at_order: Int[Array, ""]
    corrector: newton.Corrector
    convergence: newton.Convergence


class LowRankBDF(diffrax.AbstractImplicitSolver, diffrax.AbstractAdaptiveSolver, Stepper[BDFState]):
    """BDF of orders 1 to 5 for a `LowRankTerm` on a flat vector.

    Each step finds the y₁ for which the polynomial through y₁ and the last k solutions has slope
    f(y₁). The order k follows the error estimates of its neighbours. A Jacobian of rank r costs an
    r×r factorisation where other implicit solvers need an m×m one.

    Attributes:
        root_finder: gives the tolerances and norm of the Newton iteration, which by default are
            those of the step size controller.
        max_order: the highest order used, from 1 to 5.
    """

    # diffrax reads `rtol`, `atol` and `norm` from it, which its declared type lacks.
    root_finder: Any = eqx.field(
        default_factory=diffrax.with_stepsize_controller_tols(diffrax.VeryChord)
    )
    max_order: int = eqx.field(default=MAX_ORDER, static=True)
    # How many times closer than usual each step's equation is solved.
    _strictness: float = eqx.field(default=1.0, static=True, repr=False)

    root_find_max_steps: ClassVar[int] = newton.ITERATIONS
    term_structure: ClassVar = LowRankTerm
    interpolation_cls: ClassVar[Callable[..., Interpolation]] = Interpolation

    def __check_init__(self) -> None:
        if self.max_order not in range(1, MAX_ORDER + 1):
            raise ValueError(f"max_order must be from 1 to {MAX_ORDER}, not {self.max_order!r}.")

    def order(self, terms: Terms) -> int:
        return self.max_order

    def error_order(self, terms: Terms) -> int:
        return self.max_order + 1

    def func(self, terms: Terms, t0: Scalar, y0: Array, args: PyTree) -> Array:
        return terms.vf(t0, y0, args)

    def init(self, terms: Terms, t0: Scalar, t1: Scalar, y0: Array, args: PyTree) -> BDFState:
        return _first_state(terms, cast(Time, t0), cast(Time, t1 - t0), y0, args, None)

    def step(
        self,
        terms: Terms,
        t0: Scalar,
        t1: Scalar,
        y0: Array,
        args: PyTree,
        solver_state: BDFState,
        made_jump: Flag,
    ) -> tuple[Array, Array, dict[str, Array], BDFState, diffrax.RESULTS]:
        t0, t1 = cast(Time, t0), cast(Time, t1)
        if made_jump is not False:
            solver_state = choose(made_jump, self.init(terms, t0, t1, y0, args), solver_state)
        state = self.renewed(terms, t0, y0, args, solver_state)
        y1, error, state = self.attempt(terms, t0, t1, y0, args, state)
        tolerance = self.root_finder.atol + self.root_finder.rtol * jnp.maximum(abs(y0), abs(y1))
        y_error = error * tolerance / self.root_finder.norm(jnp.ones_like(y0))
        # `diffeqsolve` reports this only if the step is kept, as a fixed step is.
        results: Any = diffrax.RESULTS  # Its members are declared as an Enum's, which they are not.
        result = results.where(error < jnp.inf, results.successful, results.nonlinear_divergence)
        return y1, y_error, _dense_info(y1, state), state, result

    def begin(self, term: Terms, t: Time, dt: Time, y: Vector) -> BDFState:
        return _first_state(term, t, dt, y, None, origin=-_FIRST_AGE * dt)

    def stale(self, state: BDFState) -> Bool[Array, ""]:
        return ~(state.corrector.credit > 0)

    def renewed(self, term: Terms, t: Time, y: Vector, args: PyTree, state: BDFState) -> BDFState:
        term, direction = _unwrapped(term)
        corrector = newton.at_most_once(
            self.stale(state),
            lambda old: old.renewed(term, direction * t, y, args),
            state.corrector,
        )
        return dataclasses.replace(state, corrector=corrector)

    def attempt(
        self, term: Terms, t0: Time, t1: Time, y0: Vector, args: PyTree, state: BDFState
    ) -> tuple[Vector, Float[Array, ""], BDFState]:
        (term, direction), past, m = _unwrapped(term), state.history, y0.size
        gaps, orders = past.gaps(t1), jnp.clip(state.order + _NEIGHBOURS, 0, MAX_ORDER)
        guesses = [past.combined(weights) for weights in lagrange(gaps, orders)]
        # Without the barrier XLA would find these again later, and copy the history to do so.
        guesses, (base, weight) = optimization_barrier((guesses, past.formula(t1, state.order)))
        scale = 1 / (self.root_finder.atol + self.root_finder.rtol * jnp.abs(y0))

        def size(vector: Array) -> Float[Array, ""]:
            return self.root_finder.norm(vector * scale)

        def newton_size(vector: Array) -> Float[Array, ""]:
            return self._strictness * size(vector)

        equation = newton.Equation(
            term, direction * t1, y0, state.others, args, base[:m], direction * weight, newton_size
        )
        increment, effort, corrector, convergence = newton.solve(
            state.corrector, state.convergence, equation, guesses[1]
        )
        # The local error of order k is this share of the distance from the guess of degree k.
        shares = jnp.maximum(gaps[0] / gaps[orders], jnp.where(orders == 1, 0.5, 0))
        distances = jnp.stack([size((increment - guess)[:m]) for guess in guesses])
        errors = shares * distances
        order = self._next_order(state, errors)
        history, y1 = past.extended(t1, increment), y0 + increment[:m]
        steps = jnp.where(order == state.order, state.steps_at_order + 1, 0)
        others = state.others + increment[m:]

        # The controller assumes one fixed order. Raising the error to this power keeps it on the
        # same side of 1, and makes the controller's next step right for the order in use.
        error = errors[1] ** ((self.max_order + 1) / (state.order + 1))
        # Newton's iteration slows as the step grows, so the step must not outgrow it.
        error = jnp.maximum(error, jnp.minimum((effort / 0.5) ** (self.max_order + 1), 0.5))
        state = BDFState(history, others, order, steps, corrector, convergence)
        return y1, jnp.where(jnp.isfinite(effort + error), error, jnp.inf), state

    def settled(self, keep: Bool[Array, ""], new: BDFState, old: BDFState) -> BDFState:
        parts = ((each.others, each.order, each.steps_at_order) for each in (new, old))
        others, order, steps = choose(keep, *parts)
        history = new.history.undone(~keep, old.history)
        return BDFState(history, others, order, steps, new.corrector, new.convergence)

    def interpolated(self, state: BDFState, t0: Time, t1: Time, y1: Vector, t: Time) -> Vector:
        return y1 + state.history.change_until(t, state.order)[: y1.size]

    def _next_order(self, state: BDFState, errors: Float[Array, " 3"]) -> Int[Array, ""]:
        """Of this order and its neighbours, the one that allows the longest step."""
        orders = state.order + _NEIGHBOURS
        settled = state.steps_at_order >= state.order
        allowed = (settled | (_NEIGHBOURS == 0)) & (orders >= 1) & (orders <= self.max_order)
        shrinkage = jnp.log(errors + 1e-300) / (orders + 1) + 0.05 * (_NEIGHBOURS != 0)
        return jnp.int32(state.order - 1 + jnp.argmin(jnp.where(allowed, shrinkage, jnp.inf)))


def _first_state(
    terms: Terms, t: Time, dt: Time, y: Vector, args: PyTree, origin: Time | None
) -> BDFState:
    term, direction = _unwrapped(terms)
    corrector, slope, others = term.begin(direction * t, y, args)
    slope = jnp.concatenate([direction * slope, jnp.zeros_like(others)])
    history, known = History.along(t, dt, slope, origin), newton.Convergence.unknown()
    return BDFState(history, others, jnp.int32(1), jnp.int32(0), corrector, known)


def _dense_info(y1: Vector, state: BDFState) -> dict[str, Array]:
    times, increments, newest = state.history.times, state.history.increments, state.history.newest
    counts = {"order": jnp.float64(state.order), "newest": jnp.float64(newest)}
    return {"y1": y1, "times": times, "increments": increments[:, : y1.size]} | counts


def _unwrapped(terms: Terms) -> tuple[LowRankTerm, Array | int]:
    """`diffeqsolve` wraps the term, with a sign that makes time run forwards."""
    return (terms, 1) if isinstance(terms, LowRankTerm) else (terms.term, terms.direction)
