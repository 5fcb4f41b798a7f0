"""The split of a region into training, validation and test (held-out) starts."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from ..analysis.extent import Region, given_points
from ..base.checks import finite
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.regions import Box, Trajectories, judged_times

_DRAWN = 16384
_FEWEST = 8


class Starts(NamedTuple):
    """Shuffled θ. `followed` says whether the region is their trajectories, or just these points.

    `time_scale` is the usual E/‖𝒮‖², the time in which the gradient flow makes headway.
    `scattered` starts are pushed different ways by 𝒜, where nearby ones share a direction.
    Training trajectories are saved at `intervals` times from `first_time` to the horizon.
    `signature` is one θ of the region, with 𝒮 and 𝒜 there.
    """

    training: Float[np.ndarray, "training m"]
    validation: Float[np.ndarray, "validation m"]
    held_out: Float[np.ndarray, "held_out m"]
    followed: bool
    horizon: float
    time_scale: float
    independent: bool
    scattered: bool
    first_time: float
    intervals: int
    signature: Float[np.ndarray, "3 m"]

    def draw(self, count: int, random: np.random.Generator) -> Float[np.ndarray, "count m"]:
        """Starts to train on. Where parameters vary independently, each comes from any start.

        That makes new starts from the same distribution, so T can't memorise the given ones.
        """
        shape = (count, self.training.shape[1] if self.independent else 1)
        return np.take_along_axis(self.training, random.integers(len(self.training), size=shape), 0)

    def times(self) -> Float[np.ndarray, " time"]:
        """The times at which gain is measured."""
        return judged_times(self.horizon)


def split_region(td: GradientSystem, region: Region, random: np.random.Generator) -> Starts:
    """The starts in a `Box`, `Trajectories`, array of points or sampler `key -> θ`."""
    followed = isinstance(region, Trajectories)
    # A repeated start would be both trained on and held out.
    points = np.unique(_points(td, region, random), axis=0)
    if len(points) < _FEWEST:
        raise ValueError(
            f"The region has {len(points)} different starts, and learning needs at least {_FEWEST},"
            " since some are held out. Hundreds work far better: see jaxtd.nearby_starts."
        )
    # The split ignores the key, so that a T trained further is still judged on unseen starts.
    np.random.default_rng(0).shuffle(points)
    aside = min(max(len(points) // 8, 2), 128 if followed else 1024)
    held_out, validation, training = np.split(points, [aside, 2 * aside])
    energies, gradients, skews = jax.device_get(_fields(td.bare(), validation[:128]))
    require_finite(validation, energies, gradients, skews)
    speeds = np.sum(gradients**2, axis=-1)
    moving = speeds > 0
    scales = np.abs(energies[moving]) / speeds[moving] if moving.any() else np.ones(1)
    scale, slow = np.quantile(scales, [0.5, 0.9]).tolist()
    horizon = region.horizon if followed else 100 * slow
    scattered = bool(np.mean(skews.mean(axis=0) ** 2) < 0.7 * np.mean(skews**2))
    # Recombined, a user's own points could land where they left a gap.
    independent = (followed or isinstance(region, Box)) and _uncorrelated(training)
    first = max(min(horizon / 100, scale / 6), horizon * 1e-7)
    kind = independent, scattered, first, 23 if horizon < 5000 * first else 47
    # Where 𝒜 is largest, a file is most surely told from one for another problem.
    signature = np.stack([validation[:128], gradients, skews])[:, np.abs(skews).max(1).argmax()]
    return Starts(training, validation, held_out, followed, horizon, scale, *kind, signature)


def require_finite(points: np.ndarray, *fields: np.ndarray) -> None:
    """Refuse a region with a point at which one of `fields` is not finite."""
    if not (good := np.all([finite(field) for field in fields], axis=0)).all():
        bad = points[np.argmin(good)]
        raise ValueError(f"The TD field is not finite at θ = {bad}, which is in the region.")


def edge_points(box: Box, size: int, random: np.random.Generator) -> Float[np.ndarray, "point m"]:
    """Points that crowd to the box's edges, as polynomials need, and leave no chance gaps."""
    low, high = box.bounds(size)
    # Steps of these irrational lengths fill a cube evenly, however many are taken.
    root = np.roots([1, *[0] * (size - 1), -1, -1]).real.max()
    even = random.uniform(size=size) + np.arange(8192)[:, None] / root ** np.arange(1, size + 1)
    return low + (high - low) * np.sin(np.pi / 2 * (even % 1)) ** 2


def _points(td: GradientSystem, region: Region, random: np.random.Generator) -> np.ndarray:
    size = td.size
    count = int(np.clip(2**24 // size, 256, _DRAWN))
    if isinstance(region, Box):
        return random.uniform(*region.bounds(size), (count, size))
    if not callable(region):
        return given_points(td, region, None)
    drawn = []
    while sum(map(len, drawn)) < count:
        drawn.append(given_points(td, region, jax.random.key(random.integers(2**32))))
    return np.concatenate(drawn)


def _uncorrelated(points: np.ndarray) -> bool:
    """Whether the correlations between parameters are no larger than chance would make them."""
    varying = points[:2048, points[:2048].std(axis=0) > 0]
    count, size = varying.shape
    if count < 32 or size < 2:
        return False
    unit = (varying - varying.mean(axis=0)) / varying.std(axis=0) / count**0.5
    gram = unit.T @ unit if size < count else unit @ unit.T
    pairs = size * (size - 1) / 2
    chi_squared = (count - 1) * (np.sum(gram**2) - size) / 2
    return bool(chi_squared < pairs + 6 * (2 * pairs) ** 0.5)


@jax.jit
def _fields(td: GradientSystem, points: Array) -> tuple[Array, Array, Array]:
    return td.energy(points), td.gradient(points), td.skew(points)
