"""Differential testing: one small call of each main path, whose result every device must give."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from .. import problems
from ..rules.gradient_td import TDC
from ..rules.target import TargetTD
from ..sampling.sample import mean_path, sample
from ..simulation.compare import compare
from ..simulation.simulate import simulate
from ..values.network import Network
from .workloads import mlp, network_problem

STATES, INPUTS, WIDTH = 7, 3, 12
PARAMETERS = (INPUTS + 2) * WIDTH + 1


class Check(NamedTuple):
    """A call, and by how much of its result's largest entry two devices may differ."""

    call: Callable[[], Array]
    tolerance: float


def checks() -> dict[str, Check]:
    """The checks by name. Each call can also be traced."""
    td, theta, key = network_problem(0, STATES, mlp(INPUTS, WIDTH, 1), INPUTS)
    relu = network_problem(0, STATES, mlp(INPUTS, WIDTH, 1, jax.nn.relu), INPUTS)[0]
    chain, value = td.process, cast(Network, td.value)
    target, tdc = TargetTD(chain, value, rate=0.5), TDC(chain, value)
    random, example = np.random.default_rng(0), problems.example_4_1()
    starts = np.asarray(theta) + 0.1 * random.normal(size=(5, PARAMETERS))
    points, ts = random.uniform(-1, 1, (5, 2)), np.linspace(0, 5, 6)

    def errors() -> Array:
        measures = td.value_error, td.bellman_error, td.projected_bellman_error
        return jnp.stack([measure(starts) for measure in measures])

    # Rounding can change an adaptive solver's steps, so solves agree only to their accuracy.
    return {
        "simulate, Tsit5": Check(lambda: simulate(example.td, points, ts).theta, 1e-6),
        "simulate, BDF": Check(lambda: simulate(td, starts, 200 * ts).theta, 1e-5),
        "simulate, kinks": Check(lambda: simulate(relu, starts, ts).theta, 1e-3),
        "simulate, target network": Check(lambda: simulate(target, starts, 200 * ts).theta, 1e-5),
        "compare": Check(lambda: compare(example.td, jnp.sin, points, ts).gain_in_theta, 1e-4),
        "sample": Check(lambda: sample(tdc, starts, 200, 0.01, key=key, save=3).theta, 1e-9),
        "sample, Adam": Check(
            lambda: sample(td, starts, 200, optimizer=optax.adam(1e-3), batch=4, key=key).theta,
            1e-7,
        ),
        "mean_path": Check(lambda: mean_path(td, starts, 200, 0.1, save=3).theta, 1e-9),
        "errors": Check(errors, 1e-9),
    }
