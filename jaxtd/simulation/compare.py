"""The distance of θ, and of z = θ + T(θ), from the gradient flow: `compare` and its result."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple, TypedDict, Unpack, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpy.typing import ArrayLike

from .._jax.lapack import map_rows
from .._jax.tracing import is_tracing, unless_traced
from .._jax.wrapped import Wrapped
from .._linalg.conjugate_residuals import pull_back
from ..base.machine import require_memory
from ..dynamics.bracket import Field, bracket
from ..dynamics.bracket import remainder as exact_remainder
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.images import shifts_at
from ..solvers.outcome import Outcome
from .arguments import Starts, checked_flows, checked_starts, checked_times
from .blocks import Layout
from .simulate import Run, described, simulate

# A distance gives no gain within this many tolerances of 0, or this many estimated errors.
_TOLERANCES, _ERRORS = 100, 10
_TIGHTER = 30  # times, for the tolerances of a start that is solved again
_PROBES = 4

# The arrays of a `Comparison` by name, with each start's `margin` and whether it was `stepped`.
_Fields = dict[str, PyTree[Array]]


class Comparison(eqx.Module):
    """TD and its image z = θ + T(θ) beside the gradient flow g.

    With a list of problems, a problem axis comes before `start`.

    Attributes:
        ts: the saved times.
        td, transformed: θ(t), and z(t).
        gradient, gradient_from_z: g from θ₀, and g from z₀.
        distance: ‖θ − g(θ₀)‖.
        transformed_distance: ‖z − g(z₀)‖.
        distance_in_theta: ‖(I + DT)⁻¹(z − g(z₀))‖, which a T that shrinks space can't reduce.
        gain, gain_in_theta: the largest `distance` over the largest of each of those two. They
            are NaN for a start that failed, and where a distance is near the solver's error.
        remainder: the exact R^h along the trajectory, the sum of the next two.
        defect: −(L(T) − 𝒜)/h², the part due to T not solving the PDE.
        second_order: the rest, which would remain for an exact T.
        why_no_remainder: why those three are None, if they are.
        outcome: the `Outcome` of the first of a start's three solves that failed, if one did.
        error: as in `Run`, for a flow with kinks.
        flow_name: the class of the flow that θ follows, for the plots' legends.
    """

    ts: Float[Array, " time"]
    td: Float[Array, "*problem start time m"]
    transformed: Float[Array, "*problem start time m"]
    gradient: Float[Array, "*problem start time m"]
    gradient_from_z: Float[Array, "*problem start time m"]
    distance: Float[Array, "*problem start time"]
    transformed_distance: Float[Array, "*problem start time"]
    distance_in_theta: Float[Array, "*problem start time"]
    gain: Float[Array, "*problem start"]
    gain_in_theta: Float[Array, "*problem start"]
    remainder: Float[Array, "*problem start time m"] | None
    defect: Float[Array, "*problem start time m"] | None
    second_order: Float[Array, "*problem start time m"] | None
    outcome: Int[Array, "*problem start"]
    error: Float[Array, "*problem start"] | None
    why_no_remainder: str | None = eqx.field(static=True)
    flow_name: str = eqx.field(static=True, default="TD")

    @property
    def ok(self) -> Bool[Array, "*problem start"]:
        """Whether all three solves from each start reached the last time."""
        return self.outcome == Outcome.FINISHED

    @unless_traced
    def __repr__(self) -> str:
        details = [f"gain: {_spread(self.gain)}", f"gain in θ: {_spread(self.gain_in_theta)}"]
        if count := np.sum(np.asarray(self.ok) & np.isnan(np.asarray(self.gain_in_theta))):
            details.append(
                f"on {count:,} of the starts a distance is too near the solver's error to give a "
                "gain: a smaller rtol resolves it, unless it is 0"
            )
        if self.why_no_remainder:
            details.append(f"no remainder: {self.why_no_remainder}")
        return described("Comparison", self.ts, self.outcome, self.error, *details)


class SolverOptions(TypedDict, total=False):
    """The options of `simulate` that `compare` passes on."""

    method: str
    max_steps: int
    progress: bool | None


class _Shared(NamedTuple):
    """What the measurements of one system's starts have in common."""

    system: GradientSystem
    transform: Wrapped
    rtol: Float[Array, ""]
    atol: Float[Array, ""]


def compare(
    td: Flow | Sequence[Flow],
    transform: Field | Sequence[Field],
    starts: ArrayLike,
    ts: ArrayLike,
    rtol: ArrayLike = 1e-8,
    atol: ArrayLike = 1e-10,
    *,
    remainder: bool = True,
    **options: Unpack[SolverOptions],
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
    systems = [flow.gradient_system() for flow in flows]
    transforms = _checked_transforms(systems, transform)
    starts, ts = checked_starts(systems[0], axes, starts), checked_times(ts)
    if unknown := options.keys() - SolverOptions.__optional_keys__:
        raise TypeError(f"compare got an unexpected argument {unknown.pop()!r}.")
    size = 7 * 8 * starts.size * len(ts)
    require_memory("The comparison", size, "Save fewer times or starts.", on_device=True)
    reasons = [system.why_no_remainder() for system in systems]
    reason = (reasons[0] if all(reasons) else None) if remainder else "it was not asked for."

    traced = is_tracing((systems, transforms, starts, ts, rtol, atol))
    numpy = jnp if traced else np

    def measured(chosen: slice, starts: Starts, rtol: ArrayLike, atol: ArrayLike) -> _Fields:
        solve = functools.partial(simulate, systems[chosen], ts=ts, rtol=rtol, atol=atol, **options)
        runs = _three_runs(solve, transforms[chosen], starts, numpy)
        pairs = list(zip(systems[chosen], transforms[chosen], strict=True))
        return _measured(pairs, runs, not reason, traced, options.get("progress"))

    fields = measured(slice(None), starts, rtol, atol)
    if not traced and (tight := np.divide(rtol, _TIGHTER)) >= 1e-14:
        tighter = functools.partial(measured, rtol=tight, atol=np.divide(atol, _TIGHTER))
        fields = _resolved(fields, starts, tighter)
    del fields["margin"], fields["stepped"]
    fields = jax.device_put(jax.tree.map(lambda x: x if axes else numpy.asarray(x)[0], fields))
    return Comparison(ts=ts, why_no_remainder=reason, flow_name=type(flows[0]).__name__, **fields)


def _three_runs(
    solve: Callable[..., Run], transforms: list[Wrapped], starts: Starts, numpy: ModuleType
) -> list[Run]:
    """The system's own flow from θ₀, and the gradient flow from θ₀ and from z₀."""
    runs = [solve(starts, flow=flow) for flow in ("td", "gradient")]
    shifts = [shifts_at(each, own) for each, own in zip(transforms, starts, strict=True)]
    moved = starts + numpy.stack(shifts)
    # A start where T is not finite is an outcome, so it must get past the check of the input.
    return [*runs, solve(numpy.where(numpy.isfinite(moved), moved, starts), flow="gradient")]


def _measured(
    pairs: list[tuple[GradientSystem, Wrapped]],
    runs: list[Run],
    remainder: bool,
    traced: bool,
    progress: bool | None,
) -> _Fields:
    """The distances, gains and remainders along the three runs of each system and its T."""
    numpy: ModuleType = jnp if traced else np
    measure = _measure_with_remainder if remainder else _measure
    parts, (count, times, m) = [], runs[0].theta.shape[1:]
    layout = Layout.of(traced, count, max(1, 256 // times), 2**12 * times * (m + 256))
    for i, (system, transform) in enumerate(pairs):
        shared = _Shared(system.bare(), transform, runs[0].rtol, runs[0].atol)
        work = functools.partial(layout.apply, measure, shared)
        parts.append(layout.run(work, _members(runs, i, numpy), "Comparing", progress))
    fields = jax.tree.map(lambda *xs: numpy.stack(xs), *parts)
    names = ("td", "gradient", "gradient_from_z")
    fields |= {name: run.theta for name, run in zip(names, runs, strict=True)}
    errors = (
        None
        if runs[0].error is None
        else numpy.stack([cast(Array, run.error) for run in runs]).max(0)
    )
    return fields | {"error": errors, "stepped": numpy.asarray(runs[0].steps) > 0}


def _resolved(
    fields: _Fields, starts: Starts, tighter: Callable[[slice, Starts], _Fields]
) -> _Fields:
    """`fields`, with a tighter solve for each start whose distances are near their noise."""
    margin, kinked = fields["margin"], fields["error"] is not None
    # Without kinks the noise is only assumed, and a flow that magnifies errors can have more.
    least, most = (1.2 / _TIGHTER**0.5, 1) if kinked else (1.2 / _TIGHTER, 10)
    marginal = fields["stepped"] & (least < margin) & (margin <= most)
    if marginal.any():
        fields = jax.tree.map(np.array, fields)
    for i in np.flatnonzero(marginal.any(axis=1)):
        rows = np.flatnonzero(marginal[i])
        again = tighter(slice(i, i + 1), starts[None, i, rows])
        finished = again["outcome"][0] == Outcome.FINISHED
        for whole, part in zip(*map(jax.tree.leaves, (fields, again)), strict=True):
            whole[i, rows[finished]] = np.asarray(part)[0, finished]
    return fields


def _checked_transforms(
    systems: list[GradientSystem], transform: Field | Sequence[Field]
) -> list[Wrapped]:
    several = isinstance(transform, list | tuple)
    each = cast(Sequence[Field], transform if several else [transform])
    if several and len(each) != len(systems):
        raise ValueError(f"There are {len(each)} transformations for {len(systems)} problems.")
    held = [Wrapped(systems[0].checked_transform(one)) for one in each]
    return held if several else held * len(systems)


def _members(runs: Sequence[Run], index: int, numpy: ModuleType) -> tuple[Array, ...]:
    outcomes = numpy.stack([numpy.asarray(run.outcome)[index] for run in runs], axis=-1)
    errors = numpy.zeros(outcomes.shape)
    if runs[0].error is not None:
        errors = numpy.stack([numpy.asarray(run.error)[index] for run in runs], axis=-1)
    return *(numpy.asarray(run.theta)[index] for run in runs), outcomes, errors


def _measure(shared: _Shared, member: tuple[Array, ...]) -> _Fields:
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
    z, unperturbed, perturbed = jnp.split(
        points + map_rows(transform, points), [times, times + _PROBES]
    )
    gaps = jnp.concatenate([z - gradient_from_z, from_z_noise * probes])
    pulled = map_rows(lambda row: pull_back(transform, *row), (points[: len(gaps)], gaps))
    before, after = _length(theta - gradient), _length(gaps[:times])
    in_theta, pulled_noise = jnp.split(_length(pulled), [times])
    margin = jnp.minimum(
        before.max() / jnp.maximum(noise, gradient_noise),
        after.max() / jnp.nanmax(_length(perturbed - unperturbed), initial=from_z_noise),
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


def _noise(
    path: Float[Array, "time m"], error: Array, rtol: Array, atol: Array
) -> Float[Array, ""]:
    """The distance from a solve below which its error could falsify a gain."""
    path = jax.lax.stop_gradient(path)
    size = jnp.linalg.norm(path, axis=-1).max()
    floor = atol * jnp.minimum(jnp.abs(path).max(), 1) * path.shape[-1] ** 0.5
    return _TOLERANCES * (rtol * size + floor) + _ERRORS * error * jnp.maximum(size, 1)


def _length(gaps: Float[Array, "time m"]) -> Float[Array, " time"]:
    """Every gap is 0 at time 0, where a plain norm would make all derivatives NaN."""
    squares = jnp.sum(gaps**2, axis=-1)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _measure_with_remainder(shared: _Shared, member: tuple[Array, ...]) -> _Fields:
    system, transform = shared.system, shared.transform.unwrap()
    gradient, skew = system.gradient_at, system.skew_at

    def at(theta: Array) -> Array:
        defect = skew(theta) - bracket(gradient, transform, theta)
        return jnp.stack([exact_remainder(gradient, skew, transform, theta), defect])

    # A list can hold h = 0 among other values. R^h is undefined there.
    scale = jnp.where(system.h, system.h, jnp.nan) ** 2
    whole, defect = map_rows(at, member[0]).swapaxes(0, 1) / scale
    parts = {"remainder": whole, "defect": defect, "second_order": whole - defect}
    return _measure(shared, member) | parts


def _spread(gains: Array) -> str:
    every = np.asarray(gains).ravel()
    known = every[~np.isnan(every)]
    if known.size == 0:
        return "none, since no start finished with distances above the solver's error"
    missing = f" ({every.size - known.size} starts give none)" if known.size < every.size else ""
    return f"median {np.median(known):.3g}, from {known.min():.3g} to {known.max():.3g}{missing}"
