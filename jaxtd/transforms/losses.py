"""The two losses, each holding its data and drawing a batch from it."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..base.lapack import map_rows
from ..dynamics.bracket import Field, bracket
from ..dynamics.flow import Flow
from .sensitivity import ByKernel, ByMatrices

_DRIFT, _SIZE = 0.04, 0.3  # penalties on the drift of z₀ and, early on, on the size of T


class Residual(eqx.Module):
    """‖L(T) − 𝒜‖ / ‖𝒜‖ over a batch of points, times `weight`."""

    descent: Flow
    points: Float[Array, "point m"]
    skews: Float[Array, "point m"]
    size: Float[Array, ""]
    weight: Float[Array, ""]
    batch: int = eqx.field(static=True)

    def __call__(self, transform: Field, key: PRNGKeyArray, done: Array) -> Float[Array, ""]:
        chosen = jax.random.randint(key, (self.batch,), 0, len(self.points))
        return self.weight * self.relative(transform, self.points[chosen], self.skews[chosen])

    def relative(self, transform: Field, points: Array, skews: Array) -> Float[Array, ""]:
        """The root mean square of L(T) − 𝒜 at `points`, over that of 𝒜 on the whole region."""

        def gradient(theta: Array) -> Array:
            return -self.descent(theta)

        misses = map_rows(lambda theta: bracket(gradient, transform, theta), points) - skews
        return jnp.sqrt(jnp.mean((misses / self.size) ** 2) + 1e-24)


class Tracking(eqx.Module):
    """‖θ + T(θ) − g(z₀)‖ along trajectories, relative to how far they stray with T = 0.

    `targets` is g − θ for the gradient flows g last solved. Since then z₀ = θ₀ + T(θ₀) has
    drifted, and `sensitivity` moves g with it. That frees T(θ₀), which is what lets T match the
    two flows' stable and unstable manifolds. Without it, T(θ₀) is held to its target.
    """

    descent: Flow
    paths: Float[Array, "start time m"]
    targets: Float[Array, "start time m"]
    size: Float[Array, ""]
    sensitivity: ByMatrices | ByKernel | None
    batch: int = eqx.field(static=True)
    times: int = eqx.field(static=True)

    def __call__(self, transform: Field, key: PRNGKeyArray, done: Array) -> Float[Array, ""]:
        start_key, time_key = jax.random.split(key)
        starts = jax.random.randint(start_key, (self.batch, 1), 0, len(self.paths))
        strata = jnp.arange(self.times) + jax.random.uniform(time_key, (self.batch, self.times))
        # Gain is set by the worst time, which is usually late, so late times are drawn more often.
        later = (jnp.sqrt(strata / self.times) * (self.paths.shape[1] - 1)).astype(int)
        chosen = starts, jnp.pad(1 + later, ((0, 0), (1, 0)))
        points = self.paths[chosen]
        shifts = map_rows(transform, points.reshape(-1, points.shape[-1])).reshape(points.shape)
        misses = shifts - self.targets[chosen]
        drift, misses = misses[:, :1], misses[:, 1:]

        def mean_length(vectors: Array) -> Float[Array, ""]:
            # Lengths, not their squares, so that a few hard starts don't take over.
            squares = jnp.sum((vectors / self.size) ** 2, -1) + 1e-8
            return jnp.mean(jnp.sqrt(jnp.mean(squares, axis=1)))

        if self.sensitivity is None:
            return mean_length(misses) + mean_length(drift) / self.times
        own = jax.tree.map(lambda x: x[starts[:, 0]], self.sensitivity)
        moved = map_rows(lambda pair: pair[0](self.descent, pair[1]), (own, drift[:, 0]))
        misses -= jnp.take_along_axis(moved, later[..., None], axis=1)
        # Of the many T that track equally well, a small one is smoothest. Early steps favour it.
        small = _SIZE * jnp.maximum(1 - done / 0.6, 0) * mean_length(shifts)
        value = mean_length(misses)
        # The penalties steer the gradient, but are left out of the error that is reported.
        penalty = _DRIFT * mean_length(drift) + small
        return value + penalty - jax.lax.stop_gradient(penalty)
