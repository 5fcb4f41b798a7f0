"""How a gradient trajectory moves when its start does, cheaply enough for every training step.

The change v obeys v̇ = −D𝒮·v. It is advanced between a few dozen stored points, usually to a
tenth of its size. That is enough, since v is only how far z₀ has drifted since the last true solve.
"""

import dataclasses
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..._jax.lapack import in_small_batches, map_rows
from ...rules.td import TD
from ...values.value import Value

_MAX_SIZE, _MAX_STATES = 64, 128


class ByMatrices(eqx.Module):
    """For few parameters: the matrix exponential of each interval."""

    maps: Float[Array, "interval m m"]

    @classmethod
    def along(cls, flow: TD, path: Float[Array, "time m"], ts: Float[Array, " time"]) -> Self:
        """The sensitivity of `path`, a trajectory of `flow` at the times `ts`."""
        jacobians = map_rows(jax.jacfwd(flow), (path[1:] + path[:-1]) / 2).astype(path.dtype)
        steps = jnp.diff(ts)[:, None, None] * jacobians
        return cls(
            jax.vmap(in_small_batches(partial(jax.scipy.linalg.expm, max_squarings=24)))(steps)
        )

    def __call__(self, flow: TD, change: Float[Array, " m"]) -> Float[Array, "interval m"]:
        return jax.lax.scan(lambda v, matrix: (matrix @ v, matrix @ v), change, self.maps)[1]


class ByKernel(eqx.Module):
    """For few states: BDF2, implicit in the Gauss-Newton part of D𝒮 by Woodbury's identity."""

    points: Float[Array, "interval m"]
    ratios: Float[Array, " interval"]
    weights: Float[Array, " interval"]
    inverses: Float[Array, "interval n n"]

    @classmethod
    def along(cls, flow: TD, path: Float[Array, "time m"], ts: Float[Array, " time"]) -> Self:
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

    def __call__(self, flow: TD, change: Float[Array, " m"]) -> Float[Array, "interval m"]:
        def step(last_two: tuple[Array, Array], at: Self) -> tuple[tuple[Array, Array], Array]:
            v, moved = last_two[0], at.ratios * (last_two[0] - last_two[1])
            slope = jax.jvp(flow, (at.points,), (v + moved,))[1]
            miss = at.weights * slope - moved * (1 + at.ratios) / (1 + 2 * at.ratios)
            _, push = jax.linearize(flow.value, at.points)
            (stiff,) = jax.linear_transpose(push, v)(at.inverses @ push(miss))
            new = v + moved + miss - stiff
            return (new, v), new

        return jax.lax.scan(step, (change, change), self)[1]


class Sensitivity(eqx.Module):
    """One form for each trajectory, and whether it can be trusted there.

    Where V is far from V*, the part of D𝒮 that `ByKernel` treats explicitly can make it unstable.
    """

    along: ByMatrices | ByKernel
    trusted: Bool[Array, "*start"]


def sensitivity_for(value: Value) -> type[ByMatrices | ByKernel] | None:
    """The better form, or None where both would cost more than they give, or be wrong."""
    if value.smoothness == 0:
        return None
    if value.size <= _MAX_SIZE // 2 or value.size <= min(_MAX_SIZE, 2 * value.state_count):
        return ByMatrices
    return ByKernel if value.state_count <= _MAX_STATES else None


@partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def sensitivities(form: Any, flow: TD, paths: Array, times: Array) -> Sensitivity:
    """The sensitivity of each of `paths`, in the given form."""
    probe = np.random.default_rng(0).normal(size=flow.value.size).astype(paths.dtype)

    def one(pair: tuple[Array, Array]) -> Sensitivity:
        along = form.along(flow, *pair)
        trusted = jnp.all(jnp.linalg.norm(along(flow, probe), axis=1) < 100 * np.linalg.norm(probe))
        # Zeroed, a form gives finite numbers, which the loss then leaves out.
        zeroed = jax.tree.map(lambda x: jnp.where(trusted, x, 0), along)
        if isinstance(along, ByKernel):  # The field need not be finite at θ = 0.
            zeroed = dataclasses.replace(zeroed, points=along.points)
        return Sensitivity(zeroed, trusted)

    return map_rows(
        one, (paths, times), max(1, 2**14 // (flow.value.state_count * flow.value.size))
    )
