"""The benchmark problems that ship with the package, each made from a seed."""

from collections.abc import Callable
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .. import problems
from ..processes.chains import garnet
from ..rules.td import TD
from ..values.network import Network
from ..values.starts import fresh_starts

MakeModel = Callable[[PRNGKeyArray], eqx.Module]
Workload = tuple[TD, Float[Array, "start m"]]


def mlp(
    inputs: int, width: int, depth: int, activation: Callable[[Array], Array] = jnp.tanh
) -> MakeModel:
    """The function from a key to such a multilayer perceptron."""
    return lambda key: eqx.nn.MLP(inputs, "scalar", width, depth, activation, key=key)


def saved_times(horizon: float) -> Float[np.ndarray, " time"]:
    """0, and 31 log-spaced times from a thousandth of the horizon to the horizon."""
    return np.r_[0, np.geomspace(horizon / 1000, horizon, 31)]


def network_problem(
    seed: int, states: int, make_model: MakeModel, inputs: int
) -> tuple[TD, Float[Array, " m"], PRNGKeyArray]:
    """TD for a network on Garnet(states, 3), the network's initial θ, and a spare key."""
    chain, features, model, spare = jax.random.split(jax.random.key(seed), 4)
    initial = make_model(model)
    value = Network(initial, jax.random.normal(features, (states, inputs)))
    return TD(garnet(states, 3, key=chain), value), value.flatten(initial), spare


def stiff(seed: int, count: int) -> Workload:
    """A network of 1,377 parameters on 32 states, with independent initialisations."""
    td, _, key = network_problem(seed, 32, mlp(8, 32, 2), 8)
    return td, fresh_starts(cast(Network, td.value), mlp(8, 32, 2), count, key=key)


def four_rooms(seed: int, count: int) -> Workload:
    """A network of 4,417 parameters on Four Rooms, with independent initialisations."""
    rooms, (first, rest) = problems.four_rooms(), jax.random.split(jax.random.key(seed))
    value = Network(mlp(2, 64, 2)(first), cast(Array, rooms.features))
    return TD(rooms.process, value), fresh_starts(value, mlp(2, 64, 2), count, key=rest)


RACES = {"stiff, short": (stiff, 1e3), "Four Rooms": (four_rooms, 1e4)}  # each with its horizon
