"""How long to train, on how much data, and with which network: set by the problem's size."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...rules.td import TD
from ..starts import Starts
from .neurons import has_neurons

_STEPS = {"trajectories": 3200, "pde": 3000, "residual": 4500}
_STAGE = 80  # steps
_REUSE = 15  # how often a solved trajectory is drawn, which balances solving against stepping
_LARGE = 50_000  # n·m, past which steps are cut to hold the time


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
    work = td.value.state_count * td.value.size
    by_neuron = objective == "trajectories" and has_neurons(td.value)
    steps = effort * _STEPS[objective] * max(min(1, _LARGE / work), 0.1)
    if objective == "trajectories" and work <= _LARGE / 10:
        steps *= 1.6 if starts.scattered else 0.75  # Scattered starts need a more general T.
    # Where a trajectory is costly, a step takes fewer of them, each at more times.
    followed, times = (
        (48, 5) if work <= _LARGE / 10 else (24, 7) if work <= _LARGE / 3 else (12, 10)
    )
    # Solves across kinks take some thirty times the steps.
    reuse = _REUSE * (1 if td.value.smoothness else 10)
    points = 256 if work <= _LARGE / 3 else 96
    return Plan(
        steps=math.ceil(steps),
        stages=math.ceil(steps / _STAGE),
        starts=followed,
        times=times,
        points=points if objective == "residual" else points // 2,
        new_starts=32 * math.ceil(_STAGE * followed / reuse / 32),
        new_points=24 * points if objective == "residual" else 12 * points,
        checks=128 if work <= _LARGE / 10 and td.value.smoothness else 32,
        by_neuron=by_neuron,
        dtype=np.float64 if own_network else np.float32,
    )
