"""Sizing and initialising the default network from a sample of its data."""

import functools

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float

from ..._jax.lapack import map_rows
from ...values.value import Value
from ..shifts import Affine
from .model import Exchange, Gated, NeuronWeights, Scales, ShiftNetwork, Weights, observe
from .neurons import Neurons

_CONTEXT, _TOKEN, _BLOCKS = 128, 48, 2
# How many principal components of each observation are read. Neurons describe θ themselves.
_COMPONENTS = {"values": 48, "theta": 128, "theta beside neurons": 16, "kernel": 48, "neuron": 64}
_DIRECTIONS = 128
_RIDGE = 1e-4


def initial_network(
    value: Value,
    by_neuron: bool,
    points: Float[np.ndarray, "point m"],
    targets: Float[np.ndarray, "point m"],
    random: np.random.Generator,
) -> ShiftNetwork:
    """A network with T = 0, scaled for `points` and for a T about as large as `targets`."""
    observed, units = jax.device_get(_observations(value, by_neuron, points))
    names = ["values", "theta"] if units is None else ["values", "theta beside neurons", "kernel"]
    observations = tuple(
        _whitening(x, _COMPONENTS[name], _RIDGE, random)
        for name, x in zip(names, observed, strict=True)
    )
    descriptions = tuple(
        _whitening(x.reshape(-1, x.shape[-1])[:16384], _COMPONENTS["neuron"], 1e-2, random)
        for x in (units.descriptions if units else ())
    )
    sensitivities = np.array([_rms(x) for x in (units.sensitivities if units else ())])
    # Without neurons to write the rest of T, the context needs many more directions.
    variances, directions = _principal(targets, _DIRECTIONS * (1 if units else 4), random)
    directions = directions * (variances[:, None] + 1e-6) ** 0.25
    directions /= _rms(directions) * len(directions) ** 0.5
    scales = Scales(observations, descriptions, sensitivities, directions, np.array(_rms(targets)))  # pyright: ignore[reportArgumentType]

    def layer(inputs: int, outputs: int, scale: float = 1) -> Affine:
        matrix = random.normal(size=(outputs, inputs)) * scale / inputs**0.5
        return Affine(matrix, np.zeros(outputs))  # pyright: ignore[reportArgumentType]

    def gated(width: int) -> Gated:
        return Gated(layer(width, 2 * width), layer(width, width, 0.5))

    shared = None
    if units is not None:
        joint = _TOKEN * len(descriptions)
        sizes = jax.tree.map(lambda x: x[0], units).output_sizes()
        shared = NeuronWeights(
            tuple(layer(len(whiten.offset), _TOKEN) for whiten in descriptions),
            tuple(
                Exchange(
                    layer(_CONTEXT, 2 * joint, 0.5), gated(_TOKEN), layer(joint, _CONTEXT, 0.5)
                )
                for _ in range(_BLOCKS)
            ),
            layer(_CONTEXT, joint, 0.5),
            tuple(layer(_TOKEN, size, 0) for size in sizes),
        )
    weights = Weights(
        layer(sum(len(whiten.offset) for whiten in observations), _CONTEXT),
        tuple(gated(_CONTEXT) for _ in range(_BLOCKS + 1)),
        layer(_CONTEXT, len(directions), 0),
        shared,
    )
    return ShiftNetwork(value, scales, weights)


@functools.partial(jax.jit, static_argnums=1)
def _observations(
    value: Value, by_neuron: bool, points: Array
) -> tuple[list[Array], Neurons | None]:
    return map_rows(lambda theta: observe(value, by_neuron, theta), points, 64)


def _principal(
    rows: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The leading second moments of `rows`, relative to the first, and their directions."""
    rows = rows / _rms(rows)
    span = np.eye(rows.shape[1]) if rows.shape[1] <= 2 * count else None
    if span is None:  # A random sketch, sharpened once, finds them in time linear in m.
        span = random.normal(size=(rows.shape[1], 2 * count))
        for _ in range(2):
            span = scipy.linalg.qr(rows.T @ (rows @ span), mode="economic")[0]
    reduced = rows @ span
    moments, vectors = np.linalg.eigh(reduced.T @ reduced)
    moments = np.maximum(moments[::-1][:count], 0)
    return moments / (moments[0] or 1), (span @ vectors[:, ::-1][:, :count]).T


def _whitening(rows: np.ndarray, count: int, ridge: float, random: np.random.Generator) -> Affine:
    mean = rows.mean(axis=0)
    variances, directions = _principal(rows - mean, count, random)
    matrix = directions / np.sqrt(variances[:, None] + ridge)
    matrix /= _rms((rows - mean) @ matrix.T)
    return Affine(matrix, -matrix @ mean)  # pyright: ignore[reportArgumentType]


def _rms(array: np.ndarray | Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=float)))) or 1.0
