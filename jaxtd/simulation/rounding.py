"""Catastrophic cancellation: recognising a θ too large for float64 to resolve its field."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..dynamics.flow import Flow
from ..solvers.driver import Position
from ..solvers.newton import at_most_once

_PATIENCE, _INTERVAL = 400, 64  # steps before the first test, and between tests
_STIFFNESS = 1e5  # step × radius, below which the test would only slow sound solves
_HOPELESS = 1e12  # steps to the end, above which it is tested whatever the stiffness
_STALLING = 1e-14  # of the time so far. The loop gives up at a tenth of this step.
_PERTURBATION = 1e-8  # half of float64's digits


def lost_in_rounding(
    flow: Flow, start: Position, at: Position, end: Array, radius: Array
) -> Bool[Array, ""]:
    """Whether a long solve is far from its end, in a field that θ's last digits decide.

    `radius` is the size of the Jacobian's largest eigenvalue.
    """
    if flow.smoothness < 2:  # A kink would look the same.
        return jnp.bool(False)
    due = (at.steps >= _PATIENCE) & ((at.steps - start.steps) % _INTERVAL == 1)
    due |= at.dt < _STALLING * at.t  # Or the stall might be taken for a blow-up.
    hopeless = end - at.t > _HOPELESS * at.dt
    due &= (end - at.t > _PATIENCE * at.dt) & (hopeless | ~(radius * at.dt < _STIFFNESS))
    return at_most_once(due, lambda _: _unresolved(flow, at.y), jnp.bool(False))


def _unresolved(flow: Flow, theta: Float[Array, " m"]) -> Bool[Array, ""]:
    """Whether a tiny change of θ changes the field by more than its size, and not linearly.

    Stiffness, or an equilibrium, does only the first.
    """
    offset = _PERTURBATION * np.cos(2.4 * np.arange(theta.size)) * theta
    here, near, far = jax.lax.map(lambda times: flow(theta + times * offset), np.arange(3.0))
    size, change, curvature = (jnp.abs(x).max() for x in (here, far - here, far - 2 * near + here))
    return (change > size) & (curvature > 1e-2 * change)
