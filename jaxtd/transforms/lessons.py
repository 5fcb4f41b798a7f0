"""The data for each objective: how it is made, renewed during training, and validated."""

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
from .sensitivity import sensitivity_for
from .starts import Starts
from .transform import each

_GRIDS = 8  # groups of starts, each saved at its own times, so that T sees all times
_SAMPLE = 4096
BATCH, TIMES, TOL = 48, 5, 3e-5


class Lesson(Protocol):
    """One term of an objective."""

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the θ that T will see, and a guess at T there, which set the network's scales."""
        ...

    def loss(self, transform: Wrapped | None) -> Residual | Tracking:
        """The loss, with its data brought up to date for the current T (None before training)."""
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
    td: TD, starts: Starts, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled training and validation points of the region: the starts, or their TD paths."""
    if not starts.followed:
        return starts.training, starts.validation
    parts = []
    for group in (starts.training, starts.validation):
        paths = _solve(td, group, _grids(starts, len(group), random), "td", 1e-4)
        paths = paths[_finished(paths)]
        parts.append(random.permutation(paths.reshape(-1, paths.shape[-1])))
    return parts[0], parts[1]


class Equation:
    """L(T) = 𝒜 at the points of the region."""

    def __init__(
        self, td: TD, starts: Starts, dtype: Any, random: np.random.Generator, weight: float = 1
    ) -> None:
        points, checks = region_points(td, starts, random)
        skews = np.concatenate([td.skew(x) for x in np.split(points, range(512, len(points), 512))])
        size = np.sqrt(np.mean(skews**2)) or np.float64(1)
        batch = 256 if weight == 1 else 128
        data = td.flow("gradient"), points, skews, size, np.float64(weight)
        self._loss = Residual(*cast(data, dtype), batch=batch)
        self._checks = cast((checks[:512], td.skew(checks[:512])), dtype)
        self._sample = points[:_SAMPLE], starts.time_scale * skews[:_SAMPLE]

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        return self._sample

    def loss(self, transform: Wrapped | None) -> Residual:
        return self._loss

    def error(self, transform: Wrapped) -> float:
        return float(_relative_residual(self._loss, transform, *self._checks))


class Following:
    """z follows the gradient flow, for TD with the skew part and T both multiplied by `scale`.

    As `scale` falls to 0 this becomes the PDE, integrated along its characteristics.
    """

    def __init__(
        self, td: TD, starts: Starts, dtype: Any, random: np.random.Generator, scale: float = 1
    ) -> None:
        self._td, self._scale, self._dtype = td.with_h(scale * float(td.h)), scale, dtype
        self._random, self._times = random, starts.times()
        checks = starts.validation[: max(32, min(128, 2**15 // td.value.size))]
        paths = _solve(self._td, checks, self._times[None], "td", 1e-8)
        sizes = _furthest(_solve(self._td, checks, self._times[None], "gradient", 1e-8) - paths)
        finished = _finished(sizes)
        self._check_paths, self._check_sizes = paths[finished], np.maximum(sizes[finished], 1e-12)
        # The targets are small differences of solutions, so their size sets the tolerance.
        relative = np.median(self._check_sizes / np.maximum(_furthest(self._check_paths), 1e-12))
        self._tolerance = float(np.clip(3 * TOL * relative, 1e-9, TOL))
        self._grids = _grids(starts, len(starts.training), random)
        self._paths = _solve(self._td, starts.training, self._grids, "td", self._tolerance)
        self._starts = starts.training
        self._flows = self._gradient_flows(self._starts)
        sizes = _furthest(self._flows - self._paths)
        self._sizes = np.maximum(sizes, 0.1 * np.median(sizes[_finished(sizes)]) + 1e-12)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        starts = self._random.choice(_finished(self._sizes), _SAMPLE)
        chosen = starts, self._random.integers(self._paths.shape[1], size=_SAMPLE)
        return self._paths[chosen], (self._flows[chosen] - self._paths[chosen]) / self._scale

    def loss(self, transform: Wrapped | None) -> Tracking:
        value = self._td.value
        form = sensitivity_for(value.state_count, value.size) if value.smoothness else None
        if transform is not None and form is not None:
            moved = self._gradient_flows(self._moved(transform, self._starts))
            finished = np.isfinite(moved).all(axis=(1, 2))
            self._flows[finished] = moved[finished]
        # Starts that failed are replaced by others, so that the shapes never change.
        kept = np.resize(_finished(self._sizes), len(self._sizes))
        paths, flows, sizes = self._paths[kept], self._flows[kept], self._sizes[kept]
        data = self._td.flow("gradient"), paths, (flows - paths) / self._scale, sizes / self._scale
        descent, *data = cast(data, self._dtype)
        times = self._grids[kept * len(self._grids) // len(kept)]
        along = form and _sensitivities(form, descent, *cast((flows, times), self._dtype))
        batch, times = (BATCH, TIMES) if value.size <= 512 else (BATCH // 4, 2 * TIMES)
        return Tracking(descent, *data, along, batch, times)  # pyright: ignore[reportCallIssue]

    def error(self, transform: Wrapped) -> float:
        z = self._moved(transform, self._check_paths)
        flows = _solve(self._td, z[:, 0], self._times[None], "gradient", self._tolerance)
        errors = _furthest(z - flows) / self._check_sizes
        return float(np.median(np.where(np.isnan(errors), np.inf, errors)))

    def _moved(self, transform: Wrapped, points: np.ndarray) -> np.ndarray:
        shifts = np.asarray(each(transform, points.astype(self._dtype)), float)
        return points + self._scale * np.where(np.isfinite(shifts), shifts, 0)

    def _gradient_flows(self, starts: np.ndarray) -> np.ndarray:
        return _solve(self._td, starts, self._grids, "gradient", self._tolerance)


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
def _relative_residual(loss: Residual, transform: Wrapped, points: Array, skews: Array) -> Array:
    scale = loss.size / (jnp.sqrt(jnp.mean(skews**2)) + 1e-30)
    return scale * loss.relative(transform.unwrap(), points, skews)


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _sensitivities(form: Any, flow: Flow, paths: Array, times: Array) -> Any:
    lanes = max(1, min(len(paths), 2**14 // (flow.value.state_count * flow.value.size)))
    along = jax.lax.map(lambda pair: form.along(flow, *pair), (paths, times), batch_size=lanes)
    return jax.tree.map(jnp.nan_to_num, along)
