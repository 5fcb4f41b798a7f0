"""The result of `simulate`."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..base.checks import is_traced
from ..solvers.outcome import Outcome


class Run(eqx.Module):
    """Trajectories of one flow. With a list of problems, a problem axis comes before `start`.

    Attributes:
        ts: the saved times.
        theta: θ at those times, NaN after a start has failed. None if `summary` was given.
        auxiliary: likewise a rule's further state, θ̄ or w. None if it has none.
        summary: the value of `summary` for each start, or None.
        outcome: the `Outcome` of each start.
        stop_time: how far each start got.
        steps: the steps tried, 0 for a closed form. With kinks, those of the solve that was kept.
        stiff: whether BDF took over from Tsit5.
        rtol, atol: the tolerances.
        error: for a flow with kinks, an estimate of the worst ‖θ − θ_true‖ / max(‖θ‖, 1)
            at a saved time, from solves with other steps, or NaN if the first ran out of steps.
            Otherwise None.
    """

    ts: Float[Array, " time"]
    theta: Float[Array, "*problem start time m"]
    auxiliary: Float[Array, "*problem start time m"] | None
    summary: PyTree
    outcome: Int[Array, "*problem start"]
    stop_time: Float[Array, "*problem start"]
    steps: Int[Array, "*problem start"]
    stiff: Bool[Array, "*problem start"]
    rtol: Float[Array, ""]
    atol: Float[Array, ""]
    error: Float[Array, "*problem start"] | None

    @property
    def ok(self) -> Bool[Array, "*problem start"]:
        """Whether each start reached the last time."""
        return self.outcome == Outcome.FINISHED

    def __repr__(self) -> str:
        if is_traced(self):
            return eqx.tree_pformat(self)
        tolerances = f"rtol {float(np.max(self.rtol)):g}, atol {float(np.max(self.atol)):g}"
        return described(self, f"tolerances: {tolerances}")


def described(result: Any, *details: str) -> str:
    """A `Run` or `Comparison`: how far it went, its outcomes, `details`, and any kinks."""
    end = float(np.max(np.asarray(result.ts)))
    lines = [f"{type(result).__name__} to t = {end:g}: {tally(result.outcome)}", *details]
    if result.error is not None:
        lines.append(kinks(result.error))
    return "\n  ".join(lines)


def tally(outcome: Any) -> str:
    """A count such as "8 starts, 7 finished, 1 diverged"."""
    codes = np.asarray(outcome)
    counts = [(np.sum(codes == kind), kind.name.lower().replace("_", " ")) for kind in Outcome]
    total = f"{codes.size:,} start{'' if codes.size == 1 else 's'}"
    return ", ".join([total, *(f"{count:,} {name}" for count, name in counts if count)])


def kinks(error: Any) -> str:
    """The accuracy reached for a value function with kinks."""
    worst = np.fmax.reduce(np.asarray(error), axis=None, initial=0)
    return f"the flow has kinks, which limit the accuracy: error about {worst:.1e}"
