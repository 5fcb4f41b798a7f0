"""A last layer that makes θ + T(θ) keep the set where V = V*, by Levenberg-Marquardt steps.

A fitted T changes the values by some d = V(z) − V(θ), whose error does not vanish with V − V*. So
E(z) would stall at the square of that error. This layer shrinks d where it is far larger than a
small V − V*, and moves z to match. Elsewhere it changes nothing, so it is left out of training.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._jax.padded import in_blocks
from ...rules.td import TD
from .landmarks import Landmarks
from .layers import cholesky_rows
from .model import ShiftModel

_STEPS = 4
_RATIO = 3  # of ‖d‖ to a small ‖V − V*‖, at which d is halved
_SMALL = 0.03  # of ‖V − V*‖ at the starts
# The most states on which steps are taken: always, and where TD was seen to reach V*.
_FEW_STATES, _MAX_STATES = 32, 256


class Corrected(eqx.Module):
    """`model`, with z moved along ∇V. `metric` is a root of S, and `radius` a small error."""

    model: ShiftModel
    landmarks: Landmarks
    metric: Float[Array, "n n"]
    radius: Float[Array, ""]

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " m"]:
        shift, values = self.model(theta), self.landmarks(theta)
        change = self.landmarks(theta + shift) - values
        error = jnp.sum((self.metric @ (values - self.landmarks.true_values)) ** 2)
        allowed = _RATIO**2 * error * (1 + error / self.radius**2) ** 2
        excess = jnp.sum((self.metric @ change) ** 2)
        target = values + change * allowed**2 / (allowed**2 + excess**2 + 1e-250)
        usual = len(theta) * self.model.scales.size**2 + shift @ shift  # ‖T‖² bounds a step.

        def step(shift: Array, _: None) -> tuple[Array, None]:
            values, jacobian = self.landmarks.linearised(theta + shift)
            residual = self.metric @ (values - target)
            damping = (error + 0.01 * residual @ residual) / usual
            if len(theta) < len(values):  # The normal equations are then the smaller system.
                rows = jax.vmap(jacobian.pull)(self.metric)
                return shift - _damped(
                    rows.T @ rows, damping, residual @ rows, jnp.eye(len(theta))
                ), None
            kernel = self.metric @ jacobian.kernel(jnp.arange(len(values))) @ self.metric.T
            return shift - jacobian.pull(_damped(kernel, damping, residual, self.metric)), None

        return jax.lax.scan(step, shift, length=_STEPS)[0]


def _damped(matrix: Array, damping: Array, vector: Array, right: Array) -> Array:
    """vectorᵀ(matrix + damping·I)⁻¹·right, for a positive semi-definite matrix."""
    ridge = damping + 1e-13 * jnp.trace(matrix) + 1e-250
    damped = matrix + ridge * jnp.eye(len(matrix))
    rows = cholesky_rows(damped, jnp.column_stack([vector, right]))[1]
    return rows[:, 0] @ rows[:, 1:]


class Faded(eqx.Module):
    """`model`, which falls to 0 where the weighted ‖V − V*‖ is below `radius`."""

    model: ShiftModel
    weights: Float[Array, " landmark"]
    radius: Float[Array, ""]

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " m"]:
        assert self.model.landmarks is not None
        errors = self.model.landmarks(theta) - self.model.landmarks.true_values
        return -jnp.expm1(-(self.weights @ errors**2) / self.radius**2) * self.model(theta)


def keeping_equilibria(
    td: TD, model: ShiftModel, paths: Float[np.ndarray, "start time m"], arrives: bool
) -> Corrected | Faded:
    """`model` with a last layer. `paths` are TD's, and `arrives` says whether TD reaches V*.

    The steps need every state and a continuous ∇V. Otherwise T fades out, below the errors seen.
    """
    assert model.landmarks is not None
    values = in_blocks(lambda block: td.value(jax.device_put(block)), paths.reshape(-1, td.size))
    values = values.reshape(*paths.shape[:2], -1)
    errors, symmetric = values - np.asarray(td.true_values), td.symmetric.matrix()
    if td.smoothness and td.output_count <= (_MAX_STATES if arrives else _FEW_STATES):
        rates, vectors = np.linalg.eigh(symmetric @ np.eye(td.output_count))
        metric = np.abs(rates)[:, None] ** 0.5 * vectors.T
        radius = _SMALL * np.median(np.linalg.norm(errors[:, 0] @ metric.T, axis=1)) or 1e-100
        every = Landmarks.of(td, np.arange(td.output_count))
        return Corrected(model, every, *jax.device_put((metric, np.array(radius))))
    states = np.asarray(model.landmarks.states)
    weights = np.abs(symmetric.diagonal())[states]
    radius = 0.1 * np.sqrt(errors[..., states] ** 2 @ weights).min() or 1e-100
    return Faded(model, *jax.device_put((weights, np.array(radius))))
