"""The fields and their first derivatives at many points, from one compiled function."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.lapack import map_rows
from ..dynamics.flow import Flow, State
from ..dynamics.gradient_system import GradientSystem
from ..rules.rule import Rule


class Local(NamedTuple):
    """V − V*, 𝒮 and 𝒜_Ω = 𝒜/h at each point, and their Jacobians.

    The first is empty for a system without a value function.
    """

    error: Float[np.ndarray, "point n"]
    gradient: Float[np.ndarray, "point m"]
    skew: Float[np.ndarray, "point m"]
    error_jacobian: Float[np.ndarray, "point n m"]
    hessian: Float[np.ndarray, "point m m"]
    skew_jacobian: Float[np.ndarray, "point m m"]

    def flow(
        self, h: float | np.ndarray
    ) -> tuple[Float[np.ndarray, "point m"], Float[np.ndarray, "point m m"]]:
        """The field −𝒮 + h𝒜_Ω and its Jacobian, for one h or one for each point."""
        h = np.reshape(h, (-1, 1))
        return h * self.skew - self.gradient, h[..., None] * self.skew_jacobian - self.hessian


class _Rotation(Flow):
    """The flow of 𝒜_Ω."""

    system: GradientSystem
    size: int = eqx.field(static=True)

    def __call__(self, state: State) -> State:
        return self.system.rotation_at(state)


def parts(td: GradientSystem) -> tuple[Flow, Flow]:
    """The fields −𝒮 and 𝒜_Ω."""
    return td.flow("gradient"), _Rotation(size=td.size, system=td.gradient_flow())


def batch_size(td: Flow) -> int:
    """How many points one call takes: fewer as their matrices grow."""
    n, m = td.output_count, td.size
    return int(np.clip(2**21 // (m * m * max(n, m)), 4, 64))


def local(td: GradientSystem, points: Float[np.ndarray, "point m"]) -> Local:
    """Evaluate at up to `batch_size(td)` points, padded so that one compilation serves all."""
    return Local(*_with_jacobians(td.gradient_flow(), points))


def error_and_field(flow: Flow, states: Float[np.ndarray, "point size"]) -> list[np.ndarray]:
    """V − V* and the field of any other flow, and then their Jacobians, likewise."""
    return _with_jacobians(flow.bare(), states)


def _with_jacobians(flow: Flow, points: np.ndarray) -> list[np.ndarray]:
    padded = np.resize(points, (batch_size(flow), flow.size))
    return [np.asarray(part)[: len(points)] for part in _local(flow, padded)]


@jax.jit
def _local(flow: Flow, points: Float[Array, "point size"]) -> tuple[Array, ...]:
    def fields(state: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        error = jnp.zeros(0)
        if isinstance(flow, Rule):
            error = flow.value(flow.split(state)[0]) - flow.true_values
        if isinstance(flow, GradientSystem):
            values = error, flow.gradient_at(state), flow.rotation_at(state)
        else:
            values = error, flow(state)
        return values, values

    jacobians, values = map_rows(jax.jacfwd(fields, has_aux=True), points)
    return *values, *jacobians
