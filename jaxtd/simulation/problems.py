"""The batching rule: wherever one TD goes, a list of them with one shape goes too."""

from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ..base.checks import is_traced, real_array, real_numpy, require_float64
from ..dynamics.fields import Fields
from ..dynamics.td import TD, checked_flow, in_label_order
from ..processes.operator import padded_alike
from ..values.value import fitting


class Problem(Fields):
    """The part of a TD that one of its flows needs, so that the rest may differ in shape."""

    @classmethod
    def of(cls, td: TD, flow: str = "td") -> Self:
        """The gradient flow is the one with h = 0."""
        h = td.h if checked_flow(flow) == "td" else np.zeros(())
        return cls(td.value, td.symmetric, td.rotation, h, td.process.true_values)

    def unit(
        self, start: Float[Array, " m"], horizon: Float[Array, ""], share: float = 1e-6
    ) -> Float[Array, ""]:
        """What `atol` is a share of: the size of the start's largest entry, if that is below 1.

        It stays above a `share` of the way that θ can be expected to go, and further above it
        where V and V* nearly cancel. The default `atol` is then never below the field's rounding.
        """
        flow = self.td_flow()
        values, pull_back = jax.vjp(self.value, start)
        error = self.true_values - values
        signal = flow.operator @ error
        sizes = start, error, signal, pull_back(signal)[0], self.true_values
        theta, error, signal, speed, target = (jnp.abs(x).max() for x in sizes)
        way = jnp.minimum(error * signal / speed, horizon * speed)  # ∇V is near speed / signal.
        unit = jnp.maximum(theta, share * way * jnp.maximum(target / error, 1))
        return jax.lax.stop_gradient(jnp.where(unit > 0, jnp.clip(unit, 1e-150, 1), 1))


class Stack(eqx.Module):
    """Pytrees of one shape, with the arrays that they share stored once."""

    shared: PyTree
    varying: PyTree

    def __init__(self, trees: Sequence[PyTree]) -> None:
        if len(trees) == 1:
            self.shared, self.varying = trees[0], None
            return
        trees = padded_alike(trees)
        if len({_signature(tree) for tree in trees}) > 1:
            raise ValueError(
                "The problems in a list must have one shape: the same numbers of states and "
                "of parameters, and the same value function, up to the numbers in its arrays."
            )
        same = jax.tree.map(lambda first, *rest: all(x is first for x in rest), *trees)
        self.shared = eqx.filter(trees[0], same)
        stack = jnp.stack if is_traced(trees) else lambda xs: jax.device_put(np.stack(xs))
        differing = [eqx.filter(tree, same, inverse=True) for tree in trees]
        self.varying = jax.tree.map(lambda *leaves: stack(leaves), *differing)

    def __getitem__(self, index: Int[Array, ""] | int) -> Any:
        if self.varying is None:
            return self.shared
        return eqx.combine(self.shared, jax.tree.map(lambda x: x[index], self.varying))


def checked_problems(td: TD | Sequence[TD]) -> tuple[list[TD], tuple[int, ...]]:
    """The problems as a list, and the axes that they add in front of a result."""
    problems = list(td) if isinstance(td, list | tuple) else [td]
    if not problems or not all(isinstance(problem, TD) for problem in problems):
        raise TypeError("td must be a TD, or a list of them that is not empty.")
    return problems, () if isinstance(td, TD) else (len(problems),)  # pyright: ignore[reportReturnType]


def checked_starts(td: TD, axes: tuple[int, ...], starts: Any) -> Float[Array, "problem start m"]:
    """The starts of each problem. Outside a trace this is a NumPy view, which costs nothing."""
    array = fitting("starts", _real("starts", in_label_order(td, "starts", starts)), td.value.size)
    if array.ndim > 2 and array.shape[:-2] != axes:
        allowed = f" or [{axes[0]}, start, m]" if axes else ""
        raise ValueError(f"starts has shape {array.shape}, but must be [start, m]{allowed}.")
    numpy: Any = jnp if is_traced(array) else np
    array = numpy.atleast_2d(array)
    return numpy.broadcast_to(array, (*(axes or (1,)), *array.shape[-2:]))


def checked_times(ts: Any) -> Float[Array, " time"]:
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
    return times


def _real(name: str, value: Any) -> Any:
    require_float64()
    return (real_array if is_traced(value) else real_numpy)(name, value)


def _signature(tree: PyTree) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))
