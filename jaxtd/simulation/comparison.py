"""The result of `compare`."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..base.checks import is_traced
from ..solvers.outcome import Outcome
from .run import described


class Comparison(eqx.Module):
    """TD and its image z = θ + T(θ) beside the gradient flow g.

    With a list of problems, a problem axis comes before `start`.

    Attributes:
        ts: the saved times.
        td, transformed: θ(t), and z(t).
        gradient, gradient_from_z: g from θ₀, and g from z₀.
        distance: ‖θ − g(θ₀)‖.
        transformed_distance: ‖z − g(z₀)‖.
        distance_in_theta: ‖(I + DT)⁻¹(z − g(z₀))‖, which a T that shrinks space can't reduce.
        gain, gain_in_theta: the largest `distance` over the largest of each of those two. They
            are NaN for a start that failed, and where a distance is near the solver's error.
        remainder: the exact R^h along the trajectory, the sum of the next two.
        defect: −(L(T) − 𝒜)/h², the part due to T not solving the PDE.
        second_order: the rest, which would remain for an exact T.
        why_no_remainder: why those three are None, if they are.
        outcome: the `Outcome` of the first of a start's three solves that failed, if one did.
        error: as in `Run`, for a value function with kinks.
    """

    ts: Float[Array, " time"]
    td: Float[Array, "*problem start time m"]
    transformed: Float[Array, "*problem start time m"]
    gradient: Float[Array, "*problem start time m"]
    gradient_from_z: Float[Array, "*problem start time m"]
    distance: Float[Array, "*problem start time"]
    transformed_distance: Float[Array, "*problem start time"]
    distance_in_theta: Float[Array, "*problem start time"]
    gain: Float[Array, "*problem start"]
    gain_in_theta: Float[Array, "*problem start"]
    remainder: Float[Array, "*problem start time m"] | None
    defect: Float[Array, "*problem start time m"] | None
    second_order: Float[Array, "*problem start time m"] | None
    outcome: Int[Array, "*problem start"]
    error: Float[Array, "*problem start"] | None
    why_no_remainder: str | None = eqx.field(static=True)

    @property
    def ok(self) -> Bool[Array, "*problem start"]:
        """Whether all three solves from each start reached the last time."""
        return self.outcome == Outcome.FINISHED

    def __repr__(self) -> str:
        if is_traced(self):
            return eqx.tree_pformat(self)
        details = [f"gain: {_spread(self.gain)}", f"gain in θ: {_spread(self.gain_in_theta)}"]
        if count := np.sum(np.asarray(self.ok) & np.isnan(np.asarray(self.gain_in_theta))):
            details.append(
                f"on {count:,} of the starts a distance is too near the solver's error to give a "
                "gain: a smaller rtol resolves it, unless it is 0"
            )
        if self.why_no_remainder:
            details.append(f"no remainder: {self.why_no_remainder}")
        return described(self, *details)


def _spread(gains: Any) -> str:
    every = np.asarray(gains).ravel()
    known = every[~np.isnan(every)]
    if known.size == 0:
        return "none, since no start finished with distances above the solver's error"
    missing = f" ({every.size - known.size} starts give none)" if known.size < every.size else ""
    return f"median {np.median(known):.3g}, from {known.min():.3g} to {known.max():.3g}{missing}"
