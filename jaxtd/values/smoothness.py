"""Finding kinks, such as ReLU's, which automatic differentiation passes over in silence."""

from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.checks import is_traced
from ..base.primitives import uses

_BRANCHING = (
    "abs argmax argmin ceil clamp cond cummax cummin floor ge gt le lt max min reduce_max "
    "reduce_min rem round select_n sign sort top_k while"
)
_ORDERS = 4  # V and its first three derivatives
_POINTS, _ZOOMS = 129, 6


def continuous_derivatives(function: Callable[[Array], Array], centre: Any) -> int:
    """How many continuous derivatives `function` has around `centre`, from 0 to 3.

    A function that never branches is smooth. One that does may be smooth too (softplus, softmax,
    layer norm, `expm`), so its derivatives are searched for jumps along random lines.
    """
    traced = jax.make_jaxpr(function)(centre)
    if not uses(traced.jaxpr, _BRANCHING.split()):
        return _ORDERS - 1
    if is_traced((centre, traced.consts)):
        return 0
    random = np.random.default_rng(0)
    weights = random.normal(size=traced.out_avals[0].shape)

    @jax.jit
    def along(direction: Array, positions: Array) -> Float[Array, "order point"]:
        orders = [lambda s: jnp.sum(weights * function(centre + s * direction))]
        for _ in range(_ORDERS - 1):
            orders.append(jax.jacfwd(orders[-1]))
        return jax.lax.map(lambda s: jnp.stack([order(s) for order in orders]), positions).T

    directions = [scale * random.normal(size=centre.shape) for scale in (1, 1, 4, 16)]
    with jax.core.eval_context():
        for order in range(_ORDERS):
            if any(_jumps(along, direction, order) for direction in directions):
                return max(order - 1, 0)
    return _ORDERS - 1


def _jumps(along: Callable[..., Array], direction: np.ndarray, order: int) -> bool:
    """Zoom in on the roughest spot of one derivative: only a jump keeps its height."""
    low, high, scale = -1.0, 1.01, 0.0
    values = np.zeros(_POINTS)
    for _ in range(_ZOOMS + 1):
        positions = np.linspace(low, high, _POINTS)
        values = np.asarray(along(direction, positions))[order]
        if not np.isfinite(values).all():
            return False
        scale = max(scale, np.abs(values).max())
        roughest = np.argmax(np.abs(np.diff(values, 4)))
        low, high = positions[roughest], positions[roughest + 4]
    return bool(np.abs(np.diff(values)).max() > 1e-5 * scale + 1e-9)
