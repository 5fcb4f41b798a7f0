"""The data for each objective: how it is made, renewed during training, and validated."""

import dataclasses
import functools
import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.wrapped import Wrapped
from ..dynamics.flow import Flow
from ..dynamics.td import TD
from ..simulation.simulate import simulate
from .losses import Residual, Tracking
from .plan import Plan
from .sensitivity import sensitivity_for
from .starts import Starts
from .transform import each

_GRIDS = 4  # groups of starts, each saved at its own times, so that T sees all times
_SAMPLE = 4096
_TOLERANCE = 1e-4  # of the solves that make training data


class Lesson(Protocol):
    """One term of an objective."""

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the θ that T will see, and a guess at T there, which set the network's scales."""
        ...

    def loss(self, transform: Wrapped | None) -> Residual | Tracking:
        """The loss, on new data made for the current T (None before training)."""
        ...

    def error(self, transform: Wrapped) -> float:
        """The relative error of T on the validation data: 1 for T = 0."""
        ...


def cast(tree: Any, dtype: Any) -> Any:
    """`tree` with its floating-point arrays in `dtype`."""

    def leaf(x: Any) -> Any:
        floating = hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)
        return jax.device_put(np.asarray(x, dtype)) if floating else x

    return jax.tree.map(leaf, tree)


def region_points(
    td: TD, starts: Starts, group: np.ndarray, random: np.random.Generator
) -> Float[np.ndarray, "point m"]:
    """The points that some starts stand for: themselves, or their TD paths in random order."""
    if not starts.followed:
        return group
    paths = _solve(td, group, _grids(starts, len(group), random), "td", _TOLERANCE)
    return random.permutation(paths[_finished(paths)].reshape(-1, paths.shape[-1]))


class Equation:
    """L(T) = 𝒜 at the points of the region."""

    def __init__(
        self, td: TD, starts: Starts, plan: Plan, random: np.random.Generator, weight: float = 1
    ) -> None:
        self._td, self._starts, self._plan, self._random = td, starts, plan, random
        points = region_points(td, starts, starts.validation, random)[:_SAMPLE]
        skews = np.asarray(td.skew(points))
        size = np.sqrt(np.mean(skews**2)) or np.float64(1)
        data = td.flow("gradient"), points[:512], skews[:512], size, np.float64(weight)
        self._checks = Residual(*cast(data, plan.dtype), batch=plan.points)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        points = self._draw(_SAMPLE)
        # L magnifies T by the stiffest rate, which is some ten times the usual one.
        return points, 0.1 * self._starts.time_scale * np.asarray(self._td.skew(points))

    def loss(self, transform: Wrapped | None) -> Residual:
        points = self._draw(self._plan.new_points)
        points, skews = cast((points, self._td.skew(points)), self._plan.dtype)
        return dataclasses.replace(self._checks, points=points, skews=skews)

    def error(self, transform: Wrapped) -> float:
        return float(_relative_residual(self._checks, transform))

    def _draw(self, count: int) -> Float[np.ndarray, "count m"]:
        group = self._starts.draw(count // 24 if self._starts.followed else count, self._random)
        points = region_points(self._td, self._starts, group, self._random)
        return np.resize(points, (count, points.shape[1]))


class Following:
    """z follows the gradient flow, for TD with the skew part and T both multiplied by `scale`.

    As `scale` falls to 0 this becomes the PDE, integrated along its characteristics.
    """

    def __init__(
        self, td: TD, starts: Starts, plan: Plan, random: np.random.Generator, scale: float = 1
    ) -> None:
        self._td, self._scale = td.with_h(scale * float(td.h)), scale
        self._starts, self._plan, self._random = starts, plan, random
        checks, times = starts.validation[: plan.checks], starts.times()[None]
        paths = _solve(self._td, checks, times, "td", 1e-8)
        gaps = _solve(self._td, checks, times, "gradient", 1e-8) - paths
        finished = _finished(gaps)
        self._check_paths = paths[finished]
        self._check_sizes = np.maximum(_furthest(gaps[finished]), 1e-12)
        # The targets are small differences of solutions, so their size sets the tolerance.
        relative = np.median(self._check_sizes / np.maximum(_furthest(self._check_paths), 1e-12))
        self._tolerance = float(np.clip(3 * _TOLERANCE * relative, 1e-9, _TOLERANCE))

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        paths, flows, _ = self._solved(None, max(self._plan.new_starts, self._plan.checks))
        chosen = tuple(self._random.integers(side, size=_SAMPLE) for side in paths.shape[:2])
        return paths[chosen], (flows[chosen] - paths[chosen]) / self._scale

    def loss(self, transform: Wrapped | None) -> Tracking:
        value, plan = self._td.value, self._plan
        form = sensitivity_for(value.state_count, value.size) if value.smoothness else None
        paths, flows, times = self._solved(form and transform, plan.new_starts)
        size = np.median(self._check_sizes) / self._scale
        data = self._td.flow("gradient"), paths, (flows - paths) / self._scale, size
        descent, *data = cast(data, plan.dtype)
        along = form and _sensitivities(form, descent, *cast((flows, times), plan.dtype))
        return Tracking(descent, *data, along, plan.starts, plan.times)  # pyright: ignore[reportCallIssue]

    def error(self, transform: Wrapped) -> float:
        z = self._moved(transform, self._check_paths)
        flows = _solve(self._td, z[:, 0], self._starts.times()[None], "gradient", self._tolerance)
        errors = _furthest(z - flows) / self._check_sizes
        return float(np.median(np.where(np.isnan(errors), np.inf, errors)))

    def _moved(self, transform: Wrapped, points: np.ndarray) -> np.ndarray:
        shifts = np.asarray(each(transform, points.astype(self._plan.dtype)), float)
        return points + self._scale * np.where(np.isfinite(shifts), shifts, 0)

    def _solved(self, transform: Wrapped | None, count: int) -> tuple[np.ndarray, ...]:
        """TD from new starts θ₀, the gradient flow from their z₀, and the times of each."""
        starts = self._starts.draw(count, self._random)
        grids = _grids(self._starts, count, self._random)
        moved = starts if transform is None else self._moved(transform, starts)
        paths = _solve(self._td, starts, grids, "td", self._tolerance)
        flows = _solve(self._td, moved, grids, "gradient", self._tolerance)
        # Starts that failed are replaced by others, so that the shapes never change.
        kept = np.resize(_finished(flows - paths), count)
        return paths[kept], flows[kept], grids[kept * len(grids) // count]


def _grids(starts: Starts, count: int, random: np.random.Generator) -> np.ndarray:
    """Log-spaced times from early in the transient to just past the horizon, for each group."""
    first = max(min(starts.horizon / 100, starts.time_scale / 6), starts.horizon * 1e-7)
    intervals = 23 if starts.horizon < 5000 * first else 47
    groups = math.ceil(min(_GRIDS, count / 64))
    phases = (np.arange(groups)[:, None] + random.uniform(size=(groups, 1))) / groups
    exponents = (np.arange(intervals) + phases) / (intervals - 1)
    return np.pad(first * (starts.horizon / first) ** exponents, ((0, 0), (1, 0)))


def _solve(td: TD, starts: np.ndarray, grids: np.ndarray, flow: str, tolerance: float) -> Any:
    """Paths [start, time, m]. Start i of N is saved at the times of grid ⌊i·len(grids)/N⌋."""
    groups = np.arange(len(starts)) * len(grids) // len(starts)
    atol = tolerance * (np.sqrt(np.mean(starts**2)) * 4 or 1)
    runs = [
        simulate(td, starts[groups == i], ts, flow, tolerance, atol, progress=False).theta
        for i, ts in enumerate(grids)
    ]
    return np.concatenate(runs)


def _furthest(vectors: Float[np.ndarray, "start time m"]) -> Float[np.ndarray, " start"]:
    with np.errstate(over="ignore"):
        return np.sqrt(np.einsum("stm,stm->st", vectors, vectors)).max(axis=1)


def _finished(results: np.ndarray) -> np.ndarray:
    """The indices of the starts whose results are all finite."""
    finished = np.flatnonzero(np.isfinite(results).reshape(len(results), -1).all(axis=1))
    if not finished.size:
        raise ValueError(
            "No trajectory from the region reaches the horizon, so there is nothing to learn from. "
            "jaxtd.simulate says why each stops; try Trajectories with a shorter horizon."
        )
    return finished


@jax.jit
def _relative_residual(loss: Residual, transform: Wrapped) -> Array:
    scale = loss.size / (jnp.sqrt(jnp.mean(loss.skews**2)) + 1e-30)
    return scale * loss.relative(transform.unwrap(), loss.points, loss.skews)


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _sensitivities(form: Any, flow: Flow, paths: Array, times: Array) -> Any:
    lanes = max(1, min(len(paths), 2**14 // (flow.value.state_count * flow.value.size)))
    along = jax.lax.map(lambda pair: form.along(flow, *pair), (paths, times), batch_size=lanes)
    return jax.tree.map(jnp.nan_to_num, along)
