"""`simulate`: check the input, pick the method, and spread the work."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base import checks
from ..base.machine import require_memory
from ..base.wrapped import Wrapped
from ..dynamics.td import TD
from .derivatives import differentiable
from .linear import closed_form_block, closed_form_pays, propagators
from .problems import Stack, checked_problems, checked_starts, checked_times
from .run import Run
from .stepping import METHODS, Job, Member, Solved, step_block, stepping_layout

# Where the field jumps, tighter tolerances make the steps chatter without end.
_KINK_TOLERANCE = 1e-6


def simulate(
    td: TD | Sequence[TD],
    starts: Any,
    ts: Any,
    flow: str = "td",
    rtol: Any = 1e-8,
    atol: Any = 1e-10,
    *,
    method: str = "auto",
    max_steps: int = 200_000,
    summary: Callable[[Float[Array, "time m"]], Any] | None = None,
    progress: bool | None = None,
) -> Run:
    """Follow a flow from each start at time 0, and save θ at the times `ts`.

    Args:
        td: the problem, or a list of problems of one shape, which adds a first axis to the result.
        starts: [start, m], or [problem, start, m] to give each problem its own.
        ts: sorted times, none negative.
        flow: `"td"`, or `"gradient"` for θ̇ = −𝒮(θ).
        rtol, atol: each step keeps its error in θᵢ near atol + rtol·|θᵢ|.
        method: `"auto"` takes a closed form, Tsit5 or BDF, whichever is fastest for each start.
            `"explicit"` forces Tsit5 and `"implicit"` BDF.
        max_steps: a start that needs more ends as `Outcome.STEP_LIMIT`.
        summary: a JAX function of one trajectory, whose value is kept instead of the trajectory.
        progress: show a bar. By default long work does so in a terminal.
    """
    problems, axes = checked_problems(td)
    flows = [problem.flow(flow) for problem in problems]
    starts, ts = checked_starts(problems[0], axes, starts), checked_times(ts)
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    rtol, atol = _checked_tolerances(rtol, atol)
    kinked = problems[0].value.smoothness == 0
    if kinked:
        numpy: Any = jnp if checks.is_traced((rtol, atol)) else np
        rtol, atol = numpy.maximum(rtol, _KINK_TOLERANCE), numpy.maximum(atol, _KINK_TOLERANCE)
        method = "explicit" if method == "auto" else method
    limit = np.int32(min(checks.count("max_steps", max_steps), 2**31 - 2))
    job = Job(Stack(flows), ts, rtol, atol, limit, METHODS.index(method))

    count, size = starts.shape[1:]
    trajectory = jax.ShapeDtypeStruct((len(ts), size), np.float64)
    kept = trajectory if summary is None else jax.eval_shape(summary, trajectory)
    require_memory(
        "The result",
        len(flows) * count * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept)),
        "Save fewer times or starts, or pass summary= to keep less of each trajectory.",
    )
    if count == 0:
        return _empty_run(job, (*axes, 0), kept, summary is not None)

    members = Member(np.repeat(np.arange(len(flows)), count), starts.reshape(-1, size))  # pyright: ignore[reportArgumentType]
    layout = stepping_layout(job, flows[0], members)
    solve = functools.partial(step_block, layout)
    if layout.threads == 0:
        solve = functools.partial(differentiable, solve)
    elif method == "auto" and closed_form_pays(flows[0], len(flows), count, len(ts)):
        solve = functools.partial(closed_form_block, layout, propagators(flows, ts))

    def work(block: Member) -> tuple[Solved, Any]:
        solved, error = solve(job, block), None
        if kinked:
            coarse = solve(job._replace(rtol=10 * rtol, atol=10 * atol), block)
            error = layout.apply(_distance, None, (solved.theta, coarse.theta))
        if summary is not None:
            solved = solved._replace(theta=layout.apply(_summarise, Wrapped(summary), solved.theta))
        return solved, error

    joined = layout.run(work, members, f"Solving {flow} flow", progress)
    solved, error = jax.tree.map(
        lambda x: jax.device_put(x.reshape(*axes, count, *x.shape[1:])), joined
    )
    return _run(job, solved, error, summary is not None)


def _checked_tolerances(rtol: Any, atol: Any) -> tuple[Any, Any]:
    if checks.is_traced((rtol, atol)):
        return rtol, atol
    rtol, atol = checks.positive_number("rtol", rtol), checks.positive_number("atol", atol)
    if not 1e-14 <= rtol < 1:
        raise ValueError(f"rtol is {rtol:g}, but must be below 1 and, in float64, at least 1e-14.")
    return np.float64(rtol), np.float64(atol)


def _distance(_: None, pair: tuple[Array, Array]) -> Float[Array, ""]:
    fine, coarse = jax.lax.stop_gradient(pair)
    sizes = jnp.maximum(jnp.linalg.norm(fine, axis=-1), 1)
    return jnp.nanmax(jnp.linalg.norm(fine - coarse, axis=-1) / sizes)


def _summarise(summary: Wrapped, trajectory: Array) -> Any:
    return summary.unwrap()(trajectory)


def _run(job: Job, solved: Solved, error: Any, summarised: bool) -> Run:
    theta, summary = (None, solved.theta) if summarised else (solved.theta, None)
    fields = solved._asdict() | {"theta": theta, "summary": summary}
    return Run(ts=job.ts, rtol=job.rtol, atol=job.atol, error=error, **fields)


def _empty_run(job: Job, axes: tuple[int, ...], kept: Any, summarised: bool) -> Run:
    theta = jax.tree.map(lambda x: jnp.zeros((*axes, *x.shape), x.dtype), kept)
    rest = (jnp.zeros(axes, dtype) for dtype in (float, jnp.int32, jnp.int32, bool))
    return _run(job, Solved(theta, *rest), None, summarised)
