"""The sample paths of stochastic approximation: the result of `sample` and `mean_path`."""

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._jax.tracing import unless_traced
from ..dynamics.bracket import Field
from ..dynamics.images import transformed
from ..solvers.outcome import Outcome, tally


class SampledRun(eqx.Module):
    """Runs in discrete steps. With a list of problems, a problem axis comes before `start`.

    Attributes:
        steps: the count of steps at each save. The last is the number asked for.
        ts: the sum of the step sizes by then, which is the time of the flow:
            `simulate(td, starts, run.ts).theta` lines up with `run.theta`. With an optimiser it
            is the count of steps.
        theta: θ after those steps, NaN once a start has failed.
        auxiliary: the rule's further state, a target network's θ̄ or gradient TD's w, or None.
        average: after k steps, the mean of θ₀, …, θₖ₋₁. None unless it was asked for.
        outcome: the `Outcome` of each start. It has diverged if θ, any further state or the
            TD error passed 1e100.
        stop_step: how many steps each start took before it failed or finished.
    """

    steps: Int[Array, " time"]
    ts: Float[Array, " time"]
    theta: Float[Array, "*problem start time m"]
    average: Float[Array, "*problem start time m"] | None
    outcome: Int[Array, "*problem start"]
    stop_step: Int[Array, "*problem start"]
    auxiliary: Float[Array, "*problem start time m"] | None = None

    @property
    def ok(self) -> Bool[Array, "*problem start"]:
        """Whether each start took every step."""
        return self.outcome == Outcome.FINISHED

    def transformed(self, transform: Field) -> Float[Array, "*problem start time m"]:
        """z = θ + T(θ) at each saved step."""
        return transformed(transform, self.theta)

    @unless_traced
    def __repr__(self) -> str:
        steps, time = np.asarray(self.steps)[..., -1].max(), np.asarray(self.ts)[..., -1].max()
        return f"Sampled run of {steps:,} steps, to t = {time:g}: {tally(self.outcome)}"
