"""The fields and their first derivatives at many points, from one compiled function."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from .._jax.lapack import map_rows
from ..dynamics.flow import Flow
from ..dynamics.td import TD


class Local(NamedTuple):
    """V − V*, 𝒮 and 𝒜_Ω = 𝒜/h at each point, and their Jacobians."""

    error: Float[np.ndarray, "point n"]
    gradient: Float[np.ndarray, "point m"]
    skew: Float[np.ndarray, "point m"]
    error_jacobian: Float[np.ndarray, "point n m"]
    hessian: Float[np.ndarray, "point m m"]
    skew_jacobian: Float[np.ndarray, "point m m"]

    def flow(self, h: Any) -> tuple[Float[np.ndarray, "point m"], Float[np.ndarray, "point m m"]]:
        """The field −𝒮 + h𝒜_Ω and its Jacobian, for one h or one for each point."""
        h = np.reshape(h, (-1, 1))
        return h * self.skew - self.gradient, h[..., None] * self.skew_jacobian - self.hessian


def parts(td: TD) -> tuple[Flow, Flow]:
    """The fields −𝒮 and 𝒜_Ω."""
    return td.flow("gradient"), Flow(td.value, td.rotation, td.process.true_values)


def batch_size(td: TD) -> int:
    """How many points one call takes: fewer as their matrices grow."""
    n, m = td.value.state_count, td.value.size
    return int(np.clip(2**21 // (m * m * max(n, m)), 4, 64))


def local(td: TD, points: Float[np.ndarray, "point m"]) -> Local:
    """Evaluate at up to `batch_size(td)` points, padded so that one compilation serves all."""
    padded = np.resize(points, (batch_size(td), td.value.size))
    return Local(*(np.asarray(part)[: len(points)] for part in _local(*parts(td), padded)))


@jax.jit
def _local(descent: Flow, skew: Flow, points: Float[Array, "point m"]) -> tuple[Array, ...]:
    def fields(theta: Array) -> Any:
        values = descent.value(theta) - descent.true_values, -descent(theta), skew(theta)
        return values, values

    jacobians, values = map_rows(jax.jacfwd(fields, has_aux=True), points)
    return *values, *jacobians
