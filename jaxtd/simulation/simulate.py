"""Initial value problems in batches: `simulate`, and the `Run` that it returns."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpy.typing import ArrayLike

from .._jax.frozen import frozen
from .._jax.tracing import is_tracing, unless_traced
from .._jax.wrapped import Wrapped
from ..base import checks, interrupts
from ..base.machine import require_memory
from ..dynamics.flow import Flow
from ..solvers.outcome import Outcome, tally
from ..solvers.stepper import Scalar
from .arguments import Stack, checked_flows, checked_states, checked_times
from .blocks import Layout
from .closed_form import closed_form_block, propagators
from .costs import Costs, member_bytes
from .derivatives import differentiable
from .kinks import kinked_block
from .stepping import METHODS, Job, Member, Solved, step_block

Summary = Callable[[Float[Array, "time m"]], PyTree[ArrayLike]]


class Run(eqx.Module):
    """Trajectories of one flow. With a list of problems, a problem axis comes before `start`.

    Attributes:
        ts: the saved times.
        theta: θ at those times, NaN after a start has failed. None if `summary` was given.
        auxiliary: likewise a rule's further state, θ̄ or w. None if it has none.
        summary: the value of `summary` for each start, or None.
        outcome: the `Outcome` of each start.
        stop_time: how far each start got.
        steps: the steps tried, 0 for a closed form. With kinks, those of the solve that was kept.
        stiff: whether BDF took over from Tsit5.
        rtol, atol: the tolerances.
        error: for a flow with kinks, an estimate of the worst ‖θ − θ_true‖ / max(‖θ‖, 1)
            at a saved time, from solves with other steps, or NaN if the first ran out of steps.
            Otherwise None.
    """

    ts: Float[Array, " time"]
    theta: Float[Array, "*problem start time m"]
    summary: PyTree[Array]
    outcome: Int[Array, "*problem start"]
    stop_time: Float[Array, "*problem start"]
    steps: Int[Array, "*problem start"]
    stiff: Bool[Array, "*problem start"]
    rtol: Float[Array, ""]
    atol: Float[Array, ""]
    error: Float[Array, "*problem start"] | None
    auxiliary: Float[Array, "*problem start time m"] | None = None

    @property
    def ok(self) -> Bool[Array, "*problem start"]:
        """Whether each start reached the last time."""
        return self.outcome == Outcome.FINISHED

    @unless_traced
    def __repr__(self) -> str:
        tolerances = f"rtol {float(np.max(self.rtol)):g}, atol {float(np.max(self.atol)):g}"
        return described("Run", self.ts, self.outcome, self.error, f"tolerances: {tolerances}")


@interrupts.watching()
def simulate(
    td: Flow | Sequence[Flow],
    starts: ArrayLike,
    ts: ArrayLike,
    flow: str = "td",
    rtol: ArrayLike = 1e-8,
    atol: ArrayLike = 1e-10,
    *,
    auxiliary: ArrayLike | None = None,
    method: str = "auto",
    max_steps: int = 200_000,
    summary: Summary | None = None,
    progress: bool | None = None,
) -> Run:
    """Follow a flow from each start at time 0, and save θ at the times `ts`.

    Args:
        td: a `TD`, any other rule or a `PerturbedGradient`, or a list of one kind and shape, which
            adds a first axis to the result.
        starts: [start, m], or [problem, start, m] to give each problem its own.
        ts: sorted times, none negative.
        flow: `"td"` for its own flow, or `"gradient"` for θ̇ = −𝒮(θ).
        rtol, atol: each step keeps its error in θᵢ near atol + rtol·|θᵢ|. A flow with
            kinks, such as ReLU's, gets half the digits: the whole path is solved to a relative
            error of √rtol, and `Run.error` estimates what was reached.
        auxiliary: where a rule's further state starts, if not at its default.
        method: `"auto"` takes a closed form, Tsit5 or BDF, whichever is fastest for each start.
            `"explicit"` forces Tsit5 and `"implicit"` BDF. These two apply the tolerances to
            each step even with kinks.
        max_steps: a start that needs more ends as `Outcome.STEP_LIMIT`.
        summary: a JAX function of one trajectory, whose value is kept instead of the trajectory.
        progress: show a bar. By default long work does so in a terminal.
    """
    given, axes = checked_flows(td)
    flows = [each.ode(flow) for each in given]
    stack = Stack(flows)
    starts, ts = checked_states(given, axes, starts, auxiliary), checked_times(ts)
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    rtol, atol = _checked_tolerances(rtol, atol)
    if not checks.is_traced(rtol):
        for each in given:
            each.require_accuracy(max(100 * cast(float, rtol), 1e-6))
    limit = np.int32(min(checks.count("max_steps", max_steps), 2**31 - 2))
    job = Job(stack, ts, rtol, atol, limit, METHODS.index(method))

    count, size = starts.shape[1:]
    first, m = flows[0], flows[0].parameter_count
    kept = _kept(summary, len(flows) * count, (len(ts), size if summary is None else m))
    if count == 0:
        return _empty_run(first, job, (*axes, 0), kept, summary is not None)
    held = None if summary is None else Wrapped(frozen(summary, (len(ts), m)))
    members = Member(np.repeat(np.arange(len(flows)), count), starts.reshape(-1, size))  # pyright: ignore[reportArgumentType]
    layout, job, solve = _method(flows, job, members, is_tracing((job, members, held)))

    def work(block: Member) -> Solved:
        solved = solve(job, block)
        if held is not None:
            solved = solved._replace(
                theta=layout.apply(_summarise, held, first.split(solved.theta)[0])
            )
        return solved

    joined = layout.run_anywhere(work, members, f"Solving {flow} flow", progress)
    if axes:
        numpy = layout.numpy
        joined = jax.tree.map(lambda x: numpy.asarray(x).reshape(-1, count, *x.shape[1:]), joined)
    return _run(first, job, joined, summary is not None)


def described(name: str, ts: Array, outcome: Array, error: Array | None, *details: str) -> str:
    """A result in words: how far it went, its outcomes, `details`, and any error estimate."""
    lines = [f"{name} to t = {float(np.max(np.asarray(ts))):g}: {tally(outcome)}", *details]
    if error is not None:
        worst = np.fmax.reduce(np.asarray(error), axis=None, initial=0)
        lines.append(f"the flow has kinks, which limit the accuracy: error about {worst:.1e}")
    return "\n  ".join(lines)


def _method(
    flows: list[Flow], job: Job, members: Member, traced: bool
) -> tuple[Layout, Job, Callable[[Job, Member], Solved]]:
    """The batch's layout, the job to give each block, and the function that solves one."""
    first, total, times = flows[0], len(members.flow), len(job.ts)
    exact = METHODS[job.method] == "auto" and not traced
    if exact and (maps := propagators(flows, total // len(flows), np.asarray(job.ts))):
        trajectory = 8 * times * first.size
        layout = Layout.of(traced, total, max(1, 2**22 // trajectory), 4 * trajectory)
        return layout, job, functools.partial(closed_form_block, layout, maps)
    if (small := [flow.reduced() for flow in flows])[0] is not first:
        first, job = small[0], job._replace(flows=Stack(small))
    memory = member_bytes(first, times)
    width, kinked = Costs.of(first).explicit_width, first.smoothness == 0
    # With kinks a few starts need many times the others' steps, and would hold up a wide batch.
    layout = Layout.of(traced, total, max(1, width // 4) if kinked else width, memory)
    solve = functools.partial(step_block, layout)
    if kinked:
        solve = functools.partial(kinked_block, layout, METHODS[job.method])
    return layout, job, functools.partial(differentiable, solve) if layout.traced else solve


def _kept(
    summary: Summary | None, count: int, shape: tuple[int, int]
) -> PyTree[jax.ShapeDtypeStruct]:
    """The shapes kept of each start, refused if `count` of them would not fit in memory."""
    kept = jax.ShapeDtypeStruct(shape, np.float64)
    if summary is not None:
        complaint = f"summary must be a JAX function of one trajectory, of shape {shape}"
        kept = checks.output_shapes(summary, kept, complaint)
    require_memory(
        "The result",
        count * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept)),
        "Save fewer times or starts, or pass summary= to keep less of each trajectory.",
        on_device=True,
    )
    return kept


def _checked_tolerances(rtol: ArrayLike, atol: ArrayLike) -> tuple[Scalar, Scalar]:
    if checks.is_traced((rtol, atol)):
        return cast(Scalar, rtol), cast(Scalar, atol)
    rtol, atol = checks.positive_number("rtol", rtol), checks.positive_number("atol", atol)
    if not 1e-14 <= rtol < 1:
        raise ValueError(f"rtol is {rtol:g}, but must be below 1 and, in float64, at least 1e-14.")
    return np.float64(rtol), np.float64(atol)


def _on_device(array: Array | np.ndarray) -> Array:
    """`device_put` takes as long as a small solve, even for an array that is there already."""
    return array if isinstance(array, jax.Array) else jax.device_put(array)


def _summarise(summary: Wrapped, trajectory: Array) -> PyTree[Array]:
    return summary.unwrap()(trajectory)


def _run(flow: Flow, job: Job, solved: Solved, summarised: bool) -> Run:
    theta, auxiliary = (None, None) if summarised else flow.split(solved.theta)
    kept = {"theta": theta, "auxiliary": auxiliary, "summary": solved.theta if summarised else None}
    fields = jax.tree.map(_on_device, solved._asdict() | kept)
    return Run(ts=job.ts, rtol=cast(Array, job.rtol), atol=cast(Array, job.atol), **fields)


def _empty_run(
    flow: Flow,
    job: Job,
    axes: tuple[int, ...],
    kept: PyTree[jax.ShapeDtypeStruct],
    summarised: bool,
) -> Run:
    theta = jax.tree.map(lambda x: jnp.zeros((*axes, *x.shape), x.dtype), kept)
    rest = (jnp.zeros(axes, dtype) for dtype in (float, jnp.int32, jnp.int32, bool))
    return _run(flow, job, Solved(theta, *rest), summarised)
