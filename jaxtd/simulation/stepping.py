"""Time stepping for a batch: Tsit5 first, and BDF for each start wherever that is faster."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._jax.components import Unsupported
from .._jax.lapack import map_rows
from ..base import interrupts
from ..dynamics.flow import Flow
from ..solvers.bdf import BDFState, LowRankBDF
from ..solvers.explicit import STABILITY_LIMIT, Stages, UnrolledTsit5, stiffness
from ..solvers.loop import RUNNING, UNSUITED, Loop, Position, Progress
from ..solvers.low_rank import LowRankTerm
from ..solvers.wide import run_wide
from .blocks import Batched, Layout
from .costs import Costs, components_pay, is_rolled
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
    """One solve's result. Only a value function with kinks has an estimate of its `error`."""

    theta: Any
    stop_time: Float[Array, ""]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]
    stiff: Any
    error: Any = None


class _Place(NamedTuple):
    """A solve between two calls. `unit` scales atol, and BDF last gave it up at step `returned`."""

    problem: Int[Array, ""]
    at: Position
    unit: Float[Array, ""]
    returned: Int[Array, ""]


def step_block(layout: Layout, job: Job, members: Member) -> Solved:
    """Solve one block. Outside a trace, BDF is compiled only if some start needs it."""
    numpy: Any = jnp if layout.traced else np
    zeros = numpy.zeros(len(members.problem))
    steps = zeros.astype(np.int32)
    at = Position(zeros, members.start, steps, steps + RUNNING, zeros)
    solve = _traced if layout.traced else _eager
    theta, at, stiff = solve(layout, job, _Place(members.problem, at, zeros, steps))
    return Solved(theta, at.t, at.steps, at.outcome, stiff)


def _eager(layout: Layout, job: Job, place: _Place) -> tuple[Any, Position, Any]:
    """Each change of solver takes only the starts that need it, so that they hold up no others.

    Python sees Ctrl-C only between compiled calls, so each takes a limited number of steps.
    """
    costs = Costs.of(job.problems.shared.value)
    tsit5 = _explicit_for(layout, job)
    theta, place = layout.apply(tsit5, (job, np.int32(costs.explicit_budget)), place)
    stiff = np.asarray(place.at.outcome) == UNSUITED
    if np.asarray(place.at.outcome).min() >= 0:
        return theta, place.at, stiff
    theta, place = jax.tree.map(np.array, (theta, place))
    narrow = layout.narrowed(costs.implicit_lanes)

    def explicit(before: _Place, earlier: np.ndarray) -> tuple[np.ndarray, _Place]:
        interrupts.check()
        later, after = layout.apply(tsit5, (job, np.int32(costs.explicit_budget)), before)
        return _joined(np, job.ts, before.at, earlier, later), after

    def implicit(before: _Place, theta: np.ndarray) -> tuple[np.ndarray, _Place]:
        state = narrow.apply(_begin_implicit, job, before)
        while (np.asarray((at := state.at).outcome) == RUNNING).any():
            interrupts.check()
            shared = job, np.int32(costs.implicit_budget)
            later, state = narrow.apply(_implicit, shared, (before, state))
            theta = _joined(np, job.ts, at, theta, later)
        return theta, _handed_back(np, before, jax.tree.map(np.asarray, at))

    while place.at.outcome.min() < 0:
        stiff |= place.at.outcome == UNSUITED
        for kind, cut, solve in (UNSUITED, narrow, implicit), (RUNNING, layout, explicit):
            for index, count in cut.cuts(np.flatnonzero(place.at.outcome == kind)):
                found = solve(*jax.tree.map(lambda x, index=index: x[index], (place, theta)))
                for whole, part in zip(*map(jax.tree.leaves, ((theta, place), found)), strict=True):
                    whole[index[:count]] = np.asarray(part)[:count]
    return theta, place.at, stiff


def _traced(layout: Layout, job: Job, place: _Place) -> tuple[Any, Position, Any]:
    tsit5 = _explicit_for(layout, job)
    narrow = layout.narrowed(Costs.of(job.problems.shared.value).implicit_lanes)

    def implicit(job: Job, place: _Place) -> tuple[Array, _Place]:
        later, state = _implicit((job, None), (place, _begin_implicit(job, place)))
        return later, _handed_back(jnp, place, state.at)

    def both(state: tuple[Array, _Place, Array]) -> tuple[Array, _Place, Array]:
        theta, place, stiff = state
        later, middle = layout.apply(tsit5, (job, None), place)
        theta = _joined(jnp, job.ts, place.at, theta, later)
        waiting = middle.at.outcome == UNSUITED
        later, place = jax.lax.cond(
            waiting.any(), lambda: narrow.apply(implicit, job, middle), lambda: (theta, middle)
        )
        return _joined(jnp, job.ts, middle.at, theta, later), place, stiff | waiting

    theta = jnp.repeat(place.at.y[:, None], len(job.ts), axis=1)
    state = theta, place, jnp.zeros(len(theta), bool)
    theta, place, stiff = jax.lax.while_loop(lambda s: (s[1].at.outcome < 0).any(), both, state)
    return theta, place.at, stiff


def _joined(numpy: Any, ts: Any, before: Position, earlier: Any, later: Any) -> Any:
    passed = numpy.asarray(ts) <= numpy.asarray(before.t)[:, None]
    return numpy.where(passed[..., None], earlier, later)


def _handed_back(numpy: Any, before: _Place, at: Position) -> _Place:
    outcome = numpy.where(at.outcome == UNSUITED, np.int32(RUNNING), at.outcome)
    return before._replace(at=at._replace(outcome=outcome, dt=0 * at.dt), returned=at.steps)


def _explicit_for(layout: Layout, job: Job) -> Callable[[Any, _Place], tuple[Array, _Place]]:
    wide = components_pay(job.problems.shared.value, layout)
    return Batched(_explicit_wide) if wide else _explicit


def _explicit(shared: tuple[Job, Any], place: _Place) -> tuple[Array, _Place]:
    job, budget = shared
    place, state = _begin_explicit(job, place)
    loop = _explicit_loop(job, job.problems[place.problem].td_flow(), place)
    theta, state = loop.run(state, budget)
    return theta, place._replace(at=state.at)


def _explicit_wide(shared: tuple[Job, Any], places: _Place) -> tuple[Array, _Place]:
    """`_explicit` for a whole batch of small systems, with an array for each entry of θ."""
    job, budget = shared
    to_the_end = job._replace(ts=job.ts[-1:])
    common = job.problems[0].td_flow() if job.problems.varying is None else None

    def loop_of(member: tuple[_Place, Any]) -> Loop:
        place, own = member
        flow = eqx.combine(job.problems.shared, own).td_flow() if common is None else common
        term = diffrax.ODETerm(lambda t, theta, args: jax.lax.optimization_barrier(flow(theta)))
        return _explicit_loop(to_the_end, flow, place)._replace(term=term)

    begun, states = jax.vmap(functools.partial(_begin_explicit, job))(places)
    members = begun, jax.tree.map(lambda x: x[places.problem], job.problems.varying)
    try:
        theta, states = run_wide(loop_of, members, states, job.ts, budget)
    except Unsupported:
        return map_rows(functools.partial(_explicit, shared), places)
    states = jax.vmap(lambda member, state: loop_of(member).ended(state))(members, states)
    return theta, begun._replace(at=states.at)


def _begin_explicit(job: Job, place: _Place) -> tuple[_Place, Progress]:
    problem, start = job.problems[place.problem], place.at
    unit = jnp.where(start.steps > 0, place.unit, problem.unit(start.y, job.ts[-1]))
    forced = (job.method == _IMPLICIT) & (start.outcome == RUNNING)
    start = start._replace(outcome=jnp.where(forced, np.int32(UNSUITED), start.outcome))
    place = place._replace(unit=unit)
    return place, _explicit_loop(job, problem.td_flow(), place).begin(start)


def _explicit_loop(job: Job, flow: Flow, place: _Place) -> Loop:
    cost = Costs.of(flow.value).implicit_step
    # Where its steps are cheap, BDF wins well before Tsit5 meets the edge of its stability.
    limit, worth = min(1.2 * cost, 2), cost * _implicit_steps(job)

    def doubt(before: Position, at: Position, stages: Stages) -> Float[Array, ""]:
        remaining, stiff = job.ts[-1] - at.t, stiffness(stages.k)
        score = ((stiff > limit) & (remaining > worth * at.dt)) / _STIFF_STEPS
        if cost < 1:  # BDF is no slower at any step, so it begins as soon as it will be needed.
            taken = at.t - before.t
            score += (taken > 0) & (stiff * remaining > STABILITY_LIMIT * worth * taken)
        # If BDF has given up before, the wait keeps further attempts a small part of the work.
        return jnp.where((job.method == _AUTO) & (at.steps >= _RETRY * place.returned), score, 0)

    controller = diffrax.PIDController(job.rtol, job.atol * place.unit, norm=_root_mean_square)
    term = diffrax.ODETerm(lambda t, theta, args: flow(theta))
    solver = UnrolledTsit5(is_rolled(flow.value))
    return Loop(term, solver, controller, job.ts, job.max_steps, doubt)


def _begin_implicit(job: Job, place: _Place) -> Progress:
    outcome = jnp.where(place.at.outcome == UNSUITED, np.int32(RUNNING), place.at.outcome)
    return _implicit_loop(job, place).begin(place.at._replace(outcome=outcome, dt=0.0))


def _implicit(shared: tuple[Job, Any], member: tuple[_Place, Progress]) -> tuple[Array, Progress]:
    return _implicit_loop(shared[0], member[0]).run(member[1], shared[1])


def _implicit_loop(job: Job, place: _Place) -> Loop:
    problem, start = job.problems[place.problem], place.at
    flow, cost = problem.td_flow(), Costs.of(problem.value).implicit_step

    def doubt(before: Position, at: Position, state: BDFState) -> Float[Array, ""]:
        # Tsit5 would cover this much time for the cost of one step. Where the approximate Jacobian
        # misses the stiffness, BDF falls behind that pace, and hands the solve back.
        radius = state.corrector.radius
        pace = cost * jnp.fmin(start.dt, STABILITY_LIMIT / radius)
        lost = (1 - (at.t - before.t) / pace) / _implicit_steps(job)
        lost = jnp.where(swamped(flow, start, at, job.ts[-1], radius), jnp.inf, lost)
        return jnp.where(job.method == _AUTO, lost, 0)

    loop = bdf_loop(flow_term(flow), job.rtol, job.atol * place.unit, job.ts, job.max_steps)
    return loop._replace(doubt=doubt)


def bdf_loop(
    term: LowRankTerm, rtol: Any, atol: Any, ts: Array, max_steps: Any, strictness: float = 1.0
) -> Loop:
    """BDF, set to be about as accurate as Tsit5 is at these tolerances."""
    tolerances = jnp.maximum(_BDF_TIGHTENING * rtol, 1e-13), _BDF_TIGHTENING * atol
    newton = diffrax.VeryChord(*tolerances, norm=_root_mean_square)  # pyright: ignore[reportArgumentType]
    controller = diffrax.PIDController(0, 1, norm=jnp.abs, safety=0.9, factormax=2)
    return Loop(term, LowRankBDF(newton, _strictness=strictness), controller, ts, max_steps)


def _implicit_steps(job: Job) -> Float[Array, ""]:
    """About how many steps BDF takes to finish a solve."""
    return 12 * job.rtol ** (-1 / 6)


def _root_mean_square(vector: Array) -> Float[Array, ""]:
    return jnp.sqrt(jnp.mean(jax.lax.square(vector)))
