"""Initialising the default network, with scales taken from a sample of its data."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._jax.lapack import map_rows
from ...dynamics.gradient_system import GradientSystem
from ...rules.td import TD
from ...values.network import Network
from .landmarks import Interpolation, Landmarks
from .layers import Gated, dense, principal, rms, whitening, zeros
from .model import Frame, ModelScales, ModelWeights, ShiftModel, observe
from .neurons import NeuronNetwork, NeuronScales, Sides, layer_widths, sides_of
from .settings import Schedule
from .symmetry import Block, neuron_layers

_RIDGE = 1e-4  # Components with less than this share of the first's variance are not magnified.
_COMPONENTS = 48, 64, 32  # that are read of V − V*, of the kernel and of the Gauss-Newton step
_SHORT = 16  # parameters, up to which the context sees all of θ, and the kernel adds only cost
_FEW = 256  # points, which are enough for the mean kernel and the neurons


def initial_model(
    system: GradientSystem,
    interpolation: Interpolation | None,
    points: Float[np.ndarray, "point m"],
    targets: Float[np.ndarray, "point m"],
    schedule: Schedule,
    random: np.random.Generator,
) -> ShiftModel:
    """A network with T = 0, scaled for `points` and for a T about as large as `targets`."""
    settings, width, m = schedule.settings, schedule.settings.context_width, system.size
    landmarks = frame = neuron_scales = neurons = None
    observed = [points]
    if isinstance(system, TD) and interpolation:
        # The kernel's rank is at most m, so further landmarks would only cost time.
        landmarks = Landmarks.of(system, interpolation.order[: min(settings.landmarks, m)])
        blocks, sides = (), {}
        if m > _SHORT:
            blocks = _blocks(system, points[0], random) if schedule.by_neuron else ()
            kernels, sides = jax.device_get(_described(landmarks, blocks, points[:_FEW]))
            frame = _frame(kernels.mean(axis=0)) if system.smoothness else None
        observed = jax.device_get(_observed(landmarks, frame, points))
        if blocks:
            usable = _continuous(landmarks, blocks, points, random) if frame is None else True
            neuron_scales = NeuronScales.fitted(blocks, sides, usable, random)
            sizes = settings.neuron_width, width, settings.depth
            neurons = NeuronNetwork.drawn(neuron_scales, sides, sizes, random)

    # Without neurons to read and write θ, the context needs many more of its directions.
    count = settings.directions * (1 if neurons else 4)
    pairs = zip(observed, (max(count // 2, 1), *_COMPONENTS), strict=False)
    inputs = tuple(whitening(rows, components, _RIDGE, random) for rows, components in pairs)
    variances, directions = principal(targets, count, random)
    directions = directions * (variances[:, None] + 1e-6) ** 0.25
    directions /= rms(directions) * len(directions) ** 0.5
    weights = ModelWeights(
        dense(sum(len(each.offset) for each in inputs), width, random),
        tuple(Gated.drawn(width, random) for _ in range(2 if neurons else 1 + settings.depth)),
        zeros(len(directions), width),
        frame and zeros(len(frame.variances), width),
        neurons,
    )
    directions, size = jax.device_put((directions, np.array(rms(targets))))
    scales = ModelScales(inputs, directions, size, frame, neuron_scales)
    return ShiftModel(landmarks, scales, weights)


def _blocks(td: TD, theta: np.ndarray, random: np.random.Generator) -> tuple[Block, ...]:
    """The layout of a network's neurons, or () if it has none."""
    if not isinstance(td.value, Network):
        return ()
    blocks = neuron_layers(td.gradient, td.value._shapes(), theta, random)
    return blocks if layer_widths(blocks) else ()


@functools.partial(jax.jit, static_argnums=1)
@jax.default_matmul_precision("highest")
def _described(
    landmarks: Landmarks, blocks: tuple[Block, ...], points: Array
) -> tuple[Float[Array, "point landmark landmark"], Sides]:
    """The kernel at each point, and what the neurons read there."""

    def at(theta: Array) -> tuple[Array, Sides]:
        values, jacobian = landmarks.linearised(theta)
        sides = sides_of(blocks, theta, jacobian) if blocks else {}
        return jacobian.kernel(jnp.arange(len(values))), sides

    return map_rows(at, points, 1)


@jax.jit
@jax.default_matmul_precision("highest")
def _observed(landmarks: Landmarks, frame: Frame | None, points: Array) -> list[Array]:
    return map_rows(lambda theta: observe(landmarks, frame, theta).inputs, points, 1)


def _frame(kernel: Float[np.ndarray, "landmark landmark"]) -> Frame:
    variances, vectors = np.linalg.eigh(kernel)
    ridge = np.array(_RIDGE * (variances[-1] or 1))
    return Frame(*jax.device_put((vectors[:, ::-1], np.maximum(variances[::-1], 0), ridge)))


def _continuous(
    landmarks: Landmarks, blocks: tuple[Block, ...], points: np.ndarray, random: np.random.Generator
) -> list[bool]:
    """Whether each side's factor has no jump on a long line, along which many ReLUs switch."""
    direction = points.std() * random.normal(size=points.shape[1])
    line = points[0] + np.linspace(-1, 1, _FEW)[:, None] * direction
    sides = jax.device_get(_described(landmarks, blocks, line)[1])
    sizes = ([np.diff(side.factor, axis=0), side.factor] for side in sides.values())
    return [np.abs(step).max(initial=0) <= 0.05 * np.abs(x).max(initial=0) for step, x in sizes]
