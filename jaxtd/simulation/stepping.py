"""Time stepping for a batch: Tsit5 first, and BDF for each start wherever that is faster."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, cast

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._jax.components import Unsupported
from .._jax.lapack import map_rows
from ..dynamics.flow import Flow
from ..solvers.bdf import BDFState, LowRankBDF
from ..solvers.explicit import STABILITY_LIMIT, Stages, UnrolledTsit5, stiffness
from ..solvers.loop import RUNNING, UNSUITED, Loop, Position, Progress
from ..solvers.low_rank import LowRankTerm
from ..solvers.wide import run_wide
from .blocks import Batched, Layout
from .costs import Costs, components_pay, is_rolled
from .inputs import Stack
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


class _Block(NamedTuple):
    """The solves of one block: θ at the times passed so far, and whether BDF has taken part."""

    theta: Float[Array | np.ndarray, "member time m"] | None
    place: _Place
    stiff: Bool[Array | np.ndarray, " member"]


def step_block(layout: Layout, job: Job, members: Member) -> Solved:
    """Solve one block. Outside a trace, BDF is compiled only if some start needs it."""
    numpy, costs = layout.numpy, Costs.of(job.problems.shared)
    narrow, tsit5 = layout.narrowed(costs.implicit_lanes), _explicit_for(layout, job)

    def outcomes(block: _Block) -> Array:
        return numpy.asarray(block.place.at.outcome)

    def explicit(block: _Block) -> _Block:
        later, place = layout.apply(tsit5, (job, layout.budget(costs.explicit_budget)), block.place)
        stiff = block.stiff | (numpy.asarray(place.at.outcome) == UNSUITED)
        return _Block(_joined(numpy, job.ts, block.place.at, block.theta, later), place, stiff)

    def implicit(block: _Block) -> _Block:
        def advance(pair: tuple[Array, Progress]) -> tuple[Array, Progress]:
            shared = job, narrow.budget(costs.implicit_budget)
            later, progress = narrow.apply(_implicit, shared, (block.place, pair[1]))
            return _joined(numpy, job.ts, pair[1].at, pair[0], later), progress

        def running(pair: tuple[Array, Progress]) -> Array:
            return numpy.asarray(pair[1].at.outcome) == RUNNING

        first = cast(Array, block.theta), narrow.apply(_begin_implicit, job, block.place)
        theta, progress = narrow.repeat(running, advance, first)
        at = jax.tree.map(numpy.asarray, progress.at)
        return _Block(theta, _handed_back(numpy, block.place, at), block.stiff)

    def both(block: _Block) -> _Block:
        block = layout.where(outcomes(block) == RUNNING, explicit, block)
        return narrow.where(outcomes(block) == UNSUITED, implicit, block)

    zeros = numpy.zeros(len(members.problem))
    steps = zeros.astype(np.int32)
    at = Position(zeros, members.start, steps, steps + RUNNING, zeros)
    # A traced loop needs its result's shape from the start. An eager one saves a copy without it.
    theta = jnp.repeat(members.start[:, None], len(job.ts), axis=1) if layout.traced else None
    block = _Block(theta, _Place(members.problem, at, zeros, steps), zeros > 0)
    theta, (_, at, *_), stiff = layout.repeat(lambda x: outcomes(x) < 0, both, block)
    return Solved(theta, at.t, at.steps, at.outcome, stiff)


def _joined(numpy: ModuleType, ts: Any, before: Position, earlier: Any, later: Any) -> Any:
    if earlier is None:
        return later
    passed = numpy.asarray(ts) <= numpy.asarray(before.t)[:, None]
    return numpy.where(passed[..., None], earlier, later)


def _handed_back(numpy: ModuleType, before: _Place, at: Position) -> _Place:
    outcome = numpy.where(at.outcome == UNSUITED, np.int32(RUNNING), at.outcome)
    return before._replace(at=at._replace(outcome=outcome, dt=0 * at.dt), returned=at.steps)


def _explicit_for(layout: Layout, job: Job) -> Callable[[Any, _Place], tuple[Array, _Place]]:
    wide = components_pay(job.problems.shared, layout)
    return Batched(_explicit_wide) if wide else _explicit


def _explicit(shared: tuple[Job, Any], place: _Place) -> tuple[Array, _Place]:
    job, budget = shared
    place, state = _begin_explicit(job, place)
    loop = _explicit_loop(job, job.problems[place.problem].prepared(), place)
    theta, state = loop.run(state, budget)
    return theta, place._replace(at=state.at)


def _explicit_wide(shared: tuple[Job, Any], places: _Place) -> tuple[Array, _Place]:
    """`_explicit` for a whole batch of small systems, with an array for each entry of θ."""
    job, budget = shared
    to_the_end = job._replace(ts=job.ts[-1:])
    common = job.problems[0].prepared() if job.problems.varying is None else None

    def loop_of(member: tuple[_Place, Any]) -> Loop:
        place, own = member
        flow = eqx.combine(job.problems.shared, own).prepared() if common is None else common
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
    unit = jnp.where(start.steps > 0, place.unit, problem.tolerance_scale(start.y, job.ts[-1]))
    forced = (job.method == _IMPLICIT) & (start.outcome == RUNNING)
    start = start._replace(outcome=jnp.where(forced, np.int32(UNSUITED), start.outcome))
    place = place._replace(unit=unit)
    return place, _explicit_loop(job, problem.prepared(), place).begin(start)


def _explicit_loop(job: Job, flow: Flow, place: _Place) -> Loop:
    cost = Costs.of(flow).implicit_step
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
    solver = UnrolledTsit5(is_rolled(flow))
    return Loop(term, solver, controller, job.ts, job.max_steps, doubt)


def _begin_implicit(job: Job, place: _Place) -> Progress:
    outcome = jnp.where(place.at.outcome == UNSUITED, np.int32(RUNNING), place.at.outcome)
    return _implicit_loop(job, place).begin(place.at._replace(outcome=outcome, dt=0.0))


def _implicit(shared: tuple[Job, Any], member: tuple[_Place, Progress]) -> tuple[Array, Progress]:
    return _implicit_loop(shared[0], member[0]).run(member[1], shared[1])


def _implicit_loop(job: Job, place: _Place) -> Loop:
    problem, start = job.problems[place.problem], place.at
    flow, cost = problem.prepared(), Costs.of(problem).implicit_step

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
