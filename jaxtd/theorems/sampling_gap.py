"""The ODE approximation of stochastic approximation: how closely sampled TD follows its flow."""

import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from ..analysis.claims import Assumption, Claim, all_met, holds
from ..analysis.equilibria import require_concrete
from ..base.checks import count, positive_number, real_numpy
from ..base.machine import require_memory
from ..dynamics.bracket import Field
from ..dynamics.images import transformed
from ..rules.td import TD
from ..sampling.sample import sample
from ..simulation.simulate import simulate
from .assumptions import checked_start

_SAVES = 20


def sampling_gap(
    td: TD,
    start: ArrayLike,
    horizon: float,
    step_sizes: ArrayLike,
    *,
    key: PRNGKeyArray,
    runs: int = 256,
    sampling: str | None = None,
    transform: Field | None = None,
) -> Claim:
    """Measure the gap between sampled runs and the flow, which shrinks like √α for small α.

    The gap is the root mean square over `runs` of ‖θₖ − θ(kα)‖, at its largest over 20 even times
    up to `horizon`. Each α is rounded so that whole steps reach those times. The bound is the
    largest gap/√α seen: an estimate, not a proof.

    Results: `step_sizes` as used, `gaps`, and `exponent`, the slope of log gap against log α.
    With a `transform` T, and z = θ + T(θ), also `transformed_gaps` and `transformed_exponent`, for
    sampled z against the flow's z. `from_gradient` and `transformed_from_gradient` are the largest
    distances of the runs' mean θ and z from the gradient flows that start at θ₀ and z₀: T brings
    the mean closer once α is small enough, but removes none of the noise.
    """
    require_concrete(td)
    theta, horizon = checked_start(td, start), positive_number("horizon", horizon)
    runs, sizes = count("runs", runs, 2), real_numpy("step_sizes", step_sizes)
    require_memory("The runs", 8 * theta.size * runs * _SAVES * sizes.size, "Lower runs.")
    if sizes.ndim != 1 or np.any(sizes <= 0) or np.any(sizes > horizon / _SAVES):
        raise ValueError(
            f"step_sizes must list positive numbers up to horizon/{_SAVES} = {horizon / _SAVES:g}, "
            f"not {step_sizes!r}."
        )
    counts = [_SAVES * round(horizon / (_SAVES * size)) for size in sizes.tolist()]
    if len(set(counts)) < 2:
        raise ValueError(
            f"step_sizes needs two different sizes to show a rate, not {step_sizes!r}."
        )
    transform = None if transform is None else td.checked_transform(transform)
    sizes, ts = horizon / np.array(counts), np.linspace(0, horizon, _SAVES + 1)
    starts = np.tile(theta, (runs, 1))
    sampled = [
        sample(td, starts, steps, size, key=key, sampling=sampling, save=_SAVES)
        for steps, size in zip(counts, sizes, strict=True)
    ]
    paths = [np.asarray(run.theta) for run in sampled]
    exact = np.asarray(simulate(td, theta, ts).theta)
    failures = np.isnan(paths).any(axis=(2, 3)).sum()
    name = "Sampled TD against its flow"
    assumptions = [
        holds("the flow reaches the horizon", np.isfinite(exact).all()),
        Assumption("no sampled run fails", failures, "≤", 0, estimated=True),
    ]
    if not all_met(assumptions):
        return Claim(name, assumptions)

    coordinates = {"": (paths, exact)}
    if transform is not None:
        # The flow is repeated to the shape of the runs, which saves compiling T again.
        together = *paths, np.broadcast_to(exact, paths[0].shape)
        *images, image = (np.asarray(transformed(transform, x)) for x in together)
        assumptions.append(
            holds("T is finite", all(np.isfinite(x).all() for x in (*images, image)))
        )
        coordinates["transformed_"] = images, image
    results: dict[str, np.ndarray | float] = {"step_sizes": sizes}
    for prefix, (paths, exact) in coordinates.items() if all_met(assumptions) else ():
        results[f"{prefix}gaps"] = gaps = np.array([_gap(path, exact) for path in paths])
        fit = np.polyfit(np.log(sizes), np.log(gaps), 1)[0] if gaps.all() else np.nan
        results[f"{prefix}exponent"] = fit
        if transform is not None:
            descent = np.asarray(simulate(td, exact[0, 0], ts, flow="gradient").theta)
            means = [_gap(path.mean(axis=0, keepdims=True), descent) for path in paths]
            results[f"{prefix}from_gradient"] = np.array(means)
    bound = np.max(results.get("gaps", np.nan) / np.sqrt(sizes))
    return Claim(name, assumptions, "gap / √α", bound, results=results, sense="mean")


def _gap(paths: np.ndarray, reference: np.ndarray) -> float:
    return np.sqrt(np.sum((paths - reference) ** 2, axis=-1).mean(axis=0).max())
