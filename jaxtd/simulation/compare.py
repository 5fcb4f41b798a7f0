"""`compare`: does z = θ + T(θ) follow the gradient flow more closely than θ does?"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.checks import is_traced
from ..base.lapack import map_rows
from ..base.machine import require_memory
from ..base.wrapped import Wrapped
from ..dynamics.bracket import Field, bracket
from ..dynamics.bracket import remainder as exact_remainder
from ..dynamics.images import shifts_at
from ..dynamics.td import TD
from ..solvers.outcome import Outcome
from .blocks import layout
from .comparison import Comparison
from .problems import Problem, checked_problems, checked_starts, checked_times
from .pull_back import pull_back
from .run import Run
from .simulate import simulate

_NOISE = 100  # a distance within this many tolerances may be the solver's error


def compare(
    td: TD | Sequence[TD],
    transform: Field | Sequence[Field],
    starts: Any,
    ts: Any,
    rtol: Any = 1e-8,
    atol: Any = 1e-10,
    *,
    remainder: bool = True,
    **options: Any,
) -> Comparison:
    """Solve TD from each θ₀, and the gradient flow from θ₀ and from z₀ = θ₀ + T(θ₀).

    z(t) is the image of the TD solution, so it needs no solve of its own.

    Args:
        td, starts, ts, rtol, atol: as in `simulate`.
        transform: T, any JAX function of θ. For a list of problems, one T or a list of them.
        remainder: whether to evaluate R^h along the trajectories.
        options: `method`, `max_steps` and `progress`, as in `simulate`.
    """
    problems, axes = checked_problems(td)
    transforms = _checked_transforms(problems, transform)
    starts, ts = checked_starts(problems[0], axes, starts), checked_times(ts)
    if unknown := options.keys() - {"method", "max_steps", "progress"}:
        raise TypeError(f"compare got an unexpected argument {unknown.pop()!r}.")
    require_memory("The comparison", 7 * 8 * starts.size * len(ts), "Save fewer times or starts.")
    reasons = [problem.why_no_remainder() for problem in problems]
    reason = (reasons[0] if all(reasons) else None) if remainder else "it was not asked for."

    solve = functools.partial(simulate, problems, ts=ts, rtol=rtol, atol=atol, **options)
    runs = [solve(starts, flow=flow) for flow in ("td", "gradient")]
    shifts = [shifts_at(each, own) for each, own in zip(transforms, starts, strict=True)]
    numpy: Any = jnp if is_traced(shifts) else np
    moved = starts + numpy.stack(shifts)
    # A start where T is not finite is an outcome, so it must get past the check of the input.
    runs.append(solve(numpy.where(numpy.isfinite(moved), moved, starts), flow="gradient"))
    numpy = jnp if is_traced(runs) else np
    errors = None if runs[0].error is None else numpy.stack([run.error for run in runs]).max(0)
    measure = _measure if reason else _measure_with_remainder
    parts = []
    for i, (each, wrapped) in enumerate(zip(problems, transforms, strict=True)):
        members = _members(runs, errors, i, numpy)
        shared = (Problem.of(each), wrapped, runs[0].rtol, runs[0].atol)
        count, m = starts.shape[1:]
        cut = layout((shared, members), count, max(1, 256 // len(ts)), 2**12 * len(ts) * (m + 256))
        work = functools.partial(cut.apply, measure, shared)
        parts.append(cut.run(work, members, "Comparing", options.get("progress")))
    fields = jax.tree.map(lambda *xs: numpy.stack(xs), *parts)
    names = ("td", "gradient", "gradient_from_z")
    fields |= {name: run.theta for name, run in zip(names, runs, strict=True)} | {"error": errors}
    fields = jax.device_put(jax.tree.map(lambda x: x if axes else numpy.asarray(x)[0], fields))
    return Comparison(ts=ts, why_no_remainder=reason, **fields)


def _checked_transforms(problems: list[TD], transform: Any) -> list[Wrapped]:
    several = isinstance(transform, list | tuple)
    if several and len(transform) != len(problems):
        raise ValueError(
            f"There are {len(transform)} transformations for {len(problems)} problems."
        )
    each = transform if several else [transform]
    held = [Wrapped(problems[0].checked_transform(one)) for one in each]
    return held if several else held * len(problems)


def _members(runs: Sequence[Run], errors: Any, problem: int, numpy: Any) -> tuple[Any, ...]:
    outcomes = numpy.stack([numpy.asarray(run.outcome)[problem] for run in runs], axis=-1)
    error = numpy.zeros(len(outcomes)) if errors is None else errors[problem]
    return *(numpy.asarray(run.theta)[problem] for run in runs), outcomes, error


def _measure(
    shared: tuple[Problem, Wrapped, Any, Any], member: tuple[Array, ...]
) -> dict[str, Any]:
    _, wrapped, rtol, atol = shared
    theta, gradient, gradient_from_z, outcomes, error = member
    transform = wrapped.unwrap()
    z = theta + map_rows(transform, theta)
    pulled = map_rows(lambda row: pull_back(transform, *row), (theta, z - gradient_from_z))
    before, after, in_theta = map(_length, (theta - gradient, z - gradient_from_z, pulled))
    outcome = outcomes[jnp.argmax(outcomes != Outcome.FINISHED)]
    broken = (outcome == Outcome.FINISHED) & ~jnp.isfinite(z).all()
    outcome = jnp.where(broken, jnp.int32(Outcome.NOT_FINITE), outcome)
    size = jnp.linalg.norm(theta, axis=-1).max()
    floor = atol * jnp.minimum(jnp.abs(theta).max(), 1) * theta.shape[-1] ** 0.5
    noise = _NOISE * (rtol * size + floor) + error * jnp.maximum(size, 1)
    resolved = (outcome == Outcome.FINISHED) & (before.max() > noise) & (after.max() > noise)
    return {
        "transformed": z,
        "distance": before,
        "transformed_distance": after,
        "distance_in_theta": in_theta,
        "gain": jnp.where(resolved, before.max() / after.max(), jnp.nan),
        "gain_in_theta": jnp.where(resolved, before.max() / in_theta.max(), jnp.nan),
        "outcome": outcome,
    } | dict.fromkeys(("remainder", "defect", "second_order"))


def _length(gaps: Float[Array, "time m"]) -> Float[Array, " time"]:
    """Every gap is 0 at time 0, where a plain norm would make all derivatives NaN."""
    squares = jnp.sum(gaps**2, axis=-1)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _measure_with_remainder(
    shared: tuple[Problem, Wrapped, Any, Any], member: tuple[Array, ...]
) -> dict[str, Any]:
    problem, transform = shared[0], shared[1].unwrap()
    gradient, skew = problem.gradient, problem.skew

    def at(theta: Array) -> Array:
        defect = skew(theta) - bracket(gradient, transform, theta)
        return jnp.stack([exact_remainder(gradient, skew, transform, theta), defect])

    # A list can hold h = 0 among other values. R^h is undefined there.
    scale = jnp.where(problem.h, problem.h, jnp.nan) ** 2
    whole, defect = map_rows(at, member[0]).swapaxes(0, 1) / scale
    parts = {"remainder": whole, "defect": defect, "second_order": whole - defect}
    return _measure(shared, member) | parts
