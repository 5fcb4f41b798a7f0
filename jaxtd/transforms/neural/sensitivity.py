"""Forward sensitivity: how a gradient trajectory moves when its start does.

The change v obeys the variational equation v̇ = −D𝒮·v. It is advanced between a dozen or two stored
points, cheaply enough for every training step. A few tenths of relative error are enough, since v
is only how far z₀ has drifted since the last true solve.
"""

from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from ..._jax.lapack import in_small_batches, map_rows
from ...dynamics.flow import Flow
from ...dynamics.gradient_system import GradientSystem
from ...rules.td import TD
from .landmarks import Interpolation, Landmarks

_MAX_SIZE = 64  # parameters, up to which Jacobians are formed
_MAX_GROWTH = 100  # of a random change, past which a trajectory's sensitivity is not trusted

Path = Float[Array, "time m"]
Times = Float[Array, " time"]


class ByMatrices(eqx.Module):
    """For few parameters: the matrix exponential of each interval."""

    flow: Flow

    def stored(self, path: Path, ts: Times) -> Float[Array, "interval m m"]:
        """What to keep of `path`, a trajectory of the gradient flow at the times `ts`."""
        jacobians = map_rows(jax.jacfwd(self.flow), (path[1:] + path[:-1]) / 2).astype(path.dtype)
        steps = jnp.diff(ts)[:, None, None] * jacobians
        return jax.vmap(in_small_batches(partial(jax.scipy.linalg.expm, max_squarings=24)))(steps)

    def moved(self, maps: Array, change: Float[Array, " m"]) -> Float[Array, "interval m"]:
        """v at the later times, from v at time 0."""
        return jax.lax.scan(lambda v, matrix: (matrix @ v, matrix @ v), change, maps)[1]


class _Step(eqx.Module):
    """One step of BDF2: where it ends, its coefficients, PᵀS(V − V*) and Woodbury's inverse."""

    point: Float[Array, " m"]
    ratio: Float[Array, ""]
    weight: Float[Array, ""]
    signal: Float[Array, " landmark"]
    inverse: Float[Array, "landmark landmark"]


class ByKernel(eqx.Module):
    """For TD: BDF2 on the landmarks, implicit in the Gauss-Newton part of D𝒮.

    With P the interpolation from the landmarks, `weighted` is PᵀS and `symmetric` is PᵀSP.
    """

    td: TD
    landmarks: Landmarks
    weighted: Float[Array, "landmark n"]
    symmetric: Float[Array, "landmark landmark"]

    @classmethod
    def of(cls, td: TD, interpolation: Interpolation, count: int) -> Self:
        """The sensitivity on `count` landmarks."""
        basis = interpolation.matrix(count, 1e-6)
        weighted = (td.symmetric.matrix() @ basis).T
        landmarks = Landmarks.of(td, interpolation.order[:count])
        return cls(td.bare(), landmarks, *jax.device_put((weighted, weighted @ basis)))

    def stored(self, path: Path, ts: Times) -> _Step:
        """What to keep of `path`, a trajectory of the gradient flow at the times `ts`."""
        gaps, identity = jnp.diff(ts), jnp.eye(len(self.symmetric), dtype=path.dtype)
        ratios = jnp.pad(gaps[2:] / gaps[1:-1], (2, 0))  # A ratio of 0 gives implicit Euler.

        def step(at: tuple[Array, Array, Array]) -> _Step:
            point, ratio, weight = at
            kernel = self.landmarks.linearised(point)[1].kernel(jnp.arange(len(identity)))
            matrix = (1 / weight + self.td.weight_decay) * identity + self.symmetric @ kernel
            inverse = in_small_batches(jnp.linalg.solve)(matrix, self.symmetric)
            signal = self.weighted @ (self.td.value(point) - self.td.true_values)
            return _Step(point, ratio, weight, *(x.astype(path.dtype) for x in (signal, inverse)))

        return map_rows(step, (path[1:], ratios, gaps * (1 + ratios) / (1 + 2 * ratios)), 1)

    def moved(self, steps: _Step, change: Float[Array, " m"]) -> Float[Array, "interval m"]:
        """v at the later times, from v at time 0."""

        def step(last_two: tuple[Array, Array], at: _Step) -> tuple[tuple[Array, Array], Array]:
            v, trend = last_two[0], at.ratio * (last_two[0] - last_two[1])
            gradient = jax.grad(lambda theta: self.landmarks(theta) @ at.signal)
            curved = jax.jvp(gradient, (at.point,), (v + trend,))[1]
            known = v + trend * at.ratio / (1 + 2 * at.ratio) - at.weight * curved
            known /= 1 + at.weight * self.td.weight_decay
            _, push = jax.linearize(self.landmarks.__call__, at.point)
            new = known - jax.linear_transpose(push, v)(at.inverse @ push(known))[0]
            return (new, v), new

        return jax.lax.scan(step, (change, change), steps)[1]


Sensitivity = ByMatrices | ByKernel


class Stored(eqx.Module):
    """What a sensitivity keeps of each trajectory, and whether it can be trusted there.

    Where V is far from V*, the part of D𝒮 that `ByKernel` treats explicitly can make it unstable.
    """

    steps: Array | _Step
    trusted: Bool[Array, "*start"]


def sensitivity_for(
    system: GradientSystem, interpolation: Interpolation | None, count: int
) -> Sensitivity | None:
    """The better form, or None where neither applies. `count` is the number of landmarks."""
    small = system.smoothness > 0 and system.size <= _MAX_SIZE
    if not isinstance(system, TD) or interpolation is None:
        return ByMatrices(system.flow("gradient")) if small else None
    if small and system.size <= max(_MAX_SIZE // 2, 2 * system.output_count):
        return ByMatrices(system.flow("gradient"))
    return ByKernel.of(system, interpolation, count)


@jax.jit
@jax.default_matmul_precision("highest")
def stored_along(form: Sensitivity, paths: Array, times: Array) -> Stored:
    """What `form` keeps of each of `paths`."""
    probe = np.random.default_rng(0).normal(size=paths.shape[-1]).astype(paths.dtype)

    def one(pair: tuple[Array, Array]) -> Stored:
        steps: PyTree = form.stored(*pair)
        lengths = jnp.linalg.norm(form.moved(steps, jnp.asarray(probe)), axis=1)
        trusted = jnp.all(lengths < _MAX_GROWTH * np.linalg.norm(probe))
        # Zeroed, the steps give finite numbers, which the loss then leaves out.
        zeroed = jax.tree.map(lambda x: jnp.where(trusted, x, 0), steps)
        if isinstance(steps, _Step):  # The field need not be finite at θ = 0.
            zeroed = eqx.tree_at(lambda step: step.point, zeroed, steps.point)
        return Stored(zeroed, trusted)

    return map_rows(one, (paths, times), 1)
