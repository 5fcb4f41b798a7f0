"""Solving for the trajectories that T is trained on."""

import math
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from ..base.checks import finite
from ..dynamics.regions import judged_times
from ..rules.td import TD
from ..simulation.simulate import simulate
from .starts import Starts

TOLERANCE = 1e-4  # at its loosest
KINKED_TOLERANCE = 3e-7  # at its tightest with kinks, where each further digit costs threefold
_GRIDS = 4  # groups of starts, each saved at its own times, so that T sees all times
_TIMES = len(judged_times(1))


def region_points(
    td: TD, starts: Starts, group: np.ndarray, random: np.random.Generator
) -> Float[np.ndarray, "point m"]:
    """The points that some starts stand for: themselves, or their TD paths in random order."""
    if not starts.followed:
        return group
    paths = solved_paths(td, group, time_grids(starts, len(group), random), "td", TOLERANCE)
    return random.permutation(paths[finite_rows(paths)].reshape(-1, paths.shape[-1]))


def time_grids(starts: Starts, count: int, random: np.random.Generator) -> np.ndarray:
    """Log-spaced times from early in the transient to just past the horizon, for each group."""
    first, intervals = starts.first_time, starts.intervals
    groups = math.ceil(min(_GRIDS, count / 64))
    phases = (np.arange(groups)[:, None] + random.uniform(size=(groups, 1))) / groups
    exponents = (np.arange(intervals) + phases) / (intervals - 1)
    return np.pad(first * (starts.horizon / first) ** exponents, ((0, 0), (1, 0)))


def solved_paths(td: TD, starts: np.ndarray, grids: np.ndarray, flow: str, tolerance: float) -> Any:
    """Paths [start, time, m]. Start i of N is saved at the times of grid ⌊i·len(grids)/N⌋."""
    groups = np.arange(len(starts)) * len(grids) // len(starts)
    tolerance = tolerance if td.value.smoothness else max(tolerance, KINKED_TOLERANCE)
    # `simulate` takes atol as a share of θ's largest entry, where that is below 1.
    atol = tolerance * (4 * np.sqrt(np.mean(starts**2)) / np.abs(starts).max().clip(1e-150, 1) or 1)
    # Shorter grids repeat their last time, so that training and judging share one compiled solver.
    padded = np.pad(grids, ((0, 0), (0, max(_TIMES - grids.shape[1], 0))), "edge")
    solve = partial(simulate, td, flow=flow, rtol=tolerance, atol=atol, max_steps=step_limit(td))
    runs = [solve(starts[groups == i], ts, progress=False).theta for i, ts in enumerate(padded)]
    return np.concatenate(runs)[:, : grids.shape[1]]


def step_limit(td: TD) -> int:
    """The steps after which a solve counts as failed, so that hopeless starts cost little."""
    return 10_000 if td.value.smoothness else 200_000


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
