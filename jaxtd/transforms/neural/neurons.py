"""An MLP value function seen neuron by neuron, so that T can respect their symmetry.

Swapping two hidden neurons leaves V unchanged, and swaps the matching parts of T.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...values.network import Network
from ...values.value import Value

_MAX_STATES = 32  # at which each neuron is observed
_FREE_RANK = 8


class Neurons(NamedTuple):
    """Each layer's inputs at some states, and the derivative of V in its weighted sums there."""

    inputs: list[Float[Array, "state inputs"]]
    sensitivities: list[Float[Array, "state outputs"]]
    descriptions: list[Float[Array, "neuron description"]]

    def kernel(self) -> Float[Array, " pair"]:
        """The distinct entries of the tangent kernel ∇V∇Vᵀ."""
        pairs = zip(self.inputs, self.sensitivities, strict=True)
        kernel = jnp.sum(jnp.stack([(d @ d.T) * (x @ x.T + 1) for x, d in pairs]), axis=0)
        return kernel[np.triu_indices(len(kernel))]

    def output_sizes(self) -> list[int]:
        """How many numbers `assemble` takes from a neuron of each hidden layer."""
        link, depth = len(self.inputs[0]) + _FREE_RANK, len(self.descriptions)
        inward = [self.inputs[0].shape[1]] + [link] * (depth - 1)
        outward = [link] * (depth - 1) + [1]
        return [1 + before + after for before, after in zip(inward, outward, strict=True)]

    def assemble(self, outputs: list[Array], scales: Array) -> Float[Array, " m"]:
        """A change of θ, from each neuron's change of its bias, inward and outward weights.

        Weights between two hidden layers move as gradient steps do: by products of a vector from
        each side, one of which is an input or a sensitivity. `scales` are the sensitivities' sizes.
        """
        states, features = self.inputs[0].shape
        link = states + _FREE_RANK
        parts = [outputs[0][:, 1 : 1 + features], outputs[0][:, 0]]
        for layer in range(1, len(outputs)):
            after, before = outputs[layer][:, 1 : 1 + link], outputs[layer - 1][:, -link:]
            fixed = self.sensitivities[layer].T / scales[layer]
            left = jnp.hstack([after[:, :states], fixed]) / states**0.5
            right = jnp.vstack([self.inputs[layer], before.T])
            parts += [jnp.hstack([left, after[:, states:]]) @ right, outputs[layer][:, 0]]
        last_bias = jnp.zeros(1, scales.dtype)
        return jnp.concatenate([*map(jnp.ravel, parts), outputs[-1][:, -1], last_bias])


def has_neurons(value: Value) -> bool:
    """Whether `value` is a smooth `eqx.nn.MLP` with biases, wide enough for symmetry to matter."""
    model = value._module() if isinstance(value, Network) else None
    if type(model) is not eqx.nn.MLP or value.smoothness < 3:
        return False
    with_biases = sum(len(layer.weight) * (layer.weight.shape[1] + 1) for layer in model.layers)
    return model.depth > 0 and model.width_size >= 4 and with_biases == value.size


def neurons(value: Value, theta: Float[Array, " m"]) -> Neurons:
    """The neurons at θ of a value function that `has_neurons`."""
    assert isinstance(value, Network)
    model, count = value.unflatten(theta), min(value.state_count, _MAX_STATES)
    states = np.linspace(0, value.state_count - 1, count).astype(int)
    inputs, slopes = [value.features[states].reshape(count, -1).astype(theta.dtype)], []
    for layer in model.layers[:-1]:
        sums = inputs[-1] @ layer.weight.T + layer.bias
        output, slope = jax.jvp(jnp.vectorize(model.activation), (sums,), (jnp.ones_like(sums),))
        inputs.append(output)
        slopes.append(slope)
    sensitivities = [jnp.ones((count, 1), theta.dtype)]
    for layer, slope in zip(model.layers[:0:-1], slopes[::-1], strict=True):
        sensitivities.insert(0, sensitivities[0] @ layer.weight * slope)
    descriptions = [
        [output.T, sensitivity.T, layer.bias[:, None]]
        for layer, output, sensitivity in zip(model.layers, inputs[1:], sensitivities, strict=False)
    ]
    descriptions[0].append(model.layers[0].weight)
    descriptions[-1].append(model.layers[-1].weight.T)
    return Neurons(inputs, sensitivities, [jnp.hstack(parts) for parts in descriptions])
