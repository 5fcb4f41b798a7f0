"""A graph network over the neurons of the value function (Lim et al. 2024, "Graph metanetworks").

Each neuron has a vector of its own. It reads the neuron's weights and, at the landmark states, its
output and the derivative of V in its input. It trades messages with the neighbouring layers and
with a shared context, and then writes that neuron's part of T. All neurons of a layer share these
rules, so every neuron of every trajectory is an example to learn from.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...values.factors import FactoredJacobian
from ..shifts import Affine
from .layers import Gated, bounded, dense, rms, whitening, zeros
from .symmetry import Block

_LANDMARKS = 20  # at which each neuron is read
_RANK = 8  # of the change in a weight matrix that is not tied to its gradient's factors
_LONGEST = 512  # A neuron's weights from more inputs than this are neither read nor written.
_COMPONENTS = 64  # of a neuron's description


class Side(eqx.Module):
    """One array of θ, seen from an axis that lists neurons.

    `weights` has a row for each of them, and `factor` holds their side of the array's gradient at
    each landmark. `linked` says whether the other axis lists neurons too.
    """

    weights: Float[Array, "neuron other"]
    factor: Float[Array, "neuron landmark"]
    linked: bool = eqx.field(static=True)

    @property
    def direct(self) -> bool:
        """Whether each neuron reads and writes its row of weights whole."""
        return not self.linked and self.weights.shape[-1] <= _LONGEST

    @property
    def description(self) -> list[Array]:
        """What each neuron reads of this array."""
        return [self.weights] * self.direct + [self.factor]

    def scaled(self, weights: ArrayLike, factor: ArrayLike) -> Self:
        """With the weights and the factor multiplied by those numbers."""
        return type(self)(self.weights * weights, self.factor * factor, self.linked)

    @property
    def outputs(self) -> int:
        """How many numbers each neuron writes for this array."""
        if self.linked:
            return 1 + _RANK + self.factor.shape[-1]
        return self.direct * self.weights.shape[-1]


Sides = dict[tuple[int, int], Side]  # by array and axis


class NeuronScales(eqx.Module):
    """The layout of the neurons, and fixed maps that bring what they read to unit size."""

    blocks: tuple[Block, ...] = eqx.field(static=True)
    weights: Float[Array, " side"]
    factors: Float[Array, " side"]
    descriptions: tuple[Affine, ...]

    @classmethod
    def fitted(
        cls,
        blocks: tuple[Block, ...],
        sample: Sides,
        usable: list[bool] | bool,
        random: np.random.Generator,
    ) -> Self:
        """From the sides at some points. Factors that are not `usable` are ignored."""
        weights = np.array([1 / rms(side.weights) for side in sample.values()])
        factors = np.array([1 / rms(side.factor) for side in sample.values()]) * usable
        rows: list[list[Array]] = [[] for _ in layer_widths(blocks)]
        for i, (place, side) in enumerate(sample.items()):
            rows[_layer(blocks, place)] += side.scaled(weights[i], factors[i]).description
        joined = (np.concatenate(parts, axis=-1) for parts in rows)
        maps = (whitening(np.concatenate(x)[:16384], _COMPONENTS, 1e-2, random) for x in joined)
        return cls(blocks, jax.device_put(weights), jax.device_put(factors), tuple(maps))

    def sides(self, theta: Float[Array, " m"], jacobian: FactoredJacobian) -> Sides:
        """What the neurons read at θ, scaled."""
        found = enumerate(sides_of(self.blocks, theta, jacobian).items())
        return {place: side.scaled(self.weights[i], self.factors[i]) for i, (place, side) in found}


class Round(eqx.Module):
    """One update of every neuron, which the context steers, and then of the context."""

    messages: tuple[Float[Array, "width width"], ...]
    steer: Affine
    update: Gated
    pool: Affine
    context: Gated


class NeuronNetwork(eqx.Module):
    """The trained weights. Only `embedding` tells one neuron of a layer from another."""

    read: tuple[Affine, ...]
    embedding: Float[Array, "neuron width"]
    rounds: tuple[Round, ...]
    gate: Affine
    write: tuple[Float[Array, "output width"], ...]

    @classmethod
    def drawn(
        cls,
        scales: NeuronScales,
        sides: Sides,
        sizes: tuple[int, int, int],
        random: np.random.Generator,
    ) -> Self:
        """A network that writes 0. `sizes` are a neuron's width, the context's, and the rounds."""
        (width, context, rounds), widths = sizes, layer_widths(scales.blocks)
        joint, linked = width * len(widths), any(None not in block for block in scales.blocks)
        made = (
            Round(
                tuple(
                    dense(width, width, random, 0.5).matrix for _ in range(2 * bool(i and linked))
                ),
                dense(context, 2 * joint, random, 0.5),
                Gated.drawn(width, random),
                dense(joint, context, random, 0.5),
                Gated.drawn(context, random),
            )
            for i in range(rounds)
        )
        return cls(
            tuple(dense(len(each.offset), width, random) for each in scales.descriptions),
            zeros(sum(widths), width),
            tuple(made),
            dense(context, joint, random, 0.5),
            tuple(zeros(count, width) for count in _output_counts(scales.blocks, sides)),
        )

    def __call__(
        self, scales: NeuronScales, sides: Sides, context: Array
    ) -> tuple[Float[Array, " context"], Float[Array, " m"]]:
        """The new context, and a change of θ."""
        blocks, widths = scales.blocks, layer_widths(scales.blocks)
        members = jnp.asarray(np.repeat(np.eye(len(widths)), widths, axis=0), context.dtype)
        tokens = []
        for layer, (read, whiten) in enumerate(zip(self.read, scales.descriptions, strict=True)):
            own = [side for place, side in sides.items() if _layer(blocks, place) == layer]
            parts = [x for side in own for x in side.description]
            tokens.append(
                Affine(read.matrix @ whiten.matrix, read(whiten.offset))(jnp.hstack(parts))
            )
        tokens = jnp.vstack(tokens) + 3 * self.embedding
        for each in self.rounds:
            if each.messages:
                tokens += _messages(blocks, sides, jax.lax.split(tokens, widths), each.messages)
            tokens = each.update(tokens, members @ each.steer(context).reshape(len(widths), -1))
            means = (members / members.sum(axis=0)).T @ tokens
            context = each.context(context + each.pool(means.ravel()))
        gates = 1 + bounded(self.gate(context)).reshape(len(widths), -1)
        tokens = jax.lax.split(tokens, widths)
        outputs = [(x * g) @ write.T for x, g, write in zip(tokens, gates, self.write, strict=True)]
        return context, _assembled(blocks, sides, list(tokens), outputs)


def layer_widths(blocks: tuple[Block, ...]) -> list[int]:
    """The number of neurons in each layer."""
    widths = {_layer(blocks, (i, k)): blocks[i][k] or 0 for i, k in _places(blocks)}
    return [widths[layer] for layer in range(len(widths))]


def _output_counts(blocks: tuple[Block, ...], sides: Sides) -> list[int]:
    """How many numbers a neuron of each layer writes."""
    counts = [0] * len(layer_widths(blocks))
    for place, side in sides.items():
        counts[_layer(blocks, place)] += side.outputs
    return counts


def sides_of(
    blocks: tuple[Block, ...], theta: Float[Array, " m"], jacobian: FactoredJacobian
) -> Sides:
    """Every axis that lists neurons. Its factor is empty if the gradient is no outer product."""
    arrays = jax.lax.split(theta, [rows * columns for rows, columns, *_ in blocks])
    pieces = jacobian.pieces if len(jacobian.pieces) == len(blocks) else [()] * len(blocks)
    found = {}
    for i, k in _places(blocks):
        matrix, piece = arrays[i].reshape(blocks[i][:2]), pieces[i]
        weights, linked = matrix.T if k else matrix, None not in blocks[i]
        factor = piece[k] if len(piece) == 1 + (matrix.shape[1] > 1) else None
        if isinstance(factor, jax.Array) and factor.shape[1] == len(weights):
            found[i, k] = Side(weights, factor[:_LANDMARKS].T, linked)
        else:
            found[i, k] = Side(weights, weights[:, :0], linked)
    return found


def _places(blocks: tuple[Block, ...]) -> Iterator[tuple[int, int]]:
    return ((i, k) for i, block in enumerate(blocks) for k in (0, 1) if block[2 + k] is not None)


def _layer(blocks: tuple[Block, ...], place: tuple[int, int]) -> int:
    return blocks[place[0]][2 + place[1]] or 0


def _messages(
    blocks: tuple[Block, ...], sides: Sides, tokens: Sequence[Array], maps: tuple[Array, ...]
) -> Float[Array, "neuron width"]:
    """What each neuron receives through the weight matrices that join it to other neurons."""
    received = list(map(jnp.zeros_like, tokens))
    for (i, k), side in sides.items():
        if side.linked:
            sent = tokens[_layer(blocks, (i, 1 - k))]
            received[_layer(blocks, (i, k))] += side.weights @ sent @ (maps[k] / len(sent) ** 0.5)
    return jnp.vstack(received)


def _assembled(
    blocks: tuple[Block, ...], sides: Sides, tokens: list[Array], outputs: list[Array]
) -> Float[Array, " m"]:
    """A change of θ from what each neuron wrote.

    A matrix between two layers moves as under gradient steps, by products of a vector from each
    side, one of which is a factor of its gradient. It also gets a free part of low rank, and each
    neuron rescales its row or column.
    """
    written, used = {}, [0] * len(outputs)
    for place, side in sides.items():
        layer = _layer(blocks, place)
        written[place] = outputs[layer][:, used[layer] : used[layer] + side.outputs]
        used[layer] += side.outputs
    parts = []
    for i, (rows, columns, *layers) in enumerate(blocks):
        part = jnp.zeros((rows, columns), tokens[0].dtype)
        if None not in layers:
            left, right = sides[i, 0], sides[i, 1]
            (row, free, ours), (column, other, theirs) = (
                jnp.split(written[i, k], [1, 1 + _RANK], axis=1) for k in (0, 1)
            )
            # Both sides write 0 at first, and a product of zeros would get no gradient.
            lefts, rights = [free], [other + 0.3 * tokens[_layer(blocks, (i, 1))][:, :_RANK]]
            if count := min(left.factor.shape[1], right.factor.shape[1]):
                lefts += [ours / count**0.5, left.factor / count**0.5]
                rights += [right.factor, theirs]
            part = jnp.hstack(lefts) @ jnp.hstack(rights).T + left.weights * (row + column.T)
        for k in (0, 1):
            if (i, k) in sides and sides[i, k].direct:
                part = written[i, k].T if k else written[i, k]
        parts.append(part.ravel())
    return jnp.concatenate(parts)
