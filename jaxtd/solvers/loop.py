"""The loop that drives a diffrax solver and step size controller through the saved times.

Unlike `diffeqsolve` it stops a failing solve at once and says why, keeps a Jacobian through a
rejected step without copying it, and scatters nothing when batched.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .outcome import Outcome
from .stepper import Stepper

RUNNING, UNSUITED = -1, -2  # the two states of a solve that has no outcome yet
_STALLED = -3
HUGE = 1e100


class Position(NamedTuple):
    """Where a solve stands, its `Outcome` or RUNNING or UNSUITED, and its next step.

    `unit` is the caller's, and passes through unchanged.
    """

    t: Float[Array, ""]
    y: Float[Array, " m"]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]
    dt: Any = None
    unit: Any = None


Doubt = Callable[[Position, Position, Any], Any]


class _State(NamedTuple):
    at: Position
    t_before: Float[Array, ""]
    solver: Any
    controller: Any
    doubt: Float[Array, ""]


def integrate(
    term: diffrax.AbstractTerm,
    solver: Stepper[Any],
    controller: Any,
    start: Position,
    ts: Float[Array, " time"],
    args: Any,
    max_steps: Int[Array, ""],
    doubt: Doubt = lambda *_: 0.0,
) -> tuple[Float[Array, "time m"], Position]:
    """Solve from `start` to the last of `ts`. Returns y at `ts` (NaN if unreached) and the end.

    `doubt(before, after, solver_state)` weighs each step as evidence that another
    solver would be faster. The solve stops as UNSUITED once the sum reaches 1. The sum never falls
    below −3, so that a good stretch excuses only a short bad one. Infinite doubt says that no
    solver would do, and ends the solve as STEP_LIMIT.
    """
    end, order = ts[-1], solver.error_order(term)

    def step(state: _State) -> _State:
        t, y, steps, outcome, dt, unit = state.at
        target = jnp.minimum(t + dt, end)
        y1, error, solver_state = solver.attempt(term, t, target, y, args, state.solver)
        # A step that overflows is only too long. The controller would divide infinity by infinity.
        sound = jnp.isfinite(y1 + error)
        error, scale = jnp.where(sound, error, jnp.inf), jnp.where(sound, y1, y)
        keep, t1, t_next, _, controller_state, _ = controller.adapt_step_size(
            t, target, y, scale, args, error, order, state.controller
        )
        at = Position(t1, jnp.where(keep, y1, y), steps + 1, outcome, t_next - t1, unit)
        doubted = jnp.maximum(state.doubt + doubt(state.at, at, solver_state), -3)
        size, stalled = _size(y1), ~(at.dt > 1e-15 * t1)
        outcome = _first(
            (keep & (size > HUGE), Outcome.DIVERGED),
            (t1 >= end, Outcome.FINISHED),
            (stalled & ~jnp.isfinite(size), Outcome.NOT_FINITE),
            (stalled, _STALLED),
            ((at.steps >= max_steps) | (doubted == jnp.inf), Outcome.STEP_LIMIT),
            (keep & (doubted >= 1), UNSUITED),
        )
        solver_state = solver.settled(keep, solver_state, state.solver)
        at = at._replace(outcome=outcome)
        return _State(at, t, solver_state, controller_state, doubted)

    def advance(state: _State, t: Float[Array, ""]) -> tuple[_State, Array]:
        def going(state: _State) -> Bool[Array, ""]:
            return (state.at.outcome == RUNNING) & (state.at.t < t)

        # In a batch, a member that wants a new Jacobian waits here for the others. They then
        # share one renewal, where each would else make the whole batch pay for its own.
        def with_one_jacobian(state: _State) -> _State:
            fresh = solver.renewed(term, state.at.t, state.at.y, args, state.solver)
            return jax.lax.while_loop(
                lambda s: going(s) & ~jnp.asarray(solver.stale(s.solver)),
                step,
                state._replace(solver=fresh),
            )

        renews = solver.stale(state.solver) is not None
        state = jax.lax.while_loop(going, with_one_jacobian if renews else step, state)
        y = solver.interpolated(state.solver, state.t_before, state.at.t, state.at.y, t)
        y = jnp.where(t == state.at.t, state.at.y, y)
        return state, jnp.where(t <= state.at.t, y, jnp.nan)

    slope = _size(term.vf(start.t, start.y, args))
    dt = _first_step(start, slope, end)
    _, controller_state = controller.init(term, start.t, end, start.y, dt, args, solver.func, order)
    solver_state = solver.begin(term, start.t, dt, start.y, args)
    outcome = _first(
        (start.outcome != RUNNING, start.outcome),
        (~jnp.isfinite(slope + _size(start.y)), Outcome.NOT_FINITE),
        (start.t >= end, Outcome.FINISHED),
    )
    at = start._replace(dt=dt, outcome=outcome)
    state = _State(at, start.t, solver_state, controller_state, jnp.zeros(()))
    state, ys = jax.lax.scan(advance, state, ts)
    # Steps also vanish without a blow-up, where y is so large that rounding swamps the field.
    blew_up = ~(_size(term.vf(state.at.t, state.at.y, args)) <= slope)
    stalled = state.at.outcome == _STALLED
    outcome = _first(
        (stalled & blew_up, Outcome.DIVERGED),
        (stalled, Outcome.STEP_LIMIT),
        (True, state.at.outcome),
    )
    return ys, state.at._replace(outcome=outcome)


def _first_step(start: Position, slope: Array, end: Array) -> Float[Array, ""]:
    """A step that moves y by a small fraction of its size. The controller soon corrects it."""
    step = jnp.minimum(1e-3 * (_size(start.y) + 1e-3) / slope, 1e-2 * (end - start.t))
    return jnp.maximum(step, 1e-12 * start.t)


def _first(*cases: tuple[Any, Any]) -> Int[Array, ""]:
    """The outcome of the first case that holds, or else RUNNING."""
    outcome = jnp.int32(RUNNING)
    for holds, result in reversed(cases):
        outcome = jnp.where(holds, jnp.int32(result), outcome)
    return outcome


def _size(y: Array) -> Float[Array, ""]:
    return jnp.sum(jnp.abs(y))
