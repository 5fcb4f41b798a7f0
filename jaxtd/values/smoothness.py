"""Finding kinks, such as ReLU's, which automatic differentiation passes over in silence."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.checks import is_traced
from ..base.wrapped import Wrapped
from .operations import Operation, operations

_BRANCHING = (
    "abs argmax argmin ceil clamp cond cummax cummin floor ge gt le lt max min reduce_max "
    "reduce_min rem round select_n sign sort top_k while"
)
_ORDERS = 4  # V and its first three derivatives
_POINTS, _ZOOMS = 129, 6


def continuous_derivatives(function: Callable[[Array], Any], traced: Any, centre: Any) -> int:
    """How many continuous derivatives `function` has around `centre`, from 0 to 3.

    One whose jaxpr, `traced`, never branches on θ is smooth. One that does may be smooth too
    (softplus, softmax, `expm`), so its derivatives are searched for jumps along random lines.
    """
    if not any(map(_branches, operations(traced))):
        return _ORDERS - 1
    if is_traced((centre, traced.consts)):
        return 0
    random = np.random.default_rng(0)
    directions = [scale * random.normal(size=centre.shape) for scale in (1, 1, 4, 16)]
    with jax.core.eval_context():
        for order in range(_ORDERS):
            # Most kinks show in the first derivative, and the higher ones are slow to compile.
            along = functools.partial(
                _along, 2 if order < 2 else _ORDERS, Wrapped(function), centre
            )
            if any(_jumps(functools.partial(along, line), order) for line in directions):
                return max(order - 1, 0)
    return _ORDERS - 1


def _branches(operation: Operation) -> bool:
    if operation.name == "convert_element_type":
        return operation.varies and operation.equation.params["new_dtype"].kind in "biu"
    return operation.varies and operation.name in _BRANCHING.split()


@functools.partial(jax.jit, static_argnums=0)
def _along(
    orders: int, function: Wrapped, centre: Array, direction: Array, positions: Array
) -> Float[Array, "order point"]:
    """A random sum of the values along a line, and its derivatives."""

    def total(s: Array) -> tuple[Array, ...]:
        values = jnp.asarray(function.unwrap()(centre + s * direction))
        return (jnp.sum(np.random.default_rng(1).normal(size=values.shape) * values),)

    def with_next(lower: Callable[..., Any], s: Array) -> tuple[Array, ...]:
        known, slopes = jax.jvp(lower, (s,), (jnp.ones_like(s),))
        return *known, slopes[-1]

    derivatives: Callable[..., Any] = total
    for _ in range(orders - 1):
        derivatives = functools.partial(with_next, derivatives)
    return jnp.stack(jax.lax.map(derivatives, positions))


def _jumps(along: Callable[..., Array], order: int) -> bool:
    """Zoom in on the roughest spot of one derivative: only a jump keeps its height."""
    low, high, scales = -1.0, 1.01, np.zeros(order + 1)
    values = np.zeros(_POINTS)
    for _ in range(_ZOOMS + 1):
        positions = np.linspace(low, high, _POINTS)
        found = np.asarray(along(positions))[: order + 1]
        if not np.isfinite(values := found[order]).all():
            return False
        scales = np.fmax(scales, np.abs(found).max(axis=1))
        roughest = np.argmax(np.abs(np.diff(values, 4)))
        low, high = positions[roughest], positions[roughest + 4]
    # A derivative that is 0 in exact arithmetic still has the rounding of the lower ones.
    return bool(np.abs(np.diff(values)).max() > 1e-5 * scales[-1] + 1e-9 * min(scales.max(), 1))
