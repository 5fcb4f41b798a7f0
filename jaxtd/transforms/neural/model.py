"""The default network T_φ.

A context vector reads V(θ) and the leading components of θ, and writes T in the leading
directions of its targets. For an MLP value function, each hidden neuron also has a vector of its
own, which trades information with the context and writes that neuron's part of T.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...values.value import Value
from ..shifts import Affine
from .neurons import Neurons, neurons


class Gated(eqx.Module):
    """x + narrow(silu(a)·b), where (a, b) = widen(x) + bias, softly bounded."""

    widen: Affine
    narrow: Affine

    def __call__(self, x: Array, bias: Array | float = 0) -> Array:
        gate, signal = jnp.split(_bounded(self.widen(x) + bias), 2, axis=-1)
        return x + self.narrow(jax.nn.silu(gate) * signal)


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
        gates = 1 + _bounded(shared.gate(context)).reshape(len(tokens), 1, -1)
        # Gating the weights is gating the tokens, and XLA differentiates it far faster.
        layers = zip(shared.write, gates, tokens, strict=True)
        outputs = [Affine(gate * write.matrix, write.offset)(x) for write, gate, x in layers]
        by_neuron = units.assemble(outputs, scales.sensitivities)
        return scales.size * (weights.write(context) @ scales.directions + by_neuron)


def _bounded(x: Array) -> Array:
    """Near x up to about 3. Products of unbounded factors would explode on an unusual θ."""
    return x * jax.lax.rsqrt(1 + x * x / 16)


def observe(
    value: Value, by_neuron: bool, theta: Float[Array, " m"]
) -> tuple[list[Array], Neurons | None]:
    """What the context reads (V, θ and, for an MLP, its tangent kernel), and an MLP's neurons."""
    observed = [value(theta).astype(theta.dtype), theta]
    if not by_neuron:
        return observed, None
    units = neurons(value, theta)
    return [*observed, units.kernel()], units
