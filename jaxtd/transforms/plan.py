"""How long to train, on how much data, and with which network: set by the problem's size."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..dynamics.td import TD
from .neurons import has_neurons
from .starts import Starts

STEPS, BATCH, TIMES, REUSE, NEURONS, POINTS = 3000, 48, 5, 4, True, 256


class Plan(NamedTuple):
    """Sizes for one training run. They never depend on the clock, so a key always gives one T.

    Attributes:
        steps, stages: the steps in all, and the stages that they fall into, each with new data.
        starts, times: a step follows this many trajectories, each at this many times.
        points: a step takes the residual at this many points.
        new_starts, new_points: the data made for each stage.
        checks: the starts used to validate.
        by_neuron: whether the default network treats an MLP's neurons alike.
        dtype: the type to train in. The result is always evaluated in float64.
    """

    steps: int
    stages: int
    starts: int
    times: int
    points: int
    new_starts: int
    new_points: int
    checks: int
    by_neuron: bool
    dtype: Any


def plan_for(td: TD, starts: Starts, objective: str, effort: float, own_network: bool) -> Plan:
    """The plan for one problem."""
    steps = max(1, int(effort * STEPS))
    stages = math.ceil(steps / 75)
    new_starts = 32 * math.ceil(75 * BATCH / REUSE / 32)
    return Plan(
        steps,
        stages,
        BATCH,
        TIMES,
        POINTS,
        new_starts,
        24 * 256,
        128 if td.value.size < 500 else 48,
        NEURONS and has_neurons(td.value),
        np.float64 if own_network else np.float32,
    )
