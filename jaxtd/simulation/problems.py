"""The batching rule: wherever one TD goes, a list of them with one shape goes too."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ..base.checks import is_traced, real_array
from ..dynamics.td import TD


class Stack(eqx.Module):
    """Pytrees of one shape, with the arrays that they share stored once."""

    shared: PyTree
    varying: PyTree

    def __init__(self, trees: Sequence[PyTree]) -> None:
        if len({_signature(tree) for tree in trees}) > 1:
            raise ValueError(
                "The problems in a list must have one shape: the same numbers of states, "
                "non-zeros and parameters, and the same kind of value function."
            )
        same = jax.tree.map(lambda first, *rest: all(x is first for x in rest), *trees)
        self.shared = eqx.filter(trees[0], same)
        stack = jnp.stack if is_traced(trees) else lambda xs: jax.device_put(np.stack(xs))
        differing = [eqx.filter(tree, same, inverse=True) for tree in trees]
        self.varying = jax.tree.map(lambda *leaves: stack(leaves), *differing)

    def __getitem__(self, index: Int[Array, ""] | int) -> Any:
        return eqx.combine(self.shared, jax.tree.map(lambda x: x[index], self.varying))


def checked_problems(td: TD | Sequence[TD]) -> tuple[list[TD], tuple[int, ...]]:
    """The problems as a list, and the axes that they add in front of a result."""
    problems = list(td) if isinstance(td, list | tuple) else [td]
    if not problems or not all(isinstance(problem, TD) for problem in problems):
        raise TypeError("td must be a TD, or a list of them that is not empty.")
    return problems, () if isinstance(td, TD) else (len(problems),)  # pyright: ignore[reportReturnType]


def checked_starts(td: TD, axes: tuple[int, ...], starts: Any) -> Float[Array, "problem start m"]:
    """The starts of each problem. Outside a trace this is a NumPy view, which costs nothing."""
    array = td.value.checked("starts", starts)
    if array.ndim > 2 and array.shape[:-2] != axes:
        allowed = f" or [{axes[0]}, start, m]" if axes else ""
        raise ValueError(f"starts has shape {array.shape}, but must be [start, m]{allowed}.")
    numpy: Any = jnp if is_traced(array) else np
    array = numpy.atleast_2d(array)
    return numpy.broadcast_to(array, (*(axes or (1,)), *array.shape[-2:]))


def checked_times(ts: Any) -> Float[Array, " time"]:
    """The saved times, refused unless they are sorted and not negative."""
    times = real_array("ts", ts)
    if times.ndim != 1 or times.size == 0:
        raise ValueError(f"ts has shape {times.shape}: it must be a list of at least one time.")
    if not is_traced(times):
        known = np.asarray(times)
        if (back := np.flatnonzero(np.diff(known) < 0)).size:
            i = back[0]
            raise ValueError(
                f"ts must be sorted in increasing order, but ts[{i}] = {known[i]:g} comes before "
                f"ts[{i + 1}] = {known[i + 1]:g}."
            )
        if known[0] < 0:
            raise ValueError(f"ts[0] is {known[0]:g}, but every flow starts at time 0.")
    return times


def _signature(tree: PyTree) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))
