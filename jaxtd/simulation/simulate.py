"""`simulate`: check the input, pick the method, and spread the work."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._jax.frozen import frozen
from .._jax.tracing import is_tracing
from .._jax.wrapped import Wrapped
from ..base import checks, interrupts
from ..base.machine import require_memory
from ..dynamics.flow import Flow
from .blocks import Layout, layout
from .costs import Costs, member_bytes
from .derivatives import differentiable
from .inputs import Stack, checked_flows, checked_states, checked_times
from .kinks import kinked_block
from .linear import closed_form_block, propagators
from .run import Run
from .stepping import METHODS, Job, Member, Solved, step_block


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
    summary: Callable[[Float[Array, "time m"]], Any] | None = None,
    progress: bool | None = None,
) -> Run:
    """Follow a flow from each start at time 0, and save θ at the times `ts`.

    Args:
        td: a `TD`, any other rule or a `PerturbedGradient`, or a list of one kind and shape, which
            adds a first axis to the result.
        starts: [start, m], or [problem, start, m] to give each problem its own.
        ts: sorted times, none negative.
        flow: `"td"` for its own flow, or `"gradient"` for θ̇ = −𝒮(θ).
        rtol, atol: each step keeps its error in θᵢ near atol + rtol·|θᵢ|. A value function with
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
    problems = [each.ode(flow) for each in given]
    stack = Stack(problems)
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
    first, m = problems[0], problems[0].parameter_count
    kept = _kept(summary, len(problems) * count, (len(ts), size if summary is None else m))
    if count == 0:
        return _empty_run(first, job, (*axes, 0), kept, summary is not None)
    held = None if summary is None else Wrapped(frozen(summary, (len(ts), m)))
    members = Member(np.repeat(np.arange(len(problems)), count), starts.reshape(-1, size))  # pyright: ignore[reportArgumentType]
    cut, job, solve = _method(problems, job, members)

    def work(block: Member) -> Solved:
        solved = solve(job, block)
        if held is not None:
            solved = solved._replace(
                theta=cut.apply(_summarise, held, first.split(solved.theta)[0])
            )
        return solved

    joined = cut.run_anywhere(work, members, f"Solving {flow} flow", progress)
    if axes:
        numpy = cut.numpy
        joined = jax.tree.map(lambda x: numpy.asarray(x).reshape(-1, count, *x.shape[1:]), joined)
    return _run(first, job, joined, summary is not None)


def _method(
    problems: list[Flow], job: Job, members: Member
) -> tuple[Layout, Job, Callable[[Job, Member], Solved]]:
    """How the batch is cut, the job to give each block, and the function that solves one."""
    first, total, times = problems[0], len(members.problem), len(job.ts)
    traced = is_tracing((job, members))
    exact = METHODS[job.method] == "auto" and not traced
    if exact and (maps := propagators(problems, total // len(problems), np.asarray(job.ts))):
        trajectory = 8 * times * first.size
        cut = layout(traced, total, max(1, 2**22 // trajectory), 4 * trajectory)
        return cut, job, functools.partial(closed_form_block, cut, maps)
    if (small := [problem.reduced() for problem in problems])[0] is not first:
        first, job = small[0], job._replace(problems=Stack(small))
    memory = member_bytes(first, times)
    lanes, kinked = Costs.of(first).explicit_lanes, first.smoothness == 0
    # With kinks a few starts need many times the others' steps, and would hold up a wide batch.
    cut = layout(traced, total, max(1, lanes // 4) if kinked else lanes, memory)
    solve = functools.partial(step_block, cut)
    if kinked:
        solve = functools.partial(kinked_block, cut, METHODS[job.method])
    return cut, job, functools.partial(differentiable, solve) if cut.traced else solve


def _kept(summary: Any, count: int, shape: tuple[int, int]) -> Any:
    """The shapes kept of each start, refused if `count` of them would not fit in memory."""
    kept = jax.ShapeDtypeStruct(shape, np.float64)
    if summary is not None:
        complaint = f"summary must be a JAX function of one trajectory, of shape {shape}"
        kept = checks.output_shapes(summary, kept, complaint)
    require_memory(
        "The result",
        count * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept)),
        "Save fewer times or starts, or pass summary= to keep less of each trajectory.",
    )
    return kept


def _checked_tolerances(rtol: Any, atol: Any) -> tuple[Any, Any]:
    if checks.is_traced((rtol, atol)):
        return rtol, atol
    rtol, atol = checks.positive_number("rtol", rtol), checks.positive_number("atol", atol)
    if not 1e-14 <= rtol < 1:
        raise ValueError(f"rtol is {rtol:g}, but must be below 1 and, in float64, at least 1e-14.")
    return np.float64(rtol), np.float64(atol)


def _on_device(array: Any) -> Array:
    """`device_put` takes as long as a small solve, even for an array that is there already."""
    return array if isinstance(array, jax.Array) else jax.device_put(array)


def _summarise(summary: Wrapped, trajectory: Array) -> Any:
    return summary.unwrap()(trajectory)


def _run(flow: Flow, job: Job, solved: Solved, summarised: bool) -> Run:
    theta, auxiliary = (None, None) if summarised else flow.split(solved.theta)
    kept = {"theta": theta, "auxiliary": auxiliary, "summary": solved.theta if summarised else None}
    fields = jax.tree.map(_on_device, solved._asdict() | kept)
    return Run(ts=job.ts, rtol=job.rtol, atol=job.atol, **fields)


def _empty_run(flow: Flow, job: Job, axes: tuple[int, ...], kept: Any, summarised: bool) -> Run:
    theta = jax.tree.map(lambda x: jnp.zeros((*axes, *x.shape), x.dtype), kept)
    rest = (jnp.zeros(axes, dtype) for dtype in (float, jnp.int32, jnp.int32, bool))
    return _run(flow, job, Solved(theta, *rest), summarised)
