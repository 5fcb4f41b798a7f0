"""`compare`: does z = θ + T(θ) follow the gradient flow more closely than θ does?"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.lapack import map_rows
from .._jax.tracing import is_tracing
from .._jax.wrapped import Wrapped
from .._linalg.conjugate_residuals import pull_back
from ..base.checks import is_traced
from ..base.machine import require_memory
from ..dynamics.bracket import Field, bracket
from ..dynamics.bracket import remainder as exact_remainder
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.images import shifts_at
from ..solvers.outcome import Outcome
from .blocks import layout
from .comparison import Comparison
from .inputs import checked_flows, checked_starts, checked_times
from .run import Run
from .simulate import simulate

# A distance gives no gain within this many tolerances of 0, or this many estimated errors.
_TOLERANCES, _ERRORS = 100, 10
_TIGHTER = 30  # times, for the tolerances of a start that is solved again
_PROBES = 4


def compare(
    td: Flow | Sequence[Flow],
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

    z(t) is the image of the TD solution, so it needs no solve of its own. A start whose
    distances are near the solver's error is solved again more tightly, or gives no gain.

    Args:
        td, starts, ts, rtol, atol: as in `simulate`.
        transform: T, any JAX function of θ. For a list of problems, one T or a list of them.
        remainder: whether to evaluate R^h along the trajectories.
        options: `method`, `max_steps` and `progress`, as in `simulate`.
    """
    flows, axes = checked_flows(td)
    problems = [flow.gradient_system() for flow in flows]
    transforms = _checked_transforms(problems, transform)
    starts, ts = checked_starts(problems[0], axes, starts), checked_times(ts)
    if unknown := options.keys() - {"method", "max_steps", "progress"}:
        raise TypeError(f"compare got an unexpected argument {unknown.pop()!r}.")
    require_memory("The comparison", 7 * 8 * starts.size * len(ts), "Save fewer times or starts.")
    reasons = [problem.why_no_remainder() for problem in problems]
    reason = (reasons[0] if all(reasons) else None) if remainder else "it was not asked for."

    def measured(chosen: slice, starts: Any, rtol: Any, atol: Any) -> dict[str, Any]:
        solver = options | {"ts": ts, "rtol": rtol, "atol": atol}
        return _measured(problems[chosen], transforms[chosen], starts, not reason, solver)

    fields = measured(slice(None), starts, rtol, atol)
    if not is_traced(fields) and rtol >= _TIGHTER * 1e-14:
        tighter = functools.partial(measured, rtol=rtol / _TIGHTER, atol=atol / _TIGHTER)
        fields = _resolved(fields, starts, tighter)
    del fields["margin"], fields["stepped"]
    numpy: Any = jnp if is_traced(fields) else np
    fields = jax.device_put(jax.tree.map(lambda x: x if axes else numpy.asarray(x)[0], fields))
    return Comparison(ts=ts, why_no_remainder=reason, **fields)


def _measured(
    problems: list[GradientSystem],
    transforms: list[Wrapped],
    starts: Any,
    remainder: bool,
    solver: dict[str, Any],
) -> dict[str, Any]:
    """The arrays of a `Comparison`, each start's `margin`, and whether it was `stepped`."""
    solve = functools.partial(simulate, problems, **solver)
    runs = [solve(starts, flow=flow) for flow in ("td", "gradient")]
    shifts = [shifts_at(each, own) for each, own in zip(transforms, starts, strict=True)]
    numpy: Any = jnp if is_traced(shifts) else np
    moved = starts + numpy.stack(shifts)
    # A start where T is not finite is an outcome, so it must get past the check of the input.
    runs.append(solve(numpy.where(numpy.isfinite(moved), moved, starts), flow="gradient"))
    numpy = jnp if is_traced(runs) else np
    measure = _measure_with_remainder if remainder else _measure
    parts, times = [], len(runs[0].ts)
    for i, (each, wrapped) in enumerate(zip(problems, transforms, strict=True)):
        members = _members(runs, i, numpy)
        shared = (each.bare(), wrapped, runs[0].rtol, runs[0].atol)
        count, m = starts.shape[1:]
        cut = layout(
            is_tracing((shared, members)), count, max(1, 256 // times), 2**12 * times * (m + 256)
        )
        work = functools.partial(cut.apply, measure, shared)
        parts.append(cut.run(work, members, "Comparing", solver.get("progress")))
    fields = jax.tree.map(lambda *xs: numpy.stack(xs), *parts)
    names = ("td", "gradient", "gradient_from_z")
    fields |= {name: run.theta for name, run in zip(names, runs, strict=True)}
    errors = None if runs[0].error is None else numpy.stack([run.error for run in runs]).max(0)
    return fields | {"error": errors, "stepped": numpy.asarray(runs[0].steps) > 0}


def _resolved(
    fields: dict[str, Any], starts: np.ndarray, tighter: Callable[..., dict[str, Any]]
) -> dict[str, Any]:
    """`fields`, with a tighter solve for each start whose gain is in doubt and could be settled."""
    margin, kinked = fields["margin"], fields["error"] is not None
    # Without kinks the noise is only assumed, and a flow that magnifies errors can have more.
    least, most = (1.2 / _TIGHTER**0.5, 1) if kinked else (1.2 / _TIGHTER, 10)
    doubtful = fields["stepped"] & (least < margin) & (margin <= most)
    if doubtful.any():
        fields = jax.tree.map(np.array, fields)
    for i in np.flatnonzero(doubtful.any(axis=1)):
        rows = np.flatnonzero(doubtful[i])
        again = tighter(slice(i, i + 1), starts[None, i, rows])
        finished = again["outcome"][0] == Outcome.FINISHED
        for whole, part in zip(*map(jax.tree.leaves, (fields, again)), strict=True):
            whole[i, rows[finished]] = np.asarray(part)[0, finished]
    return fields


def _checked_transforms(problems: list[GradientSystem], transform: Any) -> list[Wrapped]:
    several = isinstance(transform, list | tuple)
    if several and len(transform) != len(problems):
        raise ValueError(
            f"There are {len(transform)} transformations for {len(problems)} problems."
        )
    each = transform if several else [transform]
    held = [Wrapped(problems[0].checked_transform(one)) for one in each]
    return held if several else held * len(problems)


def _members(runs: Sequence[Run], problem: int, numpy: Any) -> tuple[Any, ...]:
    outcomes = numpy.stack([numpy.asarray(run.outcome)[problem] for run in runs], axis=-1)
    errors = numpy.zeros(outcomes.shape)
    if runs[0].error is not None:
        errors = numpy.stack([numpy.asarray(run.error)[problem] for run in runs], axis=-1)
    return *(numpy.asarray(run.theta)[problem] for run in runs), outcomes, errors


def _measure(
    shared: tuple[GradientSystem, Wrapped, Any, Any], member: tuple[Array, ...]
) -> dict[str, Any]:
    """One start's distances and gains. `margin` is the least ratio of a distance to its noise."""
    _, wrapped, rtol, atol = shared
    theta, gradient, gradient_from_z, outcomes, errors = member
    transform, times = wrapped.unwrap(), len(theta)
    noise, gradient_noise, from_z_noise = (
        _noise(path, error, rtol, atol) for path, error in zip(member[:3], errors, strict=True)
    )
    # T can magnify the noise on its way to z or back to θ, so it is sent along at a few times.
    probed = theta[np.linspace(0, times - 1, _PROBES).astype(int)]
    probes = np.random.default_rng(0).normal(size=probed.shape)
    probes /= np.linalg.norm(probes, axis=-1, keepdims=True)

    points = jnp.concatenate([theta, probed, probed + noise * probes])
    z, still, nudged = jnp.split(points + map_rows(transform, points), [times, times + _PROBES])
    gaps = jnp.concatenate([z - gradient_from_z, from_z_noise * probes])
    pulled = map_rows(lambda row: pull_back(transform, *row), (points[: len(gaps)], gaps))
    before, after = _length(theta - gradient), _length(gaps[:times])
    in_theta, pulled_noise = jnp.split(_length(pulled), [times])
    margin = jnp.minimum(
        before.max() / jnp.maximum(noise, gradient_noise),
        after.max() / jnp.nanmax(_length(nudged - still), initial=from_z_noise),
    )
    # Where T collapses space the distance in θ is infinite, whatever the noise.
    own_margin = in_theta.max() / jnp.maximum(noise, pulled_noise.max())
    margin_in_theta = jnp.where(jnp.isinf(in_theta.max()), margin, jnp.minimum(margin, own_margin))

    outcome = outcomes[jnp.argmax(outcomes != Outcome.FINISHED)]
    broken = (outcome == Outcome.FINISHED) & ~jnp.isfinite(z).all()
    outcome = jnp.where(broken, jnp.int32(Outcome.NOT_FINITE), outcome)
    ok = outcome == Outcome.FINISHED
    return {
        "transformed": z,
        "distance": before,
        "transformed_distance": after,
        "distance_in_theta": in_theta,
        "gain": jnp.where(ok & (margin > 1), before.max() / after.max(), jnp.nan),
        "gain_in_theta": jnp.where(
            ok & (margin_in_theta > 1), before.max() / in_theta.max(), jnp.nan
        ),
        "outcome": outcome,
        "margin": jnp.where(ok, margin_in_theta, 0),
    } | dict.fromkeys(("remainder", "defect", "second_order"))


def _noise(path: Float[Array, "time m"], error: Array, rtol: Any, atol: Any) -> Float[Array, ""]:
    """The distance from a solve below which its error could falsify a gain."""
    path = jax.lax.stop_gradient(path)
    size = jnp.linalg.norm(path, axis=-1).max()
    floor = atol * jnp.minimum(jnp.abs(path).max(), 1) * path.shape[-1] ** 0.5
    return _TOLERANCES * (rtol * size + floor) + _ERRORS * error * jnp.maximum(size, 1)


def _length(gaps: Float[Array, "time m"]) -> Float[Array, " time"]:
    """Every gap is 0 at time 0, where a plain norm would make all derivatives NaN."""
    squares = jnp.sum(gaps**2, axis=-1)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _measure_with_remainder(
    shared: tuple[GradientSystem, Wrapped, Any, Any], member: tuple[Array, ...]
) -> dict[str, Any]:
    problem, transform = shared[0], shared[1].unwrap()
    gradient, skew = problem.gradient_at, problem.skew_at

    def at(theta: Array) -> Array:
        defect = skew(theta) - bracket(gradient, transform, theta)
        return jnp.stack([exact_remainder(gradient, skew, transform, theta), defect])

    # A list can hold h = 0 among other values. R^h is undefined there.
    scale = jnp.where(problem.h, problem.h, jnp.nan) ** 2
    whole, defect = map_rows(at, member[0]).swapaxes(0, 1) / scale
    parts = {"remainder": whole, "defect": defect, "second_order": whole - defect}
    return _measure(shared, member) | parts
