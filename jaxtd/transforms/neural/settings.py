"""The hyperparameters of the neural T, and the schedule that they give on one problem."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ...base import checks
from ...dynamics.gradient_system import GradientSystem
from ..starts import Starts

_STEPS = {"trajectories": 2100, "pde": 3000, "residual": 4500}
_REUSE = 16  # how often a solved trajectory is drawn, which balances solving against stepping
_SMALL, _LARGE = 256, 4096  # parameters
_MEMORY = 2**25  # numbers in the stored trajectories


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearningSettings:
    """Sizes and loss weights for a T that `learn_transform` trains. None follows the problem.

    Attributes:
        steps: the training steps, which `effort` multiplies.
        learning_rate: the peak rate of the default optimiser.
        batch_starts, batch_times: a step follows this many trajectories, at this many times each.
        batch_points: a step takes the residual at this many points.
        reuse: how often a solved trajectory is drawn. Less takes longer, and overfits less.
        context_width, neuron_width: the sizes of the default network's shared vector and of each
            neuron's. With a `neuron_width` of 0, neurons are not treated alike.
        depth: how often those vectors are updated.
        landmarks: at how many states T reads the value function.
        directions: in how many fixed directions the shared vector writes T.
        theta_weight: of the change in T across its own error, which lowers the gain in θ.
        drift_weight: of the change in T(θ₀) since its gradient trajectory was solved.
        size_weight: of the size of T, early in training.
        residual_weight: of the residual beside the characteristics, in the objective `"pde"`.

    Example:
        >>> LearningSettings(context_width=256, theta_weight=1.0).depth
        2
    """

    steps: int | None = None
    learning_rate: float = 6e-3
    batch_starts: int | None = None
    batch_times: int = 5
    batch_points: int | None = None
    reuse: float | None = None
    context_width: int = 128
    neuron_width: int = 32
    depth: int = 2
    landmarks: int = 32
    directions: int = 64
    theta_weight: float = 0.3
    drift_weight: float = 0.04
    size_weight: float = 0.3
    residual_weight: float = 0.5

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, given = field.name, getattr(self, field.name)
            if given is None and field.default is None:
                continue
            if name.endswith("_weight"):
                if (number := checks.real_numpy(name, given)).ndim or number < 0:
                    raise ValueError(f"{name} must be one number, not negative: {given!r}.")
            elif name in ("learning_rate", "reuse"):
                checks.positive_number(name, given)
            elif name != "neuron_width":
                checks.count(name, given)
            elif checks.count(name, given, 0):
                checks.count("neuron_width, unless it is 0,", given, 8)


class Schedule(NamedTuple):
    """The sizes of one training run. Without a time budget they never depend on the clock.

    Attributes:
        steps, stage: the steps in all, and those between two renewals of the data.
        starts, points: the trajectories and the points in a batch.
        new_starts, new_points: the data made for each stage.
        kept_starts: how many of the latest trajectories a batch is drawn from.
        intervals: the times after 0 at which each is saved.
        checks: the starts used to validate.
        by_neuron: whether the default network treats neurons alike.
        dtype: the type to train in. The result is always evaluated in float64.
        continued: whether training starts from an earlier T.
    """

    settings: LearningSettings
    steps: int
    stage: int
    starts: int
    points: int
    new_starts: int
    new_points: int
    kept_starts: int
    intervals: int
    checks: int
    by_neuron: bool
    dtype: type
    continued: bool = False


def schedule_for(
    system: GradientSystem,
    starts: Starts,
    objective: str,
    effort: float,
    settings: LearningSettings,
    own_network: bool = False,
) -> Schedule:
    """The schedule for one problem. The network's cost grows with m, and not with the chain."""
    m, small = system.size, system.size <= _SMALL
    steps = _STEPS[objective] * min(max(_LARGE / m, 0.25), 1)
    # A large chain makes solves costly, so each is used more often, in more steps.
    costly = not small and system.output_count > 256 and system.smoothness > 0
    # Scattered starts need a more general T, and with few states the solves leave time for steps.
    spare = not small and system.output_count <= 64 and system.smoothness > 0
    if objective == "trajectories" and (costly or starts.scattered or spare):
        steps *= 1.8
    followed, stage = settings.batch_starts or (48 if small else 14), 80 if small else 70
    reuse = _REUSE * (1 + costly)
    if not system.smoothness:  # Solves across kinks take many times the steps.
        reuse *= 8 if small else 2
    reuse = settings.reuse or reuse
    new_starts = 32 * math.ceil(stage * followed / reuse / 32)
    intervals = starts.intervals if small else (starts.intervals + 1) // 2
    kept = min(
        max(192 * (1 + costly) // new_starts, 1),
        max(_MEMORY // (3 * intervals * m * new_starts), 1),
    )
    points = settings.batch_points or (256 if small else 96) // (1 + (objective == "pde"))
    return Schedule(
        settings=settings,
        steps=math.ceil(effort * (settings.steps or steps)),
        stage=stage,
        starts=followed,
        points=points,
        new_starts=new_starts,
        new_points=24 * points,
        kept_starts=kept * new_starts,
        intervals=intervals,
        checks=128 if small and system.smoothness else 32,
        by_neuron=objective == "trajectories" and settings.neuron_width > 0,
        dtype=np.float64 if own_network else np.float32,
    )
