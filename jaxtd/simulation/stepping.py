"""Time stepping for a batch: Tsit5 first, then BDF for the starts that turn out stiff."""

from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..base.checks import is_traced
from ..dynamics.flow import Flow
from ..solvers.bdf import LowRankBDF
from ..solvers.explicit import UnrolledTsit5
from ..solvers.loop import RUNNING, STIFF, Position, integrate
from .blocks import Layout, layout
from .problems import Stack
from .term import flow_term

# BDF's error estimate is of the solution that it keeps, where Tsit5's is of a worse one.
_BDF_TIGHTENING = 0.1


class Job(NamedTuple):
    """What every member of a batch shares."""

    flows: Stack
    ts: Float[Array, " time"]
    rtol: Any
    atol: Any
    max_steps: Any
    method: Any
    """0 for Tsit5 alone, 1 to hand over to BDF where that pays, 2 for BDF alone."""


class Member(NamedTuple):
    """One solve: which flow, and from where."""

    problem: Int[Array, ""]
    start: Float[Array, " m"]


class Solved(NamedTuple):
    """One solve's result."""

    theta: Any
    stop_time: Float[Array, ""]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]
    stiff: Any


METHODS = ("explicit", "auto", "implicit")


def stepping_layout(job: Job, flow: Flow, members: Member) -> Layout:
    """Small problems share vector lanes on a CPU. Larger ones fill the vectors by themselves."""
    n, m = flow.value.state_count, flow.value.size
    work = n * m + flow.operator.entries.size
    lanes = 256 if work <= 64 else 32 if work <= 4096 else 1
    rank = min(n, m, 384)
    member_bytes = 8 * (m * (3 * len(job.ts) + 3 * rank + 40) + 2 * flow.operator.entries.size)
    return layout((job, members), len(members.problem), lanes, member_bytes)


def step_block(layout: Layout, job: Job, members: Member) -> Solved:
    """Solve one block. Outside a trace, BDF is compiled only if some start needs it."""
    solved, reached = layout.apply(_explicit, (job, _patience(layout)), members)
    if is_traced(solved) or np.any(np.asarray(solved.outcome) == STIFF):
        solved = layout.apply(_implicit, job, (members.problem, solved, reached))
    return solved


def _patience(layout: Layout) -> float:
    """How many steps of Tsit5 cost as much as one of BDF."""
    return 1.0 if layout.lanes == 1 else 4.0


def _explicit(shared: tuple[Job, Any], member: Member) -> tuple[Solved, Array]:
    job, patience = shared
    bdf_steps = 12 * job.rtol ** (-1 / 6)
    limit = jnp.where(job.method == 0, jnp.inf, patience * bdf_steps)
    state = jnp.where(job.method == 2, STIFF, RUNNING).astype(jnp.int32)
    start = Position(jnp.zeros(()), member.start, jnp.int32(0), state)
    controller = diffrax.PIDController(job.rtol, job.atol, norm=_root_mean_square)
    term = flow_term(job.flows[member.problem])
    theta, end = integrate(
        term, UnrolledTsit5(), controller, start, job.ts, None, job.max_steps, limit
    )
    return Solved(theta, end.t, end.steps, end.outcome, end.outcome == STIFF), end.y


def _implicit(job: Job, member: tuple[Array, Solved, Array]) -> Solved:
    problem, before, reached = member
    rtol, atol = jnp.maximum(_BDF_TIGHTENING * job.rtol, 1e-13), _BDF_TIGHTENING * job.atol
    solver = LowRankBDF(diffrax.VeryChord(rtol, atol, norm=_root_mean_square))
    controller = diffrax.PIDController(rtol, atol, norm=_root_mean_square, safety=0.8, factormax=2)
    state = jnp.where(before.stiff, RUNNING, before.outcome)
    start = Position(before.stop_time, reached, before.steps, state)
    term = flow_term(job.flows[problem])
    theta, end = integrate(term, solver, controller, start, job.ts, None, job.max_steps)
    theta = jnp.where((job.ts <= start.t)[:, None], before.theta, theta)
    return Solved(theta, end.t, end.steps, end.outcome, before.stiff)


def _root_mean_square(vector: Array) -> Float[Array, ""]:
    return jnp.sqrt(jnp.mean(jax.lax.square(vector)))
