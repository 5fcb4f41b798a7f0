"""The loop that drives a diffrax solver and step size controller through the saved times.

Unlike `diffeqsolve` it stops a failing solve at once and says why, keeps a Jacobian through a
rejected step without copying it, and scatters nothing when batched.
"""

from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from .bdf import BDFState
from .explicit import stiffness
from .outcome import Outcome

RUNNING, STIFF = -1, -2  # the two states of a solve that has no outcome yet
HUGE = 1e100
_STIFF_STEPS = 8


class Position(NamedTuple):
    """Where a solve stands, and its `Outcome`, or RUNNING or STIFF."""

    t: Float[Array, ""]
    y: Float[Array, " m"]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]


class _State(NamedTuple):
    at: Position
    t_before: Float[Array, ""]
    t_next: Float[Array, ""]
    solver: Any
    controller: Any
    dense: dict[str, Any]
    stiff_steps: Int[Array, ""]


def integrate(
    term: diffrax.AbstractTerm,
    solver: diffrax.AbstractSolver,
    controller: diffrax.PIDController,
    start: Position,
    ts: Float[Array, " time"],
    args: Any,
    max_steps: Int[Array, ""],
    stiff_limit: Float[Array, ""] | None = None,
) -> tuple[Float[Array, "time m"], Position]:
    """Solve from `start` to the last of `ts`. Returns y at `ts` (NaN if unreached) and the end.

    With `stiff_limit`, an `UnrolledTsit5` solve stops as STIFF once stability holds its steps so
    short that more than that many remain.
    """
    end, order = ts[-1], solver.error_order(term)

    def step(state: _State) -> _State:
        t, y, steps, _ = state.at
        y1, error, dense, solver_state, _ = solver.step(
            term, t, state.t_next, y, args, state.solver, False
        )
        error = jnp.where(jnp.isnan(error), jnp.inf, error)
        keep, t1, t_next, _, controller_state, _ = controller.adapt_step_size(
            t, state.t_next, y, y1, args, error, order, state.controller
        )
        y = jnp.where(keep, y1, y)
        stiff_steps = state.stiff_steps
        if stiff_limit is not None:
            stiff_steps += (stiffness(dense) > 2) & (end - t1 > stiff_limit * (t_next - t1))
        stalled = ~(t_next - t1 > 1e-15 * t1)
        outcome = _first(
            (_size(y) > HUGE, Outcome.DIVERGED),
            (t1 >= end, Outcome.FINISHED),
            (stalled & ~jnp.isfinite(_size(y1)), Outcome.NOT_FINITE),
            (stalled, Outcome.DIVERGED),
            (steps + 1 >= max_steps, Outcome.STEP_LIMIT),
            (keep & (stiff_steps >= _STIFF_STEPS), STIFF),
        )
        solver_state = _settled(keep, solver_state, state.solver)
        at = Position(t1, y, steps + 1, outcome)
        t_next = jnp.minimum(t_next, end)
        return _State(at, t, t_next, solver_state, controller_state, dense, stiff_steps)

    def advance(state: _State, t: Float[Array, ""]) -> tuple[_State, Array]:
        state = jax.lax.while_loop(lambda s: (s.at.outcome == RUNNING) & (s.at.t < t), step, state)
        y = solver.interpolation_cls(t0=state.t_before, t1=state.at.t, **state.dense).evaluate(t)
        y = jnp.where(t == state.at.t, state.at.y, y)
        return state, jnp.where(t <= state.at.t, y, jnp.nan)

    slope = _size(term.vf(start.t, start.y, args))
    t_next, controller_state = controller.init(
        term, start.t, end, start.y, _first_step(start, slope, end), args, solver.func, order
    )
    solver_state = solver.init(term, start.t, t_next, start.y, args)
    shapes = jax.eval_shape(
        lambda: solver.step(term, start.t, t_next, start.y, args, solver_state, False)[2]
    )
    dense = jax.tree.map(jnp.zeros_like, shapes)
    outcome = _first(
        (start.outcome != RUNNING, start.outcome),
        (~jnp.isfinite(slope + _size(start.y)), Outcome.NOT_FINITE),
        (start.t >= end, Outcome.FINISHED),
    )
    at = start._replace(outcome=outcome)
    state = _State(
        at, start.t, jnp.minimum(t_next, end), solver_state, controller_state, dense, 0 * at.steps
    )
    state, ys = jax.lax.scan(advance, state, ts)
    return ys, state.at


def _first_step(start: Position, slope: Array, end: Array) -> Float[Array, ""]:
    """A step that moves y by a small fraction of its size. The controller soon corrects it."""
    step = jnp.minimum(1e-3 * (_size(start.y) + 1e-3) / slope, 1e-2 * (end - start.t))
    return jnp.maximum(step, 1e-12 * start.t)


def _settled(keep: Bool[Array, ""], new: Any, old: Any) -> Any:
    if isinstance(new, BDFState):
        return BDFState(_where(keep, new.history, old.history), new.chord)
    return _where(keep, new, old)


def _first(*cases: tuple[Any, Any]) -> Int[Array, ""]:
    """The outcome of the first case that holds, or else RUNNING."""
    outcome = jnp.int32(RUNNING)
    for holds, result in reversed(cases):
        outcome = jnp.where(holds, jnp.int32(result), outcome)
    return outcome


def _where(condition: Bool[Array, ""], new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _size(y: Array) -> Float[Array, ""]:
    return jnp.sum(jnp.abs(y))
