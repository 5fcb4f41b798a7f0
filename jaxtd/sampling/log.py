"""A user's own transitions, for `sample` to replay."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from ..base.checks import is_traced, real_array
from ..processes.inputs import listed
from ..processes.mrp import MRP
from ..processes.splitting import on_device
from .sources import Transition


class Transitions(eqx.Module):
    """Logged transitions, in order, with one entry of each argument for each.

    States are given by the chain's labels, which are 0 to n − 1 by default. A transition ends its
    episode if it is marked in `ends` or enters a terminal state. Where the next one starts from
    another state, traces are cleared and n-step returns stop short.

    >>> log = Transitions(states=[0, 1], rewards=[0.0, 1.0], next_states=[1, 0])
    """

    states: Any
    rewards: Any
    next_states: Any
    ends: Any

    def __init__(self, states: Any, rewards: Any, next_states: Any, ends: Any = None) -> None:
        self.rewards = real_array("rewards", rewards)
        ends = np.zeros(self.rewards.shape, bool) if ends is None else ends
        columns = {"states": states, "next_states": next_states, "ends": ends}
        columns = {name: x if is_traced(x) else np.asarray(x) for name, x in columns.items()}
        for name, column in columns.items():
            if column.ndim != 1 or not column.size or column.shape != self.rewards.shape:
                raise ValueError(
                    f"{name} has shape {column.shape} and rewards {self.rewards.shape}: each must "
                    "be a list with one entry for each transition, and not empty."
                )
        if columns["ends"].dtype.kind not in "biuf":
            raise TypeError(f"ends must hold True or False, not {columns['ends'].dtype}.")
        self.states, self.next_states, self.ends = columns.values()

    def __len__(self) -> int:
        return len(self.rewards)

    def rows(self, chain: MRP) -> Transition:
        """The log in the state numbers of `chain`, with its discount."""
        numpy: Any = jnp if is_traced((self, chain)) else np
        state = _numbers("states", self.states, chain)
        target = _numbers("next_states", self.next_states, chain)
        ends = (numpy.asarray(self.ends) != 0) | numpy.asarray(chain.terminal)[target]
        linked = numpy.append(state[1:] == target[:-1], False) & ~ends
        # A traced state can't be refused, so one that does not exist ends its run as not finite.
        known = (numpy.minimum(state, target) >= 0) & (
            numpy.maximum(state, target) < chain.moves.size
        )
        rewards = numpy.where(known, self.rewards, np.nan)
        state, target = (numpy.where(known, x, 0).astype(np.int32) for x in (state, target))
        discount = numpy.where(ends, 0, chain.discount)
        return on_device(Transition(state, rewards, discount, target, linked))


def _numbers(name: str, column: Any, chain: MRP) -> Any:
    labels = chain.states
    if is_traced(column):
        if labels != tuple(range(len(labels))):
            raise TypeError(
                f"The log's {name} are traced, so the chain's states can't have labels."
            )
        return column
    index = {label: number for number, label in enumerate(labels)}
    entries = np.asarray(column).tolist()
    numbers = np.array([index.get(label, -1) for label in entries])
    if numbers.min() < 0:
        row = numbers.argmin()
        raise ValueError(
            f"The log's {name}[{row}] is {entries[row]!r}, which is not one of the chain's states "
            f"{listed(range(len(labels)), labels)}."
        )
    return numbers
