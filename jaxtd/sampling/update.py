"""Semi-gradient TD(λ) on one transition (Sutton and Barto 2018, sections 9.3 and 12.2).

    δ = r + γV(s′) − V(s)
    z ← z + w∇V(s)
    θ ← θ + αδz
    z ← γλz

Here w is the importance weight of the state s. Without a trace, z is just w∇V(s).
"""

from jaxtyping import Array, Float, PyTree

from .draws import entry
from .pointwise import Pointwise, added, scaled
from .sampler import Sampler
from .sources import Transition


def td_update(
    sampler: Sampler,
    value: Pointwise,
    move: Transition,
    step_size: Float[Array, ""],
    theta: PyTree,
    trace: PyTree,
) -> tuple[PyTree, PyTree, Float[Array, ""]]:
    """The next θ and z, and the TD error δ. The trace is cleared where a trajectory breaks off."""
    error, gradient = value.error_and_gradient(theta, move)
    weight = 1.0 if sampler.scale is None else entry(sampler.scale, move.state)
    if sampler.trace is None:
        return added(theta, step_size * error * weight, gradient), None, error
    trace = added(trace, weight, gradient)
    theta = added(theta, step_size * error, trace)
    return theta, scaled(sampler.trace * move.discount * move.linked, trace), error
