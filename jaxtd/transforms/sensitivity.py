"""How a gradient trajectory moves when its start does, cheaply enough for every training step.

The change v obeys v̇ = −D𝒮·v. It is advanced between a few dozen stored points, usually to a
tenth of its size. That is enough, since v is only how far z₀ has drifted since the last true solve.
"""

from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..base.lapack import in_small_batches, map_rows
from ..dynamics.flow import Flow

_MAX_SIZE, _MAX_STATES = 64, 128


class ByMatrices(eqx.Module):
    """For few parameters: the matrix exponential of each interval."""

    maps: Float[Array, "interval m m"]

    @classmethod
    def along(cls, flow: Flow, path: Float[Array, "time m"], ts: Float[Array, " time"]) -> Self:
        """The sensitivity of `path`, a trajectory of `flow` at the times `ts`."""
        jacobians = map_rows(jax.jacfwd(flow), (path[1:] + path[:-1]) / 2).astype(path.dtype)
        steps = jnp.diff(ts)[:, None, None] * jacobians
        return cls(
            jax.vmap(in_small_batches(partial(jax.scipy.linalg.expm, max_squarings=24)))(steps)
        )

    def __call__(self, flow: Flow, change: Float[Array, " m"]) -> Float[Array, "interval m"]:
        return jax.lax.scan(lambda v, matrix: (matrix @ v, matrix @ v), change, self.maps)[1]


class ByKernel(eqx.Module):
    """For few states: BDF2, implicit in the Gauss-Newton part of D𝒮 by Woodbury's identity."""

    points: Float[Array, "interval m"]
    ratios: Float[Array, " interval"]
    weights: Float[Array, " interval"]
    inverses: Float[Array, "interval n n"]

    @classmethod
    def along(cls, flow: Flow, path: Float[Array, "time m"], ts: Float[Array, " time"]) -> Self:
        """The sensitivity of `path`, a trajectory of `flow` at the times `ts`."""
        gaps, identity = jnp.diff(ts), jnp.eye(flow.value.state_count, dtype=path.dtype)
        ratios = jnp.pad(gaps[2:] / gaps[1:-1], (2, 0))  # A ratio of 0 gives implicit Euler.
        weights = gaps * (1 + ratios) / (1 + 2 * ratios)
        symmetric = jax.vmap(flow.operator.__matmul__)(identity)

        def inverse(at: tuple[Array, Array]) -> Array:
            point, weight = at
            jacobian = flow.value.jacobian(point)
            matrix = identity / weight + symmetric @ (jacobian @ jacobian.T)
            return in_small_batches(jnp.linalg.solve)(matrix, symmetric).astype(path.dtype)

        return cls(path[1:], ratios, weights, map_rows(inverse, (path[1:], weights)))

    def __call__(self, flow: Flow, change: Float[Array, " m"]) -> Float[Array, "interval m"]:
        def step(last_two: tuple[Array, Array], at: Self) -> tuple[tuple[Array, Array], Array]:
            v, moved = last_two[0], at.ratios * (last_two[0] - last_two[1])
            slope = jax.jvp(flow, (at.points,), (v + moved,))[1]
            miss = at.weights * slope - moved * (1 + at.ratios) / (1 + 2 * at.ratios)
            _, push = jax.linearize(flow.value, at.points)
            (stiff,) = jax.linear_transpose(push, v)(at.inverses @ push(miss))
            new = v + moved + miss - stiff
            return (new, v), new

        return jax.lax.scan(step, (change, change), self)[1]


def sensitivity_for(states: int, size: int) -> type[ByMatrices | ByKernel] | None:
    """The cheaper form, or None where both would cost more than they give."""
    if size <= _MAX_SIZE and size <= 2 * states:
        return ByMatrices
    return ByKernel if states <= _MAX_STATES else None
