"""Newton's method with a line search, for the inverse of x ↦ x + f(x).

optimistix's Newton solver has no line search, so it cycles where f is steep.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._jax.lapack import map_rows
from .conjugate_residuals import Map, pull_back

_LENGTHS, _STEPS = 8, 100


class _State(NamedTuple):
    x: Float[Array, " m"]
    residual: Float[Array, " m"]
    improving: Bool[Array, ""] | bool
    steps: Int[Array, ""] | int


def invert(function: Map, z: Float[Array, " m"]) -> tuple[Float[Array, " m"], Float[Array, ""]]:
    """The x that Newton's method reaches from z, and its residual ‖x + f(x) − z‖.

    Each step takes the best of several lengths, and the search ends when none lowers the residual.
    The caller judges whether the residual is small enough.
    """
    lengths = 0.5 ** np.arange(_LENGTHS)

    def residual(x: Array) -> Array:
        return x + function(x) - z

    def improve(state: _State) -> _State:
        trials = state.x - lengths[:, None] * pull_back(function, state.x, state.residual)
        residuals = map_rows(residual, trials)
        sizes = jnp.linalg.norm(residuals, axis=1)
        best = jnp.nanargmin(sizes)
        better = sizes[best] < jnp.linalg.norm(state.residual)
        return _State(
            jnp.where(better, trials[best], state.x),
            jnp.where(better, residuals[best], state.residual),
            better & (sizes[best] > rounding),
            state.steps + 1,
        )

    first = residual(z)
    rounding = 1e-15 * (jnp.linalg.norm(z) + jnp.linalg.norm(first))
    end = jax.lax.while_loop(
        lambda state: state.improving & (state.steps < _STEPS), improve, _State(z, first, True, 0)
    )
    return end.x, jnp.linalg.norm(end.residual)
