"""The data for each objective: how it is made, renewed during training, and validated."""

import dataclasses
from functools import partial
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._jax.lapack import map_rows
from ..._jax.padded import in_blocks
from ..._jax.wrapped import Wrapped
from ..._linalg.conjugate_residuals import pull_back
from ...base.checks import finite
from ...dynamics.bracket import Field
from ...dynamics.gradient_system import GradientSystem
from ...dynamics.images import shifts_at
from ...rules.td import TD
from ..paths import TOLERANCE, TimeGrid, finite_rows, furthest, region_points, solved_paths
from ..starts import Starts
from .invariance import keeping_equilibria
from .landmarks import Interpolation
from .losses import Penalties, Residual, Solved, Tracking
from .model import ShiftModel
from .sensitivity import ByKernel, sensitivity_for, stored_along
from .settings import Schedule

Tree = TypeVar("Tree")

_FLOWS = "td", "gradient"
_SAMPLE = 2048
_PROJECTED = 64  # landmarks, on which a chain of over four times as many states is tried
_FAITHFUL = 0.005  # of the gap between the flows, which that may cost
_TAIL, _TAIL_WEIGHT = 10, 0.2  # Training follows TD to V* for up to this many horizons.
_ARRIVED = 1e-8  # of the energy at the start


class Objective(Protocol):
    """One term of an objective. `interpolation` is None if the system has no states."""

    interpolation: Interpolation | None

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the θ that T will see, and a guess at T there, which set the network's scales."""
        ...

    def loss(self, transform: Wrapped | None) -> Residual | Tracking:
        """The loss, on new data made for the current T (None before training)."""
        ...

    def errors(self, transform: Wrapped) -> tuple[float, float]:
        """The relative error of T on the validation data (1 for T = 0), and the same in θ."""
        ...


def cast(tree: Tree, dtype: type) -> Tree:
    """`tree` with its floating-point arrays in `dtype`."""

    def leaf(x: object) -> object:
        floating = isinstance(x, Array | np.ndarray | np.generic) and jnp.issubdtype(
            x.dtype, jnp.floating
        )
        return jax.device_put(np.asarray(x, dtype)) if floating else x

    return jax.tree.map(leaf, tree)


class Equation:
    """The homological equation L(T) = 𝒜 at the points of the region."""

    def __init__(
        self,
        system: GradientSystem,
        starts: Starts,
        schedule: Schedule,
        random: np.random.Generator,
        weight: float = 1,
    ) -> None:
        self._system, self._starts, self._schedule, self._random = system, starts, schedule, random
        points = region_points(system, starts, starts.validation, random)[:_SAMPLE]
        self.interpolation = _interpolation(system, points, random)
        skews = in_blocks(system.skew, points)
        size = np.sqrt(np.mean(skews**2)) or np.float64(1)
        data = system.bare(), points[:512], skews[:512], size, np.float64(weight)
        self._checks = Residual(*cast(data, schedule.dtype), batch=schedule.points)  # pyright: ignore[reportArgumentType]

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        points = self._draw(_SAMPLE)
        # L magnifies T by the stiffest rate, which is some ten times the usual one.
        return points, 0.1 * self._starts.time_scale * in_blocks(self._system.skew, points)

    def loss(self, transform: Wrapped | None) -> Residual:
        points = self._draw(self._schedule.new_points)
        points, skews = cast((points, in_blocks(self._system.skew, points)), self._schedule.dtype)
        return dataclasses.replace(self._checks, points=points, skews=skews)

    def errors(self, transform: Wrapped) -> tuple[float, float]:
        error = float(_relative_residual(self._checks, transform))
        return error, error

    def _draw(self, count: int) -> Float[np.ndarray, "count m"]:
        group = self._starts.draw(count // 24 if self._starts.followed else count, self._random)
        points = region_points(self._system, self._starts, group, self._random)
        return np.resize(points, (count, points.shape[1]))


class Following:
    """z follows the gradient flow, with the skew part and T both multiplied by `scale`.

    As `scale` falls to 0 this becomes the PDE, integrated along its characteristics.
    """

    def __init__(
        self,
        system: GradientSystem,
        starts: Starts,
        schedule: Schedule,
        random: np.random.Generator,
        scale: float = 1,
        at_this_h: bool = True,
    ) -> None:
        self._system = system = system.with_h(scale * float(system.h))
        self._starts, self._schedule, self._random, self._scale = starts, schedule, random, scale
        checks, times = starts.validation[: schedule.checks], starts.times()[None]
        # The gap between the flows can be as small as h, and must stand clear of the error.
        tolerance = 1e-8 if scale != 1 or system.size * system.output_count < 1e5 else 1e-6
        paths, flows = (solved_paths(system, checks, times, x, tolerance) for x in _FLOWS)
        finished = finite_rows(flows - paths)
        self._check_paths, flows = paths[finished], flows[finished]
        gaps, sizes = flows - self._check_paths, np.maximum(furthest(self._check_paths), 1e-30)
        self._check_sizes = np.maximum(furthest(gaps), 1e-12 * sizes)
        # The targets are small differences of solutions, so their size sets the tolerance.
        relative = np.median(self._check_sizes / sizes)
        self._tolerance = float(np.clip(5 * TOLERANCE * relative, 1e-9, TOLERANCE))

        points = np.concatenate([self._check_paths, flows]).reshape(-1, system.size)
        self.interpolation = _interpolation(system, points, random)
        self._flows = self._cheapest_flows({"td": self._check_paths, "gradient": flows})
        self._arrival = self._time_of_arrival()
        self._grid = TimeGrid.following(starts, gaps, self._arrival)
        self._latest: Solved | None = None
        settings = schedule.settings
        size_weight = 0 if schedule.continued else settings.size_weight
        penalties = Penalties(
            *np.array([settings.theta_weight, settings.drift_weight, size_weight], float)
        )
        form = sensitivity_for(system, self.interpolation, settings.landmarks)
        # Landmarks that can't reproduce the flow can't move it either, so T(θ₀) is then held.
        unprojected = self._flows["td"] is system and system.output_count > 4 * _PROJECTED
        if unprojected and isinstance(form, ByKernel):
            form = None
        data = None, form, np.median(self._check_sizes) / scale, np.float64(scale)
        batch = schedule.starts, settings.batch_times
        self._loss = Tracking(*cast((*data, penalties), schedule.dtype), batch, at_this_h)  # pyright: ignore[reportArgumentType]

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        count = max(self._schedule.new_starts, 128 if self._system.smoothness else 64)
        paths, flows, _ = self._solved(None, count)
        chosen = tuple(self._random.integers(side, size=_SAMPLE) for side in paths.shape[:2])
        return paths[chosen], (flows[chosen] - paths[chosen]) / self._scale

    def loss(self, transform: Wrapped | None) -> Tracking:
        schedule, form = self._schedule, self._loss.sensitivity
        paths, flows, times = self._solved(form and transform, schedule.new_starts)
        weights = np.where(times > 1.3 * self._starts.horizon, _TAIL_WEIGHT, 1)
        data = cast((paths, (flows - paths) / self._scale, weights), schedule.dtype)
        stored = form and stored_along(form, *cast((flows, times), schedule.dtype))
        new = Solved(*data, stored)  # pyright: ignore[reportArgumentType]
        self._latest = jax.tree.map(self._renewed, new, self._latest or new)
        return dataclasses.replace(self._loss, solved=self._latest)

    def errors(self, transform: Wrapped) -> tuple[float, float]:
        z = self._moved(transform, self._check_paths)
        gaps = z - self._paths("gradient", z[:, 0], self._starts.times()[None])
        # Pulling back is costly, so it takes fewer points. In float32 it would often not converge.
        few = np.s_[: max(self._schedule.checks // 8, 12), :0:-3]
        pairs = self._check_paths[few], gaps[few]
        pulled = _pulled_back(cast(transform, np.float64), np.float64(self._scale), *pairs)

        def median(gaps: np.ndarray) -> float:
            errors = furthest(gaps) / self._check_sizes[: len(gaps)]
            return float(np.median(np.where(np.isfinite(errors), errors, 1e30)))

        return median(gaps), median(np.asarray(pulled))

    def finished(self, model: ShiftModel) -> Field:
        """`model`, made to keep the set where V = V* if that is a set of equilibria."""
        system = self._system
        if not isinstance(system, TD) or float(system.weight_decay):
            return model
        return keeping_equilibria(system, model, self._check_paths, bool(self._arrival))

    def _cheapest_flows(self, known: dict[str, np.ndarray]) -> dict[str, GradientSystem]:
        """Each flow, projected on a few states if that keeps the `known` trajectories."""
        system, times = self._system, self._starts.times()[None]
        whole = {"td": system, "gradient": system.with_h(0)}
        if not self.interpolation or not system.smoothness or system.output_count <= 4 * _PROJECTED:
            return whole
        found: dict[str, GradientSystem] = {}
        for name, flow in whole.items():
            assert isinstance(flow, TD)
            if (few := self.interpolation.projected(flow, _PROJECTED)) is None:
                return whole
            paths = solved_paths(few, known[name][:, 0], times, "td", self._tolerance)
            if not np.median(furthest(paths - known[name]) / self._check_sizes) < _FAITHFUL:
                return whole
            found[name] = few
        return found

    def _time_of_arrival(self) -> float | None:
        """The time by which TD usually has all but reached V*, if it does in a few horizons."""
        system, paths = self._system, self._check_paths
        if not isinstance(system, TD) or float(system.weight_decay) or not system.smoothness:
            return None
        first, last = (in_blocks(system.energy, paths[:, i]) for i in (0, -1))
        if not np.median(np.abs(last) / (np.abs(first) + 1e-300)) < 0.1:
            return None
        times = _TAIL * self._starts.times()
        paths = self._paths("td", paths[:, 0], times[None])
        paths = paths[finite(paths)]
        if not len(paths):
            return None
        energies = in_blocks(system.energy, paths.reshape(-1, system.size)).reshape(len(paths), -1)
        arrived = np.median(np.abs(energies) < _ARRIVED * np.abs(energies[:, :1]), axis=0) > 0.5
        return float(times[arrived.argmax()]) if arrived.any() else None

    def _renewed(self, new: Array, old: Array) -> Array:
        """The latest trajectories, of which there are always equally many."""
        shape = self._schedule.kept_starts, *new.shape[1:]
        return jax.device_put(np.resize(np.concatenate([new, old]), shape))

    def _paths(self, flow: str, starts: np.ndarray, grids: np.ndarray) -> np.ndarray:
        return solved_paths(self._flows[flow], starts, grids, "td", self._tolerance)

    def _moved(self, transform: Wrapped, points: np.ndarray) -> np.ndarray:
        rows = points.reshape(-1, points.shape[-1]).astype(self._schedule.dtype)
        shifts = in_blocks(partial(shifts_at, transform), rows, 64).reshape(points.shape)
        return points + self._scale * np.where(np.isfinite(shifts), shifts, 0).astype(float)

    def _solved(self, transform: Wrapped | None, count: int) -> tuple[np.ndarray, ...]:
        """TD from new starts θ₀, the gradient flow from their z₀, and the times of each."""
        starts = self._starts.draw(count, self._random)
        grids = self._grid.drawn(count, self._schedule.intervals, self._random)
        moved = starts if transform is None else self._moved(transform, starts)
        paths, flows = self._paths("td", starts, grids), self._paths("gradient", moved, grids)
        if transform is not None and not finite(flows).any():
            return self._solved(None, count)  # T has blown up, which validation will undo.
        kept = finite_rows(flows - paths)
        return paths[kept], flows[kept], grids[kept * len(grids) // count]


def _interpolation(
    system: GradientSystem, points: np.ndarray, random: np.random.Generator
) -> Interpolation | None:
    return Interpolation.fitted(system, points, random) if isinstance(system, TD) else None


@jax.jit
@jax.default_matmul_precision("highest")
def _relative_residual(loss: Residual, transform: Wrapped) -> Array:
    scale = loss.size / (jnp.sqrt(jnp.mean(loss.skews**2)) + 1e-30)
    return scale * loss.relative(transform.unwrap(), loss.points, loss.skews)


@jax.jit
def _pulled_back(transform: Wrapped, scale: Array, points: Array, gaps: Array) -> Array:
    def one(pair: tuple[Array, Array]) -> Array:
        return pull_back(lambda theta: scale * transform.unwrap()(theta), *pair)

    rows = tuple(x.reshape(-1, x.shape[-1]) for x in (points, gaps))
    return map_rows(one, rows, 1).reshape(gaps.shape)
