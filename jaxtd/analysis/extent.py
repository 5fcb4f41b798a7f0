"""Sampling a region of θ, and testing whether a point or an affine subspace meets it."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from .._jax.frozen import Frozen
from .._jax.lapack import map_rows
from .._linalg.convex import hull_contains_origin, subspace_meets_box
from ..base.checks import complaining
from ..base.randomness import generator_or_fixed
from ..dynamics.flow import Flow
from ..dynamics.regions import Box, Trajectories, judged_times
from ..simulation.simulate import simulate

Region = Box | Trajectories | ArrayLike | Callable[[PRNGKeyArray], Array]

_POINTS = 1024  # the most that are sampled from a region
_FOLLOWED = 32  # how many of its trajectories are solved
_TOUCHING = 1e-7  # a distance, relative to the region's size, that counts as none


class Extent(NamedTuple):
    """A region with sample `points` in random order. It is `box`, or else what `cloud` covers."""

    points: Float[np.ndarray, "point m"]
    cloud: Float[np.ndarray, "cloud m"]
    box: tuple[np.ndarray, np.ndarray] | None

    @property
    def size(self) -> float:
        """A length that is typical of the region."""
        return float(np.linalg.norm(np.ptp(self.points, axis=0)) or np.abs(self.points).max() or 1)

    def meets(self, theta: Float[np.ndarray, " m"], free: np.ndarray | None = None) -> bool:
        """Whether it holds θ, or any point reached from θ along the orthonormal columns `free`."""
        free = np.zeros((len(theta), 0)) if free is None else free
        if free.shape[1] == len(theta):
            return True
        if self.box is not None:
            low, high = (edge - theta for edge in self.box)
            width = np.min(self.box[1] - self.box[0])
            near = _TOUCHING * width + 1e-13 * np.abs(theta).max()
            return subspace_meets_box(free, (low - near) / width, (high + near) / width)
        across, near = _complement(free), _TOUCHING * self.size
        if np.linalg.norm((self.points - theta) @ across, axis=1).min() <= near:
            return True
        return _surrounds_origin((self.cloud - theta) @ across, near)

    def avoids(self, theta: Float[np.ndarray, " m"], free: np.ndarray) -> bool:
        """Whether it clearly misses those points: not even its convex hull holds one."""
        if self.meets(theta, free):
            return False
        points = np.vstack([self.points, self.cloud]) - theta
        return self.box is not None or not hull_contains_origin(points @ _complement(free))


def extent_of(td: Flow, region: Region, key: PRNGKeyArray | None) -> Extent:
    """Sample a `Box`, `Trajectories`, an array of points [..., m] or a sampler `key -> θ`."""
    random = generator_or_fixed(key)
    if isinstance(region, Box):
        low, high = region.bounds(td.parameter_count)
        points = random.uniform(low, high, (_POINTS, len(low)))
        return Extent(points, points, (low, high))
    cloud = given_points(td, region, key)
    points = cloud[random.permutation(len(cloud))[:_POINTS]]
    if isinstance(region, Trajectories):
        ts = judged_times(region.horizon)
        run = simulate(td, points[:_FOLLOWED], ts)
        paths = np.asarray(run.theta).reshape(-1, td.parameter_count)
        points = random.permutation(paths[np.isfinite(paths).all(axis=1)])
    return Extent(points, cloud, None)


def given_points(
    td: Flow, region: Region, key: PRNGKeyArray | None
) -> Float[np.ndarray, "point m"]:
    """The points that define `region`, refused unless they fit the problem. Nothing is solved."""
    if isinstance(region, Box):
        return np.stack(region.bounds(td.parameter_count))
    if isinstance(region, Trajectories):
        region = region.starts
    elif callable(region):
        key = jax.random.key(0) if key is None else key
        with complaining("region must be a JAX function of one key"):
            sampler = Frozen.lifted(region, key)
        region = _drawn(sampler, key)
    points = np.asarray(td.checked("region", cast(ArrayLike, region))).reshape(
        -1, td.parameter_count
    )
    if not len(points):
        raise ValueError("region is empty: it needs at least one point.")
    return points


@jax.jit
def _drawn(sampler: Frozen, key: PRNGKeyArray) -> Float[Array, "point m"]:
    return map_rows(sampler, jax.random.split(key, _POINTS))


def _complement(free: np.ndarray) -> np.ndarray:
    return np.linalg.qr(free, "complete")[0][:, free.shape[1] :]


def _surrounds_origin(cloud: Float[np.ndarray, "point m"], near: float) -> bool:
    """Whether 0 is in the convex hull of its neighbours, and not in a hole between them."""
    distances = np.linalg.norm(cloud, axis=1)
    if distances.min() <= near or len(cloud) == 1:
        return bool(distances.min() <= near)
    neighbours = cloud[np.argsort(distances)[: 8 * (cloud.shape[1] + 1)]]
    spacing = np.partition(cdist(neighbours, cloud), 1, axis=1)[:, 1]
    return bool(distances.min() <= 3 * np.median(spacing)) and hull_contains_origin(neighbours)
