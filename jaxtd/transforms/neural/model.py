"""The default neural T: a gated network that reads the value function at landmark states.

A context vector reads the leading components of θ, the values, and the neural tangent kernel ∇V∇Vᵀ.
T is the sum of three parts: the context's combination of fixed directions, its combination of the
landmarks' gradients, and what each neuron writes. It integrates nothing.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...values.factors import FactoredJacobian
from ..shifts import Affine
from .landmarks import Landmarks
from .layers import Gated, cholesky_rows
from .neurons import NeuronNetwork, NeuronScales

_KERNEL_RANK = 24  # The context reads the kernel in this many of its leading directions.


class Frame(eqx.Module):
    """The eigenvectors and eigenvalues of the mean kernel, and a ridge that is added to any."""

    vectors: Float[Array, "landmark landmark"]
    variances: Float[Array, " landmark"]
    ridge: Float[Array, ""]

    def at(self, kernel: Float[Array, "landmark landmark"]) -> tuple[Array, Array]:
        """The leading entries of a square root of `kernel`, and an F with FᵀKF near I.

        The columns of ∇VᵀF are then orthonormal, near the eigenvectors of ∇Vᵀ∇V, and smooth in θ.
        """
        sizes = self.variances + self.ridge
        basis = self.vectors / jnp.sqrt(sizes)
        root, rows = cholesky_rows(basis.T @ kernel @ basis + jnp.diag(self.ridge / sizes), basis.T)
        return (root * sizes**0.25)[np.triu_indices(min(len(sizes), _KERNEL_RANK))], rows.T


class ModelScales(eqx.Module):
    """Fixed maps, found from the data, that bring inputs and outputs to unit size.

    `frame` is None if V has kinks, where its gradient jumps and T must not.
    """

    observations: tuple[Affine, ...]
    directions: Float[Array, "direction m"]
    size: Float[Array, ""]
    frame: Frame | None
    neurons: NeuronScales | None


class ModelWeights(eqx.Module):
    """The trained weights."""

    read: Affine
    blocks: tuple[Gated, ...]
    directions: Float[Array, "direction context"]
    gradients: Float[Array, "landmark context"] | None
    neurons: NeuronNetwork | None


class Observation(NamedTuple):
    """What the context reads, the Jacobian of the landmarks' values, and the F of `Frame.at`."""

    inputs: list[Array]
    jacobian: FactoredJacobian | None = None
    orthonormal: Float[Array, "landmark landmark"] | None = None


class ShiftModel(eqx.Module):
    """T(θ). Without `landmarks` it reads θ alone."""

    landmarks: Landmarks | None
    scales: ModelScales
    weights: ModelWeights

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " m"]:
        scales, weights = self.scales, self.weights
        inputs, jacobian, orthonormal = observe(self.landmarks, scales.frame, theta)
        whitened = [whiten(x) for whiten, x in zip(scales.observations, inputs, strict=True)]
        context, shift = weights.blocks[0](weights.read(jnp.hstack(whitened))), 0
        if jacobian and scales.neurons and weights.neurons:
            sides = scales.neurons.sides(theta, jacobian)
            context, shift = weights.neurons(scales.neurons, sides, context)
        for block in weights.blocks[1:]:
            context = block(context)
        shift += weights.directions @ context @ scales.directions
        if jacobian and orthonormal is not None and weights.gradients is not None:
            unit = (len(theta) / len(orthonormal)) ** 0.5
            shift += jacobian.pull(unit * orthonormal @ (weights.gradients @ context))
        return scales.size * shift


def observe(
    landmarks: Landmarks | None, frame: Frame | None, theta: Float[Array, " m"]
) -> Observation:
    """θ, V − V*, the kernel and the Gauss-Newton step to V*, as far as they exist."""
    if landmarks is None:
        return Observation([theta])
    values, jacobian = landmarks.linearised(theta)
    error = values - landmarks.true_values
    if frame is None:
        return Observation([theta, error], jacobian)
    root, orthonormal = frame.at(jacobian.kernel(jnp.arange(len(values))))
    return Observation([theta, error, root, error @ orthonormal], jacobian, orthonormal)
