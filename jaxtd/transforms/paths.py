"""The trajectories that T is fitted to, and the times at which they are saved."""

import math
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from ..base.checks import finite
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.regions import judged_times
from ..simulation.simulate import simulate
from .starts import Starts

TOLERANCE = 1e-4  # at its loosest
KINKED_TOLERANCE = 3e-7  # at its tightest with kinks, where each further digit costs threefold
_GRIDS = 4  # groups of starts, each saved at its own times, so that T sees all times
_TAIL_SHARE = 0.07  # of the times, for each unit of log t past the horizon
_TIMES = len(judged_times(1))


class TimeGrid(NamedTuple):
    """A distribution of times, by its distribution function `shares` at the logarithms `knots`."""

    knots: Float[np.ndarray, " knot"]
    shares: Float[np.ndarray, " knot"]

    @classmethod
    def logarithmic(cls, starts: Starts) -> Self:
        """Evenly in log t, from early in the transient to the horizon."""
        return cls(np.log([starts.first_time, starts.horizon]), np.array([0.0, 1.0]))

    @classmethod
    def following(
        cls, starts: Starts, gaps: Float[np.ndarray, "start time m"], arrival: float | None
    ) -> Self:
        """Densest where the `gaps` at the judged times change in ways that differ between starts.

        If TD reaches V* only after the horizon, the times go on to that `arrival`.
        """
        times = starts.times()
        knots = np.log([min(starts.first_time, times[1]) / 3, *times[1:]])
        changes = np.linalg.norm(np.diff(gaps - gaps.mean(axis=0), axis=1), axis=-1)
        arcs, spans = np.median(changes, axis=0), np.diff(knots)
        masses = 0.6 * arcs / (arcs.sum() or 1) + 0.4 * spans / spans.sum()
        if arrival and arrival > starts.horizon:
            knots = np.append(knots, np.log(arrival))
            masses = np.append(masses, _TAIL_SHARE * (knots[-1] - knots[-2]))
        return cls(knots, np.append(0, np.cumsum(masses)) / masses.sum())

    def drawn(self, count: int, intervals: int, random: np.random.Generator) -> np.ndarray:
        """For each group of `count` starts, 0 and then times of which the last is near the end."""
        groups = math.ceil(min(_GRIDS, count / 32))
        phases = (np.arange(groups)[:, None] + random.uniform(size=(groups, 1))) / groups
        shares = (np.arange(intervals) + phases) / (intervals - 0.5)
        slope = np.diff(self.knots)[-1] / np.diff(self.shares)[-1]
        logs = np.interp(shares, self.shares, self.knots) + slope * np.maximum(shares - 1, 0)
        return np.pad(np.exp(logs), ((0, 0), (1, 0)))


def region_points(
    td: GradientSystem, starts: Starts, group: np.ndarray, random: np.random.Generator
) -> Float[np.ndarray, "point m"]:
    """The points that some starts stand for: themselves, or their TD paths in random order."""
    if not starts.followed:
        return group
    grids = TimeGrid.logarithmic(starts).drawn(len(group), starts.intervals, random)
    paths = solved_paths(td, group, grids, "td", TOLERANCE)
    return random.permutation(paths[finite_rows(paths)].reshape(-1, paths.shape[-1]))


def solved_paths(
    td: GradientSystem, starts: np.ndarray, grids: np.ndarray, flow: str, tolerance: float
) -> np.ndarray:
    """Paths [start, time, m]. Start i of N is saved at the times of grid ⌊i·len(grids)/N⌋."""
    groups = np.arange(len(starts)) * len(grids) // len(starts)
    tolerance = tolerance if td.smoothness else max(tolerance, KINKED_TOLERANCE)
    # `simulate` takes atol as a share of θ's largest entry, where that is below 1.
    atol = tolerance * (4 * np.sqrt(np.mean(starts**2)) / np.abs(starts).max().clip(1e-150, 1) or 1)
    # Shorter grids repeat their last time, so that training and judging share one compiled solver.
    padded = np.pad(grids, ((0, 0), (0, max(_TIMES - grids.shape[1], 0))), "edge")
    solve = partial(simulate, td, flow=flow, rtol=tolerance, atol=atol, max_steps=step_limit(td))
    runs = [solve(starts[groups == i], ts, progress=False).theta for i, ts in enumerate(padded)]
    return np.concatenate(runs)[:, : grids.shape[1]]


def step_limit(td: GradientSystem) -> int:
    """The steps after which a solve counts as failed, so that hopeless starts cost little."""
    return 10_000 if td.smoothness else 200_000


def furthest(vectors: Float[np.ndarray, "start time m"]) -> Float[np.ndarray, " start"]:
    with np.errstate(over="ignore"):
        return np.sqrt(np.einsum("stm,stm->st", vectors, vectors)).max(axis=1)


def finite_rows(results: np.ndarray) -> np.ndarray:
    """An index for each start. Others replace those that failed, so that shapes never change."""
    finished = np.flatnonzero(finite(results))
    if not finished.size:
        raise ValueError(
            "No trajectory from the region reaches the horizon, so there is nothing to learn from. "
            "Each diverges or takes too many steps: try Trajectories with a shorter horizon."
        )
    return np.resize(finished, len(results))
