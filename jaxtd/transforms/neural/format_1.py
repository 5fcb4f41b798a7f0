"""The network that files of format 1 hold. It is evaluated and trained further, but never made.

A context vector reads V(θ) and the leading components of θ, and writes T in fixed directions. For
an `eqx.nn.MLP`, each hidden neuron also has a vector of its own, which writes its part of T. The
names of these classes and their fields are part of the format.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...values.network import Network
from ...values.value import Value
from ..shifts import Affine
from .layers import Gated, bounded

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


def neurons(value: Value, theta: Float[Array, " m"]) -> Neurons:
    """The neurons at θ of an `eqx.nn.MLP` with biases."""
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


class Exchange(eqx.Module):
    """The context steers one update of every neuron, and reads their mean."""

    steer: Affine
    update: Gated
    pool: Affine

    def __call__(self, context: Array, tokens: Array) -> tuple[Array, Array]:
        tokens = self.update(tokens, self.steer(context).reshape(len(tokens), 1, -1))
        return context + self.pool(tokens.mean(axis=1).ravel()), tokens


class NeuronWeights(eqx.Module):
    """The trained weights that all neurons of a layer share."""

    read: tuple[Affine, ...]
    exchanges: tuple[Exchange, ...]
    gate: Affine
    write: tuple[Affine, ...]


class Weights(eqx.Module):
    """The trained weights φ."""

    read: Affine
    blocks: tuple[Gated, ...]
    write: Affine
    neurons: NeuronWeights | None


class Scales(eqx.Module):
    """Fixed maps, found from the data, that bring inputs and outputs to unit size."""

    observations: tuple[Affine, ...]
    descriptions: tuple[Affine, ...]
    sensitivities: Float[Array, " layer"]
    directions: Float[Array, "direction m"]
    size: Float[Array, ""]


class ShiftNetwork(eqx.Module):
    """T_φ(θ). It evaluates the value function once, and integrates nothing."""

    value: Value
    scales: Scales
    weights: Weights

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " m"]:
        scales, weights = self.scales, self.weights
        observed, units = observe(self.value, weights.neurons is not None, theta)
        pairs = zip(scales.observations, observed, strict=True)
        context = weights.blocks[0](weights.read(jnp.hstack([whiten(x) for whiten, x in pairs])))
        if units is None or weights.neurons is None:
            for block in weights.blocks[1:]:
                context = block(context)
            return scales.size * (weights.write(context) @ scales.directions)
        shared = weights.neurons
        layers = zip(shared.read, scales.descriptions, units.descriptions, strict=True)
        tokens = jnp.stack([read(whiten(x)) for read, whiten, x in layers])
        for exchange, block in zip(shared.exchanges, weights.blocks[1:], strict=True):
            context, tokens = exchange(context, tokens)
            context = block(context)
        gates = 1 + bounded(shared.gate(context)).reshape(len(tokens), 1, -1)
        # Gating the weights is gating the tokens, and XLA differentiates it far faster.
        layers = zip(shared.write, gates, tokens, strict=True)
        outputs = [Affine(gate * write.matrix, write.offset)(x) for write, gate, x in layers]
        by_neuron = units.assemble(outputs, scales.sensitivities)
        return scales.size * (weights.write(context) @ scales.directions + by_neuron)


def observe(
    value: Value, by_neuron: bool, theta: Float[Array, " m"]
) -> tuple[list[Array], Neurons | None]:
    """What the context reads (V, θ and, for an MLP, its tangent kernel), and an MLP's neurons."""
    observed = [value(theta).astype(theta.dtype), theta]
    if not by_neuron:
        return observed, None
    units = neurons(value, theta)
    return [*observed, units.kernel()], units
