"""Lagrange interpolation through the past steps of a multistep method.

A learning curve slows down as it ages, so it is much nearer a polynomial in a root of time than in
time itself. Given the solution's age, the polynomials here are in its fourth root, which saves a
fifth of the steps. Without one they are in time.
"""

from typing import Self

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .stepper import Scalar, Time

MAX_ORDER = 5
_SLOTS = MAX_ORDER + 1  # One is spare, so that a rejected step overwrites nothing that is needed.
_ROOT = 4


class History(eqx.Module):
    """The latest times, newest first, and the solution's increments between them.

    `increments` is a ring, with the newest in row `newest`. `origin` is the time at which the
    solution's age was 0, or None.
    """

    times: Float[Array, " point"]
    increments: Float[Array, "slot size"]
    newest: Int[Array, ""]
    origin: Float[Array, ""] | None

    @classmethod
    def along(cls, t: Time, dt: Scalar, slope: Float[Array, " size"], origin: Time | None) -> Self:
        """A straight line that reaches time t in steps of dt."""
        times = t - dt * np.arange(_SLOTS, dtype=float)
        return cls(times, jnp.tile(dt * slope, (_SLOTS, 1)), jnp.int32(0), origin)

    def gaps(self, t: Float[Array, ""]) -> Float[Array, " point"]:
        """How far t lies past each time, on the polynomials' clock, which has rate 1 at t."""
        if self.origin is None:
            return t - self.times
        age = t - self.origin
        return -_ROOT * age * jnp.expm1(jnp.log1p((self.times - t) / age) / _ROOT)

    def combined(self, weights: Float[Array, " point"]) -> Float[Array, " size"]:
        """Σⱼ weights[j]·(yⱼ − y₀), where yⱼ is the solution at `times[j]`."""
        age = (self.newest - np.arange(_SLOTS)) % _SLOTS
        factors = -jnp.sum(jnp.where(np.arange(_SLOTS) > age[:, None], weights, 0), axis=1)
        # Written out, the sum fuses with what follows it, which a matrix product can't.
        return jnp.asarray(sum(map(jnp.multiply, factors, self.increments)))

    def formula(
        self, t: Float[Array, ""], order: Int[Array, ""]
    ) -> tuple[Float[Array, " size"], Float[Array, ""]]:
        """BDF's base and weight, with which y(t) − y₀ = base + weight·y′(t)."""
        gaps = self.gaps(t)
        weight = 1 / jnp.sum(jnp.where(np.arange(_SLOTS) < order, 1 / gaps, 0))
        return self.combined(weight * lagrange(gaps, order[None] - 1)[0] / gaps), weight

    def change_until(self, t: Float[Array, ""], degree: Array) -> Float[Array, " size"]:
        """y(t) − y₀, by the polynomial of that degree."""
        return self.combined(lagrange(self.gaps(t), degree[None])[0])

    def extended(self, t: Float[Array, ""], increment: Float[Array, " size"]) -> "History":
        """With one more step."""
        newest = (self.newest + 1) % _SLOTS
        rows = jnp.where((np.arange(_SLOTS) == newest)[:, None], increment, self.increments)
        return History(jnp.append(t, self.times[:-1]), rows, newest, self.origin)

    def undone(self, rejected: Bool[Array, ""], before: "History") -> "History":
        """`before` if the last step was rejected, without copying the increments."""
        times, newest = (
            jnp.where(rejected, old, new)
            for old, new in ((before.times, self.times), (before.newest, self.newest))
        )
        return History(times, self.increments, newest, self.origin)


def lagrange(
    gaps: Float[Array, " point"], degrees: Int[Array, " row"]
) -> Float[Array, "row point"]:
    """For each degree k, the weights that evaluate the polynomial through k + 1 points."""
    points = np.arange(_SLOTS)
    used = points <= degrees[:, None]
    others = used[:, None] & (points != points[:, None])
    return jnp.where(used, jnp.where(others, gaps / (gaps - gaps[:, None]), 1).prod(axis=-1), 0)


class Interpolation(diffrax.AbstractLocalInterpolation):
    """The polynomial of the step that ended in y1.

    diffrax fills its buffers with infinity, which no integer holds, so all fields are floats.
    """

    t0: Scalar  # pyright: ignore[reportIncompatibleVariableOverride]
    t1: Scalar  # pyright: ignore[reportIncompatibleVariableOverride]
    y1: Float[Array, " m"]
    order: Float[Array, ""]
    times: Float[Array, " point"]
    increments: Float[Array, "slot size"]
    newest: Float[Array, ""]

    def evaluate(
        self, t0: Scalar, t1: Scalar | None = None, left: bool = True
    ) -> Float[Array, " m"]:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        history = History(self.times, self.increments, jnp.int32(self.newest), None)
        return self.y1 + history.change_until(jnp.asarray(t0), self.order)
