"""The arguments that every solve takes, checked: one flow or a list of them, starts and times."""

from collections.abc import Sequence
from typing import Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree
from numpy.typing import ArrayLike

from ..base.checks import is_traced, real_array, real_numpy, require_float64
from ..dynamics.flow import Flow
from ..processes.operator import padded_alike

Starts = Float[Array | np.ndarray, "problem start m"]


@jax.tree_util.register_pytree_node_class
class Stack:
    """Pytrees of one shape, with the arrays that they share stored once.

    It is no equinox module, since making one would add a tenth to a tiny solve.
    """

    shared: PyTree
    varying: PyTree

    def __init__(self, trees: Sequence[PyTree]) -> None:
        if len(trees) == 1:
            self.shared, self.varying = trees[0], None
            return
        trees = padded_alike(trees, traced := is_traced(trees))
        if len({_signature(tree) for tree in trees}) > 1:
            raise ValueError(
                "The problems in a list must have one shape: the same numbers of states and "
                "of parameters, the same rule and the same value function, up to the numbers in "
                "their arrays. Solve the others in a call of their own."
            )
        same = jax.tree.map(lambda first, *rest: all(x is first for x in rest), *trees)
        self.shared = eqx.filter(trees[0], same)
        stack = jnp.stack if traced else lambda xs: jax.device_put(np.stack(xs))
        differing = [eqx.filter(tree, same, inverse=True) for tree in trees]
        self.varying = jax.tree.map(lambda *leaves: stack(leaves), *differing)

    def __getitem__(self, index: Int[Array, ""] | int) -> PyTree:
        if self.varying is None:
            return self.shared
        return eqx.combine(self.shared, jax.tree.map(lambda x: x[index], self.varying))

    def tree_flatten(self) -> tuple[tuple[PyTree, PyTree], None]:
        return (self.shared, self.varying), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: tuple[PyTree, PyTree]) -> Self:
        stack = cls.__new__(cls)
        stack.shared, stack.varying = parts
        return stack


def checked_flows(td: Flow | Sequence[Flow]) -> tuple[list[Flow], tuple[int, ...]]:
    """The flows as a list, and the axes that they add in front of a result."""
    flows = [td] if isinstance(td, Flow) or not isinstance(td, list | tuple) else list(td)
    if not flows or not all(isinstance(flow, Flow) for flow in flows):
        raise TypeError(
            "td must be a TD, another rule or a PerturbedGradient, or a list of them that is not "
            "empty."
        )
    return flows, () if isinstance(td, Flow) else (len(flows),)  # pyright: ignore[reportReturnType]


def checked_starts(
    flow: Flow, axes: tuple[int, ...], starts: ArrayLike, name: str = "starts"
) -> Starts:
    """The θ of each problem's starts. Outside a trace this is a NumPy view, which costs nothing."""
    array = flow.fitting(name, _real(name, flow.in_order(name, starts)))
    if array.ndim > 2 and array.shape[:-2] != axes:
        allowed = f" or [{axes[0]}, start, m]" if axes else ""
        raise ValueError(f"{name} has shape {array.shape}, but must be [start, m]{allowed}.")
    numpy = array.__array_namespace__()
    array = numpy.atleast_2d(array)
    return numpy.broadcast_to(array, (*(axes or (1,)), *array.shape[-2:]))


def checked_states(
    flows: Sequence[Flow], axes: tuple[int, ...], starts: ArrayLike, auxiliary: ArrayLike | None
) -> Starts:
    """The whole state at each start: θ, and any further state."""
    first = flows[0]
    theta = checked_starts(first, axes, starts)
    further = None if auxiliary is None else checked_starts(first, axes, auxiliary, "auxiliary")
    if further is not None or all(type(flow) is type(first) for flow in flows):
        return first.joined(theta, further)
    states = [flow.joined(own, None) for flow, own in zip(flows, theta, strict=True)]
    return theta.__array_namespace__().stack(states)


def checked_times(ts: ArrayLike) -> Float[Array, " time"]:
    """The saved times, refused unless sorted and not negative. NumPy holds them outside a trace."""
    times = _real("ts", ts)
    if times.ndim != 1 or times.size == 0:
        raise ValueError(f"ts has shape {times.shape}: it must be a list of at least one time.")
    if not is_traced(times):
        known = np.asarray(times)
        if (back := (known[1:] < known[:-1]).nonzero()[0]).size:
            i = back[0]
            raise ValueError(
                f"ts must be sorted in increasing order, but ts[{i}] = {known[i]:g} comes before "
                f"ts[{i + 1}] = {known[i + 1]:g}."
            )
        if known[0] < 0:
            raise ValueError(f"ts[0] is {known[0]:g}, but every flow starts at time 0.")
    return cast(Array, times)


def _real(name: str, value: ArrayLike) -> Array | np.ndarray:
    require_float64()
    return (real_array if is_traced(value) else real_numpy)(name, value)


def _signature(tree: PyTree) -> object:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))
