"""The permutation symmetries of any network, found by experiment on its gradient.

Swapping two neurons of a layer leaves V unchanged. So where two neurons have equal weights, they
also have equal gradients. Every array is seen as a matrix, and its first two rows and first two
columns are made equal. The axes whose gradients then agree are those that list neurons. Making one
such axis unequal again spoils the agreement on exactly the axes that list the same neurons.
"""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

# The two sides of one array as a matrix, and the layer of neurons that each lists, if any.
Block = tuple[int, int, int | None, int | None]

_NARROWEST = 4  # Symmetry matters little in a narrower layer.
_TRIALS = 4  # A ReLU neuron may be dead in one.


def neuron_layers(
    gradient: Callable[[np.ndarray], ArrayLike],
    shapes: list[tuple[int, ...]],
    theta: Float[np.ndarray, " m"],
    random: np.random.Generator,
) -> tuple[Block, ...]:
    """A block for each array of θ. `gradient` is that of any loss of V, and `theta` a usual θ."""
    sides = [_as_matrix(shape) for shape in shapes]
    cuts = np.cumsum([math.prod(shape) for shape in sides])[:-1]
    axes = [(i, k) for i, shape in enumerate(sides) for k in (0, 1) if shape[k] >= _NARROWEST]

    def lines(vector: np.ndarray) -> list[np.ndarray]:
        """For each axis, a view of its array with that axis first."""
        matrices = list(map(np.reshape, np.split(vector, cuts), sides))
        return [matrices[i].T if k else matrices[i] for i, k in axes]

    def disagreeing(point: np.ndarray, free: int | None) -> list[bool]:
        point = point.copy()
        for axis, line in enumerate(lines(point)):
            if axis != free:
                line[1] = line[0]
        found = lines(np.asarray(gradient(point)))
        return [np.abs(line[1] - line[0]).max() > 1e-9 * np.abs(line).max() for line in found]

    points = theta + 0.5 * (theta.std() or 1) * random.normal(size=(_TRIALS, len(theta)))
    table = [[disagreeing(x, free) for x in points] for free in [None, *range(len(axes))]]
    spoiled = np.any(np.array(table, bool), axis=1)
    neurons, sizes = ~spoiled[0], np.array([sides[i][k] for i, k in axes])
    linked = spoiled[1:] & neurons & neurons[:, None] & (sizes == sizes[:, None])
    labels = connected_components(linked, directed=False)[1] if axes else np.zeros(0, int)
    layers = np.flatnonzero(np.bincount(labels) > 1).tolist()
    layer = {axis: layers.index(x) for axis, x in zip(axes, labels, strict=True) if x in layers}
    return tuple((*shape, layer.get((i, 0)), layer.get((i, 1))) for i, shape in enumerate(sides))


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    first, *rest = [side for side in shape if side > 1] or [1]
    return first, math.prod(rest)
