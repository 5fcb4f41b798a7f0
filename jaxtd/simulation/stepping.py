"""Time stepping for a batch: Tsit5 first, and BDF for each start wherever that is faster."""

from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..solvers.bdf import BDFState, LowRankBDF
from ..solvers.explicit import STABILITY_LIMIT, Stages, UnrolledTsit5, stiffness
from ..solvers.loop import RUNNING, UNSUITED, Position, integrate
from .blocks import Layout
from .costs import Costs
from .problems import Stack
from .rounding import swamped
from .term import flow_term

METHODS = ("explicit", "auto", "implicit")
_EXPLICIT, _AUTO, _IMPLICIT = range(3)
_STIFF_STEPS = 8  # that stability must hold back before BDF takes over
_RETRY = 4
# BDF's error estimate is of the solution that it keeps, where Tsit5's is of a worse one.
_BDF_TIGHTENING = 0.3


class Job(NamedTuple):
    """What every member of a batch shares. `method` is an index into `METHODS`."""

    problems: Stack
    ts: Float[Array, " time"]
    rtol: Any
    atol: Any
    max_steps: Any
    method: Any


class Member(NamedTuple):
    """One solve: which problem, and from where."""

    problem: Int[Array, ""]
    start: Float[Array, " m"]


class Solved(NamedTuple):
    """One solve's result."""

    theta: Any
    stop_time: Float[Array, ""]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]
    stiff: Any


def step_block(layout: Layout, job: Job, members: Member) -> Solved:
    """Solve one block. Outside a trace, BDF is compiled only if some start needs it."""
    numpy: Any = jnp if layout.traced else np
    zeros = numpy.zeros(len(members.problem))
    steps = zeros.astype(np.int32)
    at = Position(zeros, members.start, steps, steps + RUNNING, zeros, zeros)
    theta, at, stiff = (_traced if layout.traced else _eager)(layout, job, members.problem, at)
    return Solved(theta, at.t, at.steps, at.outcome, stiff)


def _eager(layout: Layout, job: Job, problem: Any, at: Position) -> tuple[Any, Position, Any]:
    """Each change of solver takes only the starts that need it, so that they hold up no others."""
    theta, at = layout.apply(_explicit, job, (problem, at))
    stiff = np.asarray(at.outcome) == UNSUITED
    if not stiff.any():
        return theta, at, stiff
    theta, at = jax.tree.map(np.array, (theta, at))
    narrow = layout.narrowed(Costs.of(job.problems.shared.value).implicit_lanes)
    turns = [(narrow, _implicit), (layout, _explicit)]
    while (waiting := np.flatnonzero(at.outcome == UNSUITED)).size:
        cut, solve = turns[0]
        for index, count in cut.cuts(waiting):
            before = jax.tree.map(lambda x, index=index: x[index], at)
            later, after = jax.tree.map(np.asarray, cut.apply(solve, job, (problem[index], before)))
            joined = _joined(np, job.ts, before, theta[index], later)
            for whole, part in zip((theta, *at), (joined, *after), strict=True):
                whole[index[:count]] = part[:count]
        turns.reverse()
    return theta, at, stiff


def _traced(layout: Layout, job: Job, problem: Any, at: Position) -> tuple[Any, Position, Any]:
    narrow = layout.narrowed(Costs.of(job.problems.shared.value).implicit_lanes)

    def both(state: tuple[Array, Position, Array]) -> tuple[Array, Position, Array]:
        theta, at, stiff = state
        later, middle = layout.apply(_explicit, job, (problem, at))
        theta = _joined(jnp, job.ts, at, theta, later)
        waiting = middle.outcome == UNSUITED
        later, at = jax.lax.cond(
            waiting.any(),
            lambda: narrow.apply(_implicit, job, (problem, middle)),
            lambda: (theta, middle),
        )
        return _joined(jnp, job.ts, middle, theta, later), at, stiff | waiting

    theta = jnp.repeat(at.y[:, None], len(job.ts), axis=1)
    state = theta, at, jnp.zeros(len(problem), bool)
    return jax.lax.while_loop(lambda state: (state[1].outcome < 0).any(), both, state)


def _joined(numpy: Any, ts: Any, before: Position, earlier: Any, later: Any) -> Any:
    return numpy.where((numpy.asarray(ts) <= before.t[:, None])[..., None], earlier, later)


def _explicit(job: Job, member: tuple[Array, Position]) -> tuple[Array, Position]:
    problem, start = job.problems[member[0]], member[1]
    cost = Costs.of(problem.value).implicit_step
    # Where its steps are cheap, BDF wins well before Tsit5 meets the edge of its stability.
    limit, worth = min(1.2 * cost, 2), cost * _implicit_steps(job)

    def doubt(before: Position, at: Position, stages: Stages) -> Float[Array, ""]:
        held_back = (stiffness(stages.k) > limit) & (job.ts[-1] - at.t > worth * at.dt)
        if cost < 1:  # BDF is no slower at any step, so it begins as soon as it will be needed.
            needed = stiffness(stages.k) * (job.ts[-1] - at.t) / (at.t - before.t)
            held_back = _STIFF_STEPS * (needed > STABILITY_LIMIT * worth) * (at.t > before.t)
        # If BDF has given up before, the wait keeps further attempts a small part of the work.
        waited = at.steps >= _RETRY * start.steps
        return ((job.method == _AUTO) & waited) * held_back / _STIFF_STEPS

    going = jnp.where(job.method == _IMPLICIT, UNSUITED, RUNNING).astype(jnp.int32)
    unit = jnp.where(start.steps > 0, start.unit, problem.unit(start.y, job.ts[-1]))
    start = start._replace(outcome=jnp.where(start.outcome < 0, going, start.outcome), unit=unit)
    controller = diffrax.PIDController(job.rtol, job.atol * unit, norm=_root_mean_square)
    flow = problem.td_flow()
    term = diffrax.ODETerm(lambda t, theta, args: flow(theta))
    return integrate(term, UnrolledTsit5(), controller, start, job.ts, None, job.max_steps, doubt)


def _implicit(job: Job, member: tuple[Array, Position]) -> tuple[Array, Position]:
    problem, start = job.problems[member[0]], member[1]
    flow, cost = problem.td_flow(), Costs.of(problem.value).implicit_step

    def doubt(before: Position, at: Position, state: BDFState) -> Float[Array, ""]:
        # Tsit5 would cover this much time for the cost of one step. Where the approximate Jacobian
        # misses the stiffness, BDF falls behind that pace, and hands the solve back.
        pace = cost * jnp.fmin(start.dt, STABILITY_LIMIT / state.corrector.radius)
        lost = (1 - (at.t - before.t) / pace) / _implicit_steps(job)
        lost = jnp.where(
            swamped(flow, start, at, job.ts[-1], state.corrector.radius), jnp.inf, lost
        )
        return jnp.where(job.method == _AUTO, lost, 0)

    rtol: Any = jnp.maximum(_BDF_TIGHTENING * job.rtol, 1e-13)
    atol = _BDF_TIGHTENING * job.atol * start.unit
    solver = LowRankBDF(diffrax.VeryChord(rtol, atol, norm=_root_mean_square))
    controller = diffrax.PIDController(rtol, atol, norm=_root_mean_square, safety=0.9, factormax=2)
    start = start._replace(outcome=jnp.where(start.outcome < 0, RUNNING, start.outcome))
    term = flow_term(flow)
    return integrate(term, solver, controller, start, job.ts, None, job.max_steps, doubt)


def _implicit_steps(job: Job) -> Float[Array, ""]:
    """About how many steps BDF takes to finish a solve."""
    return 12 * job.rtol ** (-1 / 6)


def _root_mean_square(vector: Array) -> Float[Array, ""]:
    return jnp.sqrt(jnp.mean(jax.lax.square(vector)))
