"""A region as points that stand for it, and whether an equilibrium lies in it."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize
from jaxtyping import Float, PRNGKeyArray
from scipy.spatial.distance import cdist

from ..dynamics.regions import Box, Trajectories, judged_times
from ..dynamics.td import TD
from ..simulation.simulate import simulate

_POINTS = 1024  # the most that stand for a region
_FOLLOWED = 32  # how many trajectories stand for them all
_TOUCHING = 1e-7  # a distance, relative to the region's size, that counts as none


class Extent(NamedTuple):
    """`points` sample the region in random order. It fills `box`, or else the gaps in `cloud`."""

    points: Float[np.ndarray, "point m"]
    cloud: Float[np.ndarray, "cloud m"]
    box: tuple[np.ndarray, np.ndarray] | None

    @property
    def size(self) -> float:
        """A length that is typical of the region."""
        return float(np.linalg.norm(np.ptp(self.points, axis=0)) or np.abs(self.points).max() or 1)

    def meets(self, theta: Float[np.ndarray, " m"], across: np.ndarray | None = None) -> bool:
        """Whether it holds θ, or any point that agrees with θ along the columns of `across`."""
        across = np.eye(len(theta)) if across is None else across
        target, near = theta @ across, _TOUCHING * self.size
        if target.size == 0:
            return True
        if self.box is not None:
            fit = scipy.optimize.lsq_linear(across.T, target, self.box, method="bvls")
            near = _TOUCHING * np.min(self.box[1] - self.box[0]) + 1e-13 * np.linalg.norm(theta)
            return bool(np.linalg.norm(fit.fun) <= near)
        if np.linalg.norm(self.points @ across - target, axis=1).min() <= near:
            return True
        return _surrounds_origin(self.cloud @ across - target, near)

    def avoids(self, theta: Float[np.ndarray, " m"], across: np.ndarray) -> bool:
        """Whether it clearly misses those points: not even its convex hull holds one."""
        if self.meets(theta, across):
            return False
        points = np.vstack([self.points, self.cloud])
        return self.box is not None or not _hull_holds_origin((points - theta) @ across)


def extent_of(td: TD, region: Any, key: PRNGKeyArray | None) -> Extent:
    """Sample a `Box`, `Trajectories`, an array of points [..., m] or a sampler `key -> θ`."""
    random = generator(key)
    if isinstance(region, Box):
        low, high = region.bounds(td.value.size)
        points = random.uniform(low, high, (_POINTS, len(low)))
        return Extent(points, points, (low, high))
    cloud = given_points(td, region, key)
    points = cloud[random.permutation(len(cloud))[:_POINTS]]
    if isinstance(region, Trajectories):
        ts = judged_times(region.horizon)
        paths = np.asarray(simulate(td, points[:_FOLLOWED], ts).theta).reshape(-1, td.value.size)
        points = random.permutation(paths[np.isfinite(paths).all(axis=1)])
    return Extent(points, cloud, None)


def given_points(td: TD, region: Any, key: PRNGKeyArray | None) -> Float[np.ndarray, "point m"]:
    """The points that define `region`, refused unless they fit the problem. Nothing is solved."""
    if isinstance(region, Box):
        return np.stack(region.bounds(td.value.size))
    if isinstance(region, Trajectories):
        region = region.starts
    elif callable(region):
        keys = jax.random.split(jax.random.key(0) if key is None else key, _POINTS)
        region = jax.vmap(region)(keys)
    points = np.asarray(td.value.checked("region", region)).reshape(-1, td.value.size)
    if not len(points):
        raise ValueError("region is empty: it needs at least one point.")
    return points


def generator(key: PRNGKeyArray | None) -> np.random.Generator:
    """NumPy's generator seeded by `key`, since JAX's would compile for each shape."""
    return np.random.default_rng(0 if key is None else np.asarray(jax.random.key_data(key)))


def _surrounds_origin(cloud: Float[np.ndarray, "point m"], near: float) -> bool:
    """Whether 0 is in the convex hull of its neighbours, and not in a hole between them."""
    distances = np.linalg.norm(cloud, axis=1)
    if distances.min() <= near or len(cloud) == 1:
        return bool(distances.min() <= near)
    neighbours = cloud[np.argsort(distances)[: 8 * (cloud.shape[1] + 1)]]
    spacing = np.partition(cdist(neighbours, cloud), 1, axis=1)[:, 1]
    return bool(distances.min() <= 3 * np.median(spacing)) and _hull_holds_origin(neighbours)


def _hull_holds_origin(points: Float[np.ndarray, "point m"]) -> bool:
    directions = points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-300)
    system = np.vstack([directions.T, np.ones(len(points))])
    return bool(scipy.optimize.nnls(system, np.eye(len(system))[-1])[1] <= 1e-9)
