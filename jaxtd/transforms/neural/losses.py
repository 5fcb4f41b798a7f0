"""The two losses, each holding its data and drawing a batch from it."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..._jax.lapack import map_rows
from ...dynamics.bracket import Field, bracket
from ...dynamics.flow import Flow
from .sensitivity import Sensitivity

# Penalties: on the drift of a z₀ that is free, of one that is held and, early on, on the size of T.
_DRIFT, _HELD, _SIZE = 0.04, 2.0, 0.3


class Phase(NamedTuple):
    """The share of training that is done, and how many setbacks it has had."""

    done: Float[Array, ""]
    setbacks: Float[Array, ""]


class Residual(eqx.Module):
    """‖L(T) − 𝒜‖ / ‖𝒜‖ over a batch of points, times `weight`."""

    descent: Flow
    points: Float[Array, "point m"]
    skews: Float[Array, "point m"]
    size: Float[Array, ""]
    weight: Float[Array, ""]
    batch: int = eqx.field(static=True)

    def __call__(self, transform: Field, key: PRNGKeyArray, phase: Phase) -> Float[Array, ""]:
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
    two flows' stable and unstable manifolds. Where it is missing or not trusted,
    T(θ₀) is held to its target.
    """

    descent: Flow
    paths: Float[Array, "start time m"]
    targets: Float[Array, "start time m"]
    size: Float[Array, ""]
    sensitivity: Sensitivity | None
    batch: int = eqx.field(static=True)
    times: int = eqx.field(static=True)

    def __call__(self, transform: Field, key: PRNGKeyArray, phase: Phase) -> Float[Array, ""]:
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

        free = jnp.zeros((self.batch, 1, 1), bool)
        if self.sensitivity is not None:
            own = jax.tree.map(lambda x: x[starts[:, 0]], self.sensitivity)
            moved = map_rows(lambda pair: pair[0](self.descent, pair[1]), (own.along, drift[:, 0]))
            free = own.trusted[:, None, None]
            misses -= free * jnp.take_along_axis(moved, later[..., None], axis=1)
        # Of the many T that track equally well, a small one is smoothest. Early steps favour it.
        small = _SIZE * jnp.maximum(1 - phase.done / 0.6, 0) * (phase.setbacks == 0)
        # A z₀ that moves too freely can enter another basin, so each setback holds it tighter.
        hold = jnp.where(free, jnp.minimum(_DRIFT * 4**phase.setbacks, _HELD), _HELD)
        penalty = mean_length(hold * drift) + small * mean_length(free * shifts)
        # The penalties steer the gradient, but are left out of the error that is reported.
        return mean_length(misses) + penalty - jax.lax.stop_gradient(penalty)
