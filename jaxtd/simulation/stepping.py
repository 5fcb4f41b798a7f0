"""Automatic stiffness switching: Tsit5 first, and BDF for each start where that is faster."""

import functools
from types import ModuleType
from typing import NamedTuple, cast

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from .._jax.components import Unsupported
from .._jax.lapack import map_rows
from ..dynamics.flow import Flow
from ..solvers.bdf import BDFState, LowRankBDF
from ..solvers.driver import RUNNING, UNSUITED, Budget, Loop, Position, Progress
from ..solvers.explicit import STABILITY_LIMIT, Stages, UnrolledTsit5, stiffness
from ..solvers.low_rank import LowRankTerm
from ..solvers.stepper import Scalar
from ..solvers.wide import run_by_components, run_in_bursts
from .arguments import Stack
from .blocks import Batched, Layout
from .costs import Costs, bursts_pay, components_pay, is_rolled
from .rounding import lost_in_rounding
from .term import flow_term

METHODS = ("explicit", "auto", "implicit")
_EXPLICIT, _AUTO, _IMPLICIT = range(3)
_STIFF_STEPS = 8  # that stability must hold back before BDF takes over
_RETRY = 4  # BDF is tried again once the steps have grown by this factor
# BDF's error estimate is of the solution that it keeps, where Tsit5's is of a worse one.
_BDF_TIGHTENING = 0.3


class Job(NamedTuple):
    """What every member of a batch shares. `method` is an index into `METHODS`."""

    flows: Stack
    ts: Float[Array, " time"]
    rtol: Scalar
    atol: Scalar
    max_steps: Int[Array, ""] | np.int32
    method: int

    @property
    def may_switch(self) -> bool:
        """Whether BDF can take part. If not, a traced solve need not compile it."""
        return self.method != _EXPLICIT


class Member(NamedTuple):
    """One solve: which flow, and from where."""

    flow: Int[Array, ""]
    start: Float[Array, " m"]


class Solved(NamedTuple):
    """One solve's result. Only a flow with kinks has an estimate of its `error`."""

    theta: Float[Array, "time m"]
    stop_time: Float[Array, ""]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]
    stiff: Bool[Array, ""]
    error: Float[Array, ""] | None = None


class _Paused(NamedTuple):
    """A solve between two compiled calls.

    It is `stiff` once it has gone to BDF, which last handed it back to Tsit5 at step `returned`.
    """

    flow: Int[Array, ""]
    at: Position
    atol_scale: Float[Array, ""]
    returned: Int[Array, ""]
    stiff: Bool[Array, ""]

    def after_tsit5(self, at: Position) -> "_Paused":
        return self._replace(at=at, stiff=self.stiff | (at.outcome == UNSUITED))


class _Block(NamedTuple):
    """The solves of one block: θ at the times passed so far, and where each stands."""

    theta: Float[Array, "member time m"] | None
    paused: _Paused


def step_block(layout: Layout, job: Job, members: Member) -> Solved:
    """Solve one block. Outside a trace, BDF is compiled only if some start needs it."""
    numpy, costs = layout.numpy, Costs.of(job.flows.shared)
    wide = components_pay(job.flows.shared, layout.total)
    layout = layout._replace(quick=not (layout.traced or wide) and jax.default_backend() == "cpu")
    narrow, tsit5 = (
        layout.narrowed(costs.implicit_width),
        Batched(_explicit_wide) if wide else _explicit,
    )

    def outcomes(block: _Block) -> Array:
        return numpy.asarray(block.paused.at.outcome)

    def explicit(block: _Block) -> _Block:
        later, paused = layout.apply(
            tsit5, (job, layout.budget(costs.explicit_budget)), block.paused
        )
        return _Block(_joined(layout, job.ts, block.paused.at, block.theta, later), paused)

    def implicit(block: _Block) -> _Block:
        def advance(pair: tuple[Array, Progress]) -> tuple[Array, Progress]:
            shared = job, narrow.budget(costs.implicit_budget)
            later, progress = narrow.apply(_implicit, shared, (block.paused, pair[1]))
            return _joined(layout, job.ts, pair[1].at, pair[0], later), progress

        def running(pair: tuple[Array, Progress]) -> Array:
            return numpy.asarray(pair[1].at.outcome) == RUNNING

        first = cast(Array, block.theta), narrow.apply(_begin_implicit, job, block.paused)
        theta, progress = narrow.repeat(running, advance, first)
        at = jax.tree.map(numpy.asarray, progress.at)
        return _Block(theta, _handed_back(numpy, block.paused, at))

    def both(block: _Block) -> _Block:
        block = layout.where(outcomes(block) == RUNNING, explicit, block)
        if not job.may_switch:
            return block
        return narrow.where(outcomes(block) == UNSUITED, implicit, block)

    zeros = numpy.zeros(len(members.flow))
    steps = zeros.astype(np.int32)
    at = Position(zeros, members.start, steps, steps + RUNNING, zeros)
    # A traced loop needs its result's shape from the start. An eager one saves a copy without it.
    theta = jnp.repeat(members.start[:, None], len(job.ts), axis=1) if layout.traced else None
    block = _Block(theta, _Paused(members.flow, at, zeros, steps, zeros > 0))
    theta, (_, at, *_, stiff) = layout.repeat(lambda x: outcomes(x) < 0, both, block)
    return Solved(cast(Array, theta), at.t, at.steps, at.outcome, stiff)


def _joined(
    layout: Layout, ts: Array, before: Position, earlier: Array | None, later: Array
) -> Array:
    """θ from `earlier` at the times that a call began after, and from `later` at the others."""
    if earlier is None:
        return later
    numpy: ModuleType = jnp if layout.on_one_accelerator else layout.numpy
    passed = numpy.asarray(ts) <= numpy.asarray(before.t)[:, None]
    return numpy.where(passed[..., None], earlier, later)


def _handed_back(numpy: ModuleType, before: _Paused, at: Position) -> _Paused:
    outcome = numpy.where(at.outcome == UNSUITED, np.int32(RUNNING), at.outcome)
    return before._replace(at=at._replace(outcome=outcome, dt=0 * at.dt), returned=at.steps)


def _explicit(shared: tuple[Job, Budget], paused: _Paused) -> tuple[Array, _Paused]:
    job, budget = shared
    paused, state = _begin_explicit(job, paused)
    loop = _explicit_loop(job, job.flows[paused.flow].prepared(), paused)
    run = run_in_bursts if bursts_pay(job.flows.shared) else Loop.run
    theta, state = run(loop, state, budget)
    return theta, paused.after_tsit5(state.at)


def _explicit_wide(shared: tuple[Job, Budget], paused: _Paused) -> tuple[Array, _Paused]:
    """`_explicit` for a whole batch of small systems, with an array for each entry of θ."""
    job, budget = shared
    to_the_end = job._replace(ts=job.ts[-1:])
    common = job.flows[0].prepared() if job.flows.varying is None else None

    def loop_of(member: tuple[_Paused, PyTree]) -> Loop:
        paused, own = member
        flow = eqx.combine(job.flows.shared, own).prepared() if common is None else common
        term = diffrax.ODETerm(lambda t, theta, args: jax.lax.optimization_barrier(flow(theta)))
        return _explicit_loop(to_the_end, flow, paused)._replace(term=term)

    begun, states = jax.vmap(functools.partial(_begin_explicit, job))(paused)
    members = begun, jax.tree.map(lambda x: x[paused.flow], job.flows.varying)
    try:
        theta, states = run_by_components(loop_of, members, states, job.ts, budget)
    except Unsupported:
        return map_rows(functools.partial(_explicit, shared), paused)
    states = jax.vmap(lambda member, state: loop_of(member).ended(state))(members, states)
    return theta, begun.after_tsit5(states.at)


def _begin_explicit(job: Job, paused: _Paused) -> tuple[_Paused, Progress]:
    flow, start = job.flows[paused.flow], paused.at
    atol_scale = jnp.where(
        start.steps > 0, paused.atol_scale, flow.tolerance_scale(start.y, job.ts[-1])
    )
    forced = (job.method == _IMPLICIT) & (start.outcome == RUNNING)
    start = start._replace(outcome=jnp.where(forced, np.int32(UNSUITED), start.outcome))
    paused = paused._replace(atol_scale=atol_scale)
    return paused, _explicit_loop(job, flow.prepared(), paused).begin(start)


def _explicit_loop(job: Job, flow: Flow, paused: _Paused) -> Loop:
    cost = Costs.of(flow).implicit_step
    # Where its steps are cheap, BDF wins well before Tsit5 meets the edge of its stability.
    limit, worth = min(1.2 * cost, 2), cost * _implicit_steps(job)

    def switch_score(before: Position, at: Position, stages: Stages) -> Float[Array, ""]:
        remaining, stiff = job.ts[-1] - at.t, stiffness(stages.k)
        score = ((stiff > limit) & (remaining > worth * at.dt)) / _STIFF_STEPS
        if cost < 1:  # BDF is no slower at any step, so it begins as soon as it will be needed.
            taken = at.t - before.t
            score += (taken > 0) & (stiff * remaining > STABILITY_LIMIT * worth * taken)
        # If BDF has given up before, the wait keeps further attempts a small part of the work.
        return jnp.where((job.method == _AUTO) & (at.steps >= _RETRY * paused.returned), score, 0)

    controller = diffrax.PIDController(
        job.rtol, job.atol * paused.atol_scale, norm=_root_mean_square
    )
    term = diffrax.ODETerm(lambda t, theta, args: flow(theta))
    solver = UnrolledTsit5(is_rolled(flow))
    return Loop(term, solver, controller, job.ts, job.max_steps, switch_score)


def _begin_implicit(job: Job, paused: _Paused) -> Progress:
    outcome = jnp.where(paused.at.outcome == UNSUITED, np.int32(RUNNING), paused.at.outcome)
    return _implicit_loop(job, paused).begin(paused.at._replace(outcome=outcome, dt=0.0))


def _implicit(
    shared: tuple[Job, Budget], member: tuple[_Paused, Progress]
) -> tuple[Array, Progress]:
    return _implicit_loop(shared[0], member[0]).run(member[1], shared[1])


def _implicit_loop(job: Job, paused: _Paused) -> Loop:
    given, start = job.flows[paused.flow], paused.at
    flow, cost = given.prepared(), Costs.of(given).implicit_step

    def switch_score(before: Position, at: Position, state: BDFState) -> Float[Array, ""]:
        # Tsit5 would cover this much time for the cost of one step. Where the approximate Jacobian
        # misses the stiffness, BDF falls behind that pace, and hands the solve back.
        radius = state.corrector.radius
        pace = cost * jnp.fmin(start.dt, STABILITY_LIMIT / radius)
        lost = (1 - (at.t - before.t) / pace) / _implicit_steps(job)
        lost = jnp.where(lost_in_rounding(flow, start, at, job.ts[-1], radius), jnp.inf, lost)
        return jnp.where(job.method == _AUTO, lost, 0)

    loop = bdf_loop(flow_term(flow), job.rtol, job.atol * paused.atol_scale, job.ts, job.max_steps)
    return loop._replace(switch_score=switch_score)


def bdf_loop(
    term: LowRankTerm,
    rtol: Scalar,
    atol: Scalar,
    ts: Array,
    max_steps: Array | np.int32,
    strictness: float = 1.0,
) -> Loop:
    """BDF, set to be about as accurate as Tsit5 is at these tolerances."""
    tolerances = jnp.maximum(_BDF_TIGHTENING * rtol, 1e-13), _BDF_TIGHTENING * atol
    newton = diffrax.VeryChord(*tolerances, norm=_root_mean_square)  # pyright: ignore[reportArgumentType]
    controller = diffrax.PIDController(0, 1, norm=jnp.abs, safety=0.9, factormax=2)
    return Loop(term, LowRankBDF(newton, _strictness=strictness), controller, ts, max_steps)


def _implicit_steps(job: Job) -> Scalar:
    """About how many steps BDF takes to finish a solve."""
    return 12 * job.rtol ** (-1 / 6)


def _root_mean_square(vector: Array) -> Float[Array, ""]:
    return jnp.sqrt(jnp.mean(jax.lax.square(vector)))
