"""The explicit midpoint rule with one evaluation a step, for a field that jumps.

Where a solution crosses a jump or slides along it, any method's error is of order step × jump, so
evaluations are best spent on short steps. This one is Euler's method with the field taken half a
step ahead, along a moving average of the recent slopes. That makes it second order where the field
is smooth. With the last slope in position of the average it would be the two-step Adams-Bashforth
method, which is less stable and doubles the chatter.
"""

from collections.abc import Callable
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from .stepper import Scalar, Stepper, Terms, Time, Vector, choose

SUBSTEPS = 16  # in one step. A jump is met only now and then, so each decision looks at several.
BINS = 32  # equal intervals of time, in which a solve records the length of its steps
# The newest slope's weight in the average. Stability needs substep × eigenvalue < 2 − this.
_SMOOTHING = 0.25
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.7, 0.25, 1.5


class Substeps(NamedTuple):
    """The moving average of the slopes, and y where each substep of the last step began."""

    velocity: Vector
    points: Float[Array, "substep m"]


class AveragedMidpoint(Stepper[Substeps]):
    """A step is `SUBSTEPS` equal substeps.

    Its error estimate is the largest deviation of a substep from the line of the moving average.
    """

    def error_order(self, terms: Terms) -> int:
        return 2

    def func(self, terms: Terms, t0: Scalar, y0: Vector, args: PyTree) -> Vector:
        return terms.vf(t0, y0, args)

    def begin(self, term: Terms, t: Time, dt: Time, y: Vector) -> Substeps:
        return Substeps(term.vf(t, y, None), jnp.broadcast_to(y, (SUBSTEPS, y.size)))

    def attempt(
        self, term: Terms, t0: Time, t1: Time, y0: Vector, args: PyTree, state: Substeps
    ) -> tuple[Vector, Vector, Substeps]:
        dt = (t1 - t0) / SUBSTEPS

        def substep(carry: tuple[Array, ...], index: Array) -> tuple[tuple[Array, ...], Vector]:
            y, velocity, worst = carry
            slope = term.vf(t0 + (index + 0.5) * dt, y + dt / 2 * velocity, args)
            change = slope - velocity
            worst = jnp.maximum(worst, jnp.sum((dt * change) ** 2))
            return (y + dt * slope, velocity + _SMOOTHING * change, worst), y

        first = y0, state.velocity, jnp.zeros(())
        (y1, velocity, worst), points = jax.lax.scan(substep, first, jnp.arange(SUBSTEPS))
        return y1, jnp.full_like(y1, jnp.sqrt(worst)), Substeps(velocity, points)

    def settled(self, keep: Bool[Array, ""], new: Substeps, old: Substeps) -> Substeps:
        return new._replace(velocity=choose(keep, new.velocity, old.velocity))

    def interpolated(self, state: Substeps, t0: Time, t1: Time, y1: Vector, t: Time) -> Vector:
        position = SUBSTEPS * (t - t0) / (t1 - t0)
        weights = jnp.maximum(1 - jnp.abs(position - np.arange(SUBSTEPS + 1)), 0)
        return weights[:-1] @ state.points + weights[-1] * y1


class DeviationController(NamedTuple):
    """Keeps each deviation below `tolerance` × max(‖y‖, `scale`), and each step below `longest`.

    Unlike diffrax's controller it also shortens the step after one that it keeps, which saves
    rejections in chatter. Its state is the mean step over time in each of `BINS` intervals up to
    `end`, and `longest` is given for the same intervals.
    """

    tolerance: Float[Array, ""]
    scale: Float[Array, ""]
    longest: Float[Array, " bin"]
    end: Time

    def init(
        self,
        term: Terms,
        t0: Time,
        t1: Time,
        y: Vector,
        dt: Time,
        args: PyTree,
        func: Callable[..., Vector],
        order: int,
    ) -> tuple[Time, Float[Array, " bin"]]:
        return t0 + dt, jnp.zeros(BINS)

    def adapt_step_size(
        self,
        t0: Time,
        t1: Time,
        y0: Vector,
        y1: Vector,
        args: PyTree,
        error: Array,
        order: int,
        means: Float[Array, " bin"],
    ) -> tuple[Array, Time, Time, bool, Float[Array, " bin"], diffrax.RESULTS]:
        """As in diffrax: whether to keep the step, the ends of the next, and the new state."""
        excess = error.max() / (self.tolerance * jnp.maximum(jnp.linalg.norm(y0), self.scale))
        keep = excess <= 1
        factor = _SAFETY * jnp.where(keep, jax.lax.rsqrt(excess), 1 / excess)
        dt = (t1 - t0) * jnp.clip(factor, _LEAST_FACTOR, _MOST_FACTOR)
        t = jnp.where(keep, t1, t0)
        dt = jnp.min(jnp.where(self._shares(t, t + dt) > 0, self.longest, dt), initial=dt)
        means += (t - t0) * self._shares(t0, t)
        return keep, t, t + dt, False, means, diffrax.RESULTS.successful

    def _shares(self, t0: Time, t1: Time) -> Float[Array, " bin"]:
        """How much of each interval lies between two times."""
        first, last = (jnp.clip(BINS * t / self.end - np.arange(BINS), 0, 1) for t in (t0, t1))
        return last - first
