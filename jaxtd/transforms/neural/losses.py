"""The two minibatch losses: the PDE's residual, and the distance of z from the gradient flow."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..._jax.lapack import map_rows
from ...dynamics.bracket import Field, bracket
from ...dynamics.gradient_system import GradientSystem
from .sensitivity import Sensitivity, Stored

_HELD = 2.0  # the weight of the drift of a z₀ whose trajectory has no sensitivity
_LATE = 0.75  # A power below 1 draws late times more often, since the worst time is usually late.


class Phase(NamedTuple):
    """The share of training that is done, and how many setbacks it has had."""

    done: Float[Array, ""]
    setbacks: Float[Array, ""]


class Residual(eqx.Module):
    """‖L(T) − 𝒜‖ / ‖𝒜‖ over a batch of points, times `weight`."""

    system: GradientSystem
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
        brackets = map_rows(lambda x: bracket(self.system.gradient_at, transform, x), points)
        return jnp.sqrt(jnp.mean(((brackets - skews) / self.size) ** 2) + 1e-24)


class Solved(NamedTuple):
    """TD's trajectories, and g − θ for the gradient trajectories g from their z₀.

    `weights` is below 1 past the horizon.
    """

    paths: Float[Array, "start time m"]
    targets: Float[Array, "start time m"]
    weights: Float[Array, "start time"]
    stored: Stored | None


class Penalties(NamedTuple):
    """The loss weights of `LearningSettings`."""

    theta: Float[Array, ""]
    drift: Float[Array, ""]
    size: Float[Array, ""]


class Tracking(eqx.Module):
    """‖θ + T(θ) − g(z₀)‖ along trajectories, relative to how far they stray with T = 0.

    Since the gradient trajectories g were solved, z₀ = θ₀ + T(θ₀) has drifted, and `sensitivity`
    moves g with it. That frees T(θ₀), which is what lets T match the two flows' stable and unstable
    manifolds. Where it is missing or not trusted, T(θ₀) is held to its target. T and the targets
    are in units of `scale`.
    """

    solved: Solved
    sensitivity: Sensitivity | None
    size: Float[Array, ""]
    scale: Float[Array, ""]
    penalties: Penalties
    batch: tuple[int, int] = eqx.field(static=True)  # starts and times
    at_this_h: bool = eqx.field(static=True)  # At a vanishing h, z and θ need no separate terms.

    def __call__(self, transform: Field, key: PRNGKeyArray, phase: Phase) -> Float[Array, ""]:
        starts, later = self._drawn(key)
        chosen, solved = (starts[:, None], jnp.pad(1 + later, ((0, 0), (1, 0)))), self.solved
        points, weights = solved.paths[chosen], solved.weights[chosen][:, 1:, None]
        shifts = _at_each(transform, points)
        errors = shifts - solved.targets[chosen]
        drift, errors = errors[:, :1], errors[:, 1:]
        free = jnp.zeros((len(starts), 1, 1), bool)
        if self.sensitivity is not None and solved.stored is not None:
            own, move = jax.tree.map(lambda x: x[starts], solved.stored), self.sensitivity.moved
            moved = map_rows(lambda pair: move(*pair), (own.steps, drift[:, 0]))
            free = own.trusted[:, None, None]
            errors -= free * jnp.take_along_axis(moved, later[..., None], axis=1)
        errors *= weights

        # Of the many T that track equally well, a small one is smoothest. Early steps favour it.
        small = self.penalties.size * jnp.maximum(1 - phase.done / 0.6, 0) * (phase.setbacks == 0)
        # A z₀ that moves too freely can enter another basin, so each setback holds it tighter.
        hold = jnp.where(free, jnp.minimum(self.penalties.drift * 4**phase.setbacks, _HELD), _HELD)
        penalty = self._length(hold * drift) + small * self._length(free * shifts)
        if self.at_this_h:
            penalty += self._in_theta(transform, points[:, 1:], shifts[:, 1:], errors, key)
        # The penalties steer the gradient, but are left out of the error that is reported.
        return self._length(errors) + penalty - jax.lax.stop_gradient(penalty)

    def _drawn(self, key: PRNGKeyArray) -> tuple[Int[Array, " start"], Int[Array, "start time"]]:
        """Trajectories, and for each some of its intervals in order, always with the last."""
        (start_key, time_key), (count, times, _) = jax.random.split(key), self.solved.paths.shape
        others = self.batch[1] - 1
        strata = jnp.arange(others) + jax.random.uniform(time_key, (self.batch[0], others))
        later = ((strata / max(others, 1)) ** _LATE * (times - 2)).astype(int)
        later = jnp.pad(later, ((0, 0), (0, 1)), constant_values=times - 2)
        return jax.random.randint(start_key, self.batch[:1], 0, count), later

    def _length(self, vectors: Float[Array, "start time m"]) -> Float[Array, ""]:
        """A mean over the starts, so that a few hard ones don't take over, of a norm over time."""
        squares = jnp.sum((vectors / self.size) ** 2, -1) + 1e-8
        return jnp.mean(jnp.sqrt(jnp.mean(squares, axis=1)))

    def _in_theta(
        self, transform: Field, points: Array, shifts: Array, errors: Array, key: PRNGKeyArray
    ) -> Float[Array, ""]:
        """‖DT·error‖, which the error gains on its way back to θ, at one time of each path."""
        count, times, _ = points.shape
        # Half the draws are clipped to the last time, where the error is usually largest.
        chosen = jnp.minimum(jax.random.randint(key, (count, 1, 1), 0, 2 * times - 2), times - 1)
        point, shift, error = (jnp.take_along_axis(x, chosen, 1) for x in (points, shifts, errors))
        nearby = _at_each(transform, point - self.scale * error)
        return self.penalties.theta * self._length(nearby - shift)


def _at_each(function: Field, points: Float[Array, "start time m"]) -> Array:
    results = map_rows(function, points.reshape(-1, points.shape[-1]))
    return results.reshape(*points.shape[:2], *results.shape[1:])
