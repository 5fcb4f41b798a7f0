"""Adaptive time stepping: the loop that drives a solver and its step size controller.

Unlike `diffeqsolve` it stops a failing solve at once and says why, keeps a Jacobian through a
rejected step without copying it, and scatters nothing when batched.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from .outcome import Outcome
from .stepper import Flag, Scalar, Stepper

# A solve without an outcome is either running, or waiting to switch to another solver.
RUNNING, UNSUITED = -1, -2
_STALLED = -3
HUGE = 1e100

Carry = TypeVar("Carry")
Budget = Int[Array, ""] | np.int32 | None  # the most steps in one call, or None for no limit


class Position(NamedTuple):
    """Where a solve stands, its `Outcome` or RUNNING or UNSUITED, and its next step.

    A step of 0 is yet to be chosen.
    """

    t: Float[Array, ""]
    y: Float[Array, " m"]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]
    dt: Float[Array, ""] | float = 0.0


class Controller(Protocol):
    """The two methods of a diffrax step size controller, with the same arguments and results."""

    @property
    def init(self) -> Callable[..., PyTree]: ...

    @property
    def adapt_step_size(self) -> Callable[..., PyTree]: ...


class Progress(NamedTuple):
    """All that a solve needs to go on. `slope` is the size of the field where it began."""

    at: Position
    t_before: Float[Array, ""]
    solver: PyTree
    controller: PyTree
    switch_score: Float[Array, ""]
    slope: Float[Array, ""]


class Loop(NamedTuple):
    """A solver and its step size controller, set to save y at the times `ts`.

    `switch_score(before, after, solver_state)` scores each step as evidence that another solver
    would be faster. The solve stops as UNSUITED once the sum reaches 1. The sum never falls below
    −3, so that many good steps excuse only a few bad ones. An infinite score ends the solve as
    `STEP_LIMIT`.
    """

    term: diffrax.AbstractTerm
    solver: Stepper[PyTree]
    controller: Controller
    ts: Float[Array, " time"]
    max_steps: Int[Array, ""] | np.int32
    switch_score: Callable[[Position, Position, PyTree], Scalar] = lambda *_: 0.0

    def begin(self, start: Position) -> Progress:
        """The state before the first step."""
        term, solver, end = self.term, self.solver, self.ts[-1]
        slope = _size(term.vf(start.t, start.y, None))
        dt = jnp.where(start.dt > 0, start.dt, _first_step(start, slope, end))
        _, controller = self.controller.init(
            term, start.t, end, start.y, dt, None, solver.func, solver.error_order(term)
        )
        outcome = _first(
            (start.outcome != RUNNING, start.outcome),
            (~jnp.isfinite(slope + _size(start.y)), Outcome.NOT_FINITE),
            (start.t >= end, Outcome.FINISHED),
        )
        at, state = start._replace(dt=dt, outcome=outcome), solver.begin(term, start.t, dt, start.y)
        return Progress(at, start.t, state, controller, jnp.zeros(()), slope)

    def run(
        self, state: Progress, budget: Budget = None
    ) -> tuple[Float[Array, "time m"], Progress]:
        """Go on to the last of `ts`, or for `budget` more steps, after which it is still RUNNING.

        Returns y at those of `ts` that it passes, and NaN at later ones.
        """
        first = state.at.steps

        def to_time(state: Progress, t: Float[Array, ""]) -> tuple[Progress, Array]:
            def going(state: Progress, _: None) -> Bool[Array, ""]:
                return (state.at.t < t) & (budget is None or state.at.steps - first < budget)

            state, _ = self.fold(lambda state, _: (self.step(state), None), state, None, going)
            return state, self.saved(state, t)

        state, ys = jax.lax.scan(to_time, state, self.ts)
        return ys, self.ended(state)

    def fold(
        self,
        step: Callable[[Progress, Carry], tuple[Progress, Carry]],
        state: Progress,
        carry: Carry,
        going: Callable[[Progress, Carry], Flag] = lambda *_: True,
    ) -> tuple[Progress, Carry]:
        """Repeat `step`, a call of `Loop.step` that also updates `carry`, while `going` holds.

        It stops when the solve does, and renews the solver's Jacobian whenever that is stale.
        """
        solver = self.solver

        def running(pair: tuple[Progress, Carry]) -> Bool[Array, ""]:
            return (pair[0].at.outcome == RUNNING) & going(*pair)

        # In a batch, a member that wants a new Jacobian waits here for the others. They then
        # share one renewal, where each would else make the whole batch pay for its own.
        def with_one_jacobian(pair: tuple[Progress, Carry]) -> tuple[Progress, Carry]:
            state, carry = pair
            fresh = solver.renewed(self.term, state.at.t, state.at.y, None, state.solver)
            return jax.lax.while_loop(
                lambda pair: running(pair) & ~jnp.asarray(solver.stale(pair[0].solver)),
                lambda pair: step(*pair),
                (state._replace(solver=fresh), carry),
            )

        renews = solver.stale(state.solver) is not None
        body = with_one_jacobian if renews else lambda pair: step(*pair)
        return jax.lax.while_loop(running, body, (state, carry))

    def saved(self, state: Progress, t: Float[Array, ""]) -> Float[Array, " m"]:
        """y at a time within the last step, or NaN at a later one."""
        y = self.solver.interpolated(state.solver, state.t_before, state.at.t, state.at.y, t)
        y = jnp.where(t == state.at.t, state.at.y, y)
        return jnp.where(t <= state.at.t, y, jnp.nan)

    def ended(self, state: Progress) -> Progress:
        """The state after the last step, with the outcome of a solve whose steps vanished."""
        # Steps also vanish without a blow-up, where y is so large that the field is all rounding.
        blew_up = ~(_size(self.term.vf(state.at.t, state.at.y, None)) <= state.slope)
        stalled = state.at.outcome == _STALLED
        outcome = _first(
            (stalled & blew_up, Outcome.DIVERGED),
            (stalled, Outcome.STEP_LIMIT),
            (True, state.at.outcome),
        )
        return state._replace(at=state.at._replace(outcome=outcome))

    def step(self, state: Progress) -> Progress:
        """Try one step, with the Jacobian that the solver holds."""
        (t, y, steps, outcome, dt), solver, end = state.at, self.solver, self.ts[-1]
        target = jnp.minimum(t + dt, end)
        y1, error, solver_state = solver.attempt(self.term, t, target, y, None, state.solver)
        # A step that overflows is only too long. The controller would divide infinity by infinity.
        before, after = (y, y1) if jnp.ndim(error) else jnp.zeros(2)
        finite = jnp.isfinite(after + error)
        error, after = jnp.where(finite, error, jnp.inf), jnp.where(finite, after, before)
        keep, t1, t_next, _, controller, _ = self.controller.adapt_step_size(
            t, target, before, after, None, error, solver.error_order(self.term), state.controller
        )
        at = Position(t1, jnp.where(keep, y1, y), steps + 1, outcome, t_next - t1)
        score = jnp.maximum(state.switch_score + self.switch_score(state.at, at, solver_state), -3)
        size, stalled = _size(y1), ~(at.dt > 1e-15 * t1)
        outcome = _first(
            (keep & (size > HUGE), Outcome.DIVERGED),
            (t1 >= end, Outcome.FINISHED),
            (stalled & ~jnp.isfinite(size), Outcome.NOT_FINITE),
            (stalled, _STALLED),
            ((at.steps >= self.max_steps) | (score == jnp.inf), Outcome.STEP_LIMIT),
            (keep & (score >= 1), UNSUITED),
        )
        solver_state = solver.settled(keep, solver_state, state.solver)
        at = at._replace(outcome=outcome)
        return Progress(at, t, solver_state, controller, score, state.slope)


def _first_step(start: Position, slope: Array, end: Array) -> Float[Array, ""]:
    """A step that moves y by a small fraction of its size. The controller soon corrects it."""
    step = jnp.minimum(1e-3 * (_size(start.y) + 1e-3) / slope, 1e-2 * (end - start.t))
    return jnp.maximum(step, 1e-12 * start.t)


def _first(*cases: tuple[Flag, Array | int]) -> Int[Array, ""]:
    """The outcome of the first case that holds, or else RUNNING."""
    outcome = jnp.int32(RUNNING)
    for holds, result in reversed(cases):
        outcome = jnp.where(holds, jnp.int32(result), outcome)
    return outcome


def _size(y: Array) -> Float[Array, ""]:
    return jnp.sum(jnp.abs(y))
