"""The data for each objective: how it is made, renewed during training, and validated."""

import dataclasses
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._jax.lapack import map_rows
from ..._jax.padded import in_blocks
from ..._jax.wrapped import Wrapped
from ..._linalg.conjugate_residuals import pull_back
from ...base.checks import finite
from ...dynamics.images import shifts_at
from ...rules.td import TD
from ..paths import TOLERANCE, finite_rows, furthest, region_points, solved_paths, time_grids
from ..starts import Starts
from .losses import Residual, Tracking
from .sensitivity import sensitivities, sensitivity_for
from .settings import Plan

_SAMPLE = 4096


class Objective(Protocol):
    """One term of an objective."""

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the θ that T will see, and a guess at T there, which set the network's scales."""
        ...

    def loss(self, transform: Wrapped | None) -> Residual | Tracking:
        """The loss, on new data made for the current T (None before training)."""
        ...

    def errors(self, transform: Wrapped) -> tuple[float, float]:
        """The relative error of T on the validation data (1 for T = 0), and the same in θ."""
        ...


def cast(tree: Any, dtype: Any) -> Any:
    """`tree` with its floating-point arrays in `dtype`."""

    def leaf(x: Any) -> Any:
        floating = hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)
        return jax.device_put(np.asarray(x, dtype)) if floating else x

    return jax.tree.map(leaf, tree)


class Equation:
    """L(T) = 𝒜 at the points of the region."""

    def __init__(
        self, td: TD, starts: Starts, plan: Plan, random: np.random.Generator, weight: float = 1
    ) -> None:
        self._td, self._starts, self._plan, self._random = td, starts, plan, random
        points = region_points(td, starts, starts.validation, random)[:_SAMPLE]
        skews = in_blocks(td.skew, points)
        size = np.sqrt(np.mean(skews**2)) or np.float64(1)
        data = td.flow("gradient"), points[:512], skews[:512], size, np.float64(weight)
        self._checks = Residual(*cast(data, plan.dtype), batch=plan.points)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        points = self._draw(_SAMPLE)
        # L magnifies T by the stiffest rate, which is some ten times the usual one.
        return points, 0.1 * self._starts.time_scale * in_blocks(self._td.skew, points)

    def loss(self, transform: Wrapped | None) -> Residual:
        points = self._draw(self._plan.new_points)
        points, skews = cast((points, in_blocks(self._td.skew, points)), self._plan.dtype)
        return dataclasses.replace(self._checks, points=points, skews=skews)

    def errors(self, transform: Wrapped) -> tuple[float, float]:
        error = float(_relative_residual(self._checks, transform))
        return error, error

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
        paths = solved_paths(self._td, checks, times, "td", 1e-8)
        gaps = solved_paths(self._td, checks, times, "gradient", 1e-8) - paths
        finished = finite_rows(gaps)
        self._check_paths = paths[finished]
        sizes = np.maximum(furthest(self._check_paths), 1e-30)
        self._check_sizes = np.maximum(furthest(gaps[finished]), 1e-12 * sizes)
        # The targets are small differences of solutions, so their size sets the tolerance.
        relative = np.median(self._check_sizes / sizes)
        self._tolerance = float(np.clip(3 * TOLERANCE * relative, 1e-9, TOLERANCE))

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        paths, flows, _ = self._solved(None, max(self._plan.new_starts, self._plan.checks))
        chosen = tuple(self._random.integers(side, size=_SAMPLE) for side in paths.shape[:2])
        return paths[chosen], (flows[chosen] - paths[chosen]) / self._scale

    def loss(self, transform: Wrapped | None) -> Tracking:
        plan, form = self._plan, sensitivity_for(self._td.value)
        paths, flows, times = self._solved(form and transform, plan.new_starts)
        size = np.median(self._check_sizes) / self._scale
        data = self._td.flow("gradient"), paths, (flows - paths) / self._scale, size
        descent, *data = cast(data, plan.dtype)
        along = form and sensitivities(form, descent, *cast((flows, times), plan.dtype))
        return Tracking(descent, *data, along, plan.starts, plan.times)  # pyright: ignore[reportCallIssue]

    def errors(self, transform: Wrapped) -> tuple[float, float]:
        z = self._moved(transform, self._check_paths)
        flows = solved_paths(
            self._td, z[:, 0], self._starts.times()[None], "gradient", self._tolerance
        )
        # Pulling back is costly, so it takes fewer starts. In float32 it would often not converge.
        few = np.s_[: max(self._plan.checks // 8, 8)]
        pairs = self._check_paths[few], (z - flows)[few]
        pulled = _pulled_back(cast(transform, np.float64), np.float64(self._scale), *pairs)

        def median(gaps: np.ndarray) -> float:
            errors = furthest(gaps) / self._check_sizes[: len(gaps)]
            return float(np.median(np.where(np.isfinite(errors), errors, 1e30)))

        return median(z - flows), median(np.asarray(pulled))

    def _moved(self, transform: Wrapped, points: np.ndarray) -> np.ndarray:
        rows = points.reshape(-1, points.shape[-1]).astype(self._plan.dtype)
        shifts = in_blocks(partial(shifts_at, transform), rows).reshape(points.shape).astype(float)
        return points + self._scale * np.where(np.isfinite(shifts), shifts, 0)

    def _solved(self, transform: Wrapped | None, count: int) -> tuple[np.ndarray, ...]:
        """TD from new starts θ₀, the gradient flow from their z₀, and the times of each."""
        starts = self._starts.draw(count, self._random)
        grids = time_grids(self._starts, count, self._random)
        moved = starts if transform is None else self._moved(transform, starts)
        paths = solved_paths(self._td, starts, grids, "td", self._tolerance)
        flows = solved_paths(self._td, moved, grids, "gradient", self._tolerance)
        if transform is not None and not finite(flows).any():
            return self._solved(None, count)  # T has blown up, which validation will undo.
        kept = finite_rows(flows - paths)
        return paths[kept], flows[kept], grids[kept * len(grids) // count]


@jax.jit
def _relative_residual(loss: Residual, transform: Wrapped) -> Array:
    scale = loss.size / (jnp.sqrt(jnp.mean(loss.skews**2)) + 1e-30)
    return scale * loss.relative(transform.unwrap(), loss.points, loss.skews)


@jax.jit
def _pulled_back(transform: Wrapped, scale: Array, points: Array, gaps: Array) -> Array:
    def one(pair: tuple[Array, Array]) -> Array:
        return pull_back(lambda theta: scale * transform.unwrap()(theta), *pair)

    rows = tuple(x.reshape(-1, x.shape[-1]) for x in (points, gaps))
    return map_rows(one, rows, 32).reshape(gaps.shape)
