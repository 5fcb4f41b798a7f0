"""The choice of method: linear algebra where that suffices, and otherwise a neural network."""

import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from ..analysis.diagnose import MAX_LINEAR
from ..analysis.extent import Region
from ..analysis.linear_td import is_linear
from ..base import distributed, interrupts
from ..dynamics.bracket import Field
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.regions import Box
from ..rules.td import TD
from .affine import affine_transform
from .assessment import gains
from .collocation import DEGREES, fit_polynomials
from .neural.format_1 import ShiftNetwork
from .neural.initial import initial_model
from .neural.landmarks import Landmarks
from .neural.model import ShiftModel
from .neural.objectives import Equation, Following, Objective, cast
from .neural.settings import LearningSettings, Schedule, schedule_for
from .neural.training import Optimizer, TrainState, train
from .paths import region_points
from .report import History
from .shifts import Zero
from .starts import Starts, edge_points

_CLEARLY_BETTER = 0.4  # a validation error, where T = 0 has 1


class Task(NamedTuple):
    """One T to find. With `guarded`, T = 0 replaces one that is worse than that."""

    system: GradientSystem
    region: Region
    starts: Starts
    objective: str
    guarded: bool
    effort: float
    random: np.random.Generator


class Options(NamedTuple):
    """How to train. `network` is where to start, and `made_at` its h if it is an earlier T's."""

    network: Field | None
    made_at: float | None
    optimizer: Optimizer | None
    settings: LearningSettings
    deadline: float | None
    progress: bool | None


class Found(NamedTuple):
    """T, and the fields of the report that its method knows."""

    function: Field
    fields: dict[str, object]
    begun: bool = True


def solved_directly(task: Task, must_train: bool) -> Found | None:
    """T where it needs no training: h = 0, or the PDE for linear values or a few parameters."""
    system, region, starts, objective, _, effort, random = task
    if float(system.h) == 0:
        return Found(Zero(), {"objective": "exact"})
    if must_train or objective == "trajectories":
        return None
    # Beyond that size, no obstruction is reported.
    if distributed.agreed(is_linear(system)) and system.size <= MAX_LINEAR:
        assert isinstance(system, TD)
        affine = affine_transform(system, least_squares=True)
        # Without an affine solution, a polynomial one may still exist away from the minimum.
        if distributed.agreed(affine.report.obstruction is None) or system.size not in DEGREES:
            fields = {name: getattr(affine.report, name) for name in ("slope", "h_limit")}
            return Found(affine.function.unwrap(), fields)
    if system.size not in DEGREES:
        return None
    groups = starts.training[: 512 if starts.followed else 8192], starts.validation
    training, validation = (region_points(system, starts, group, random) for group in groups)
    surplus = 2 if system.size > 2 else 3
    if isinstance(region, Box):  # Points that are evenly spread do as well with fewer.
        training, surplus = edge_points(region, system.size, random), 0.7 * surplus
    fits = fit_polynomials(system, training[:8192], validation, surplus, effort)
    return Found(fits[-1].function, {"history": History.of([fit[1:] for fit in fits])})


def guarded(task: Task, found: Found, error: float = np.inf) -> Found:
    """`found`, or T = 0 if that does better on the validation starts. `error` is training's figure.

    Training's own checks are too coarse to settle a close case, so `compare` does.
    """
    if not task.guarded or error < _CLEARLY_BETTER or isinstance(found.function, Zero):
        return found
    if interrupts.pressed():  # There is no time left to settle it.
        harms = error > 1
    else:
        measured = gains(task.system, found.function, task.starts.validation, task.starts)
        harms = any(np.less(measured[name], 1) for name in ("gain", "gain_in_theta"))  # pyright: ignore[reportCallIssue, reportArgumentType]
    if not distributed.agreed(harms):
        return found
    return Found(Zero(), {"history": found.fields.get("history", History()), "withdrawn": True})


def trained(tasks: Sequence[Task], options: Options) -> Iterator[Found]:
    """A trained T for each task. After Ctrl-C, the tasks not yet begun get T = 0."""
    together, interrupted = side_by_side(), False
    lead = tasks[0]  # It sets the sizes for all, which then share one compilation.
    own = options.network is not None and not _is_default(options.network)
    schedule = schedule_for(
        lead.system, lead.starts, lead.objective, lead.effort, options.settings, own
    )._replace(continued=options.made_at is not None)
    for first in range(0, len(tasks), together):
        group, deadline = tasks[first : first + together], options.deadline
        if deadline is not None:  # The groups that are left share the time equally.
            now, left = time.monotonic(), math.ceil((len(tasks) - first) / together)
            deadline = now + (deadline - now) / left
        interrupted |= interrupts.pressed()
        try:
            runs = [] if interrupted else [_train_state(x, options, schedule) for x in group]
        except KeyboardInterrupt:
            if first == 0:  # Nothing has been learned that could be lost.
                raise
            runs, interrupted = [], True
        if not runs:
            yield from [Found(Zero(), {"interrupted": True}, begun=False)] * len(group)
            continue
        interrupted = train(runs, options.optimizer, schedule, deadline, options.progress)
        for task, run in zip(group, runs, strict=True):
            function, term = _for_system(task.system, run.best), run.objectives[0]
            found = Found(function, {"history": History.of(run.rows)})
            try:
                if task.objective == "trajectories" and isinstance(function, ShiftModel):
                    assert isinstance(term, Following)
                    found = found._replace(function=term.finished(function))
                found = guarded(task, found, run.best_error)
            except KeyboardInterrupt:
                interrupted = True
            begun = bool(run.rows) or not interrupted
            course = found.fields | {"met_nan": run.met_nan, "interrupted": interrupted}
            yield Found(found.function if begun else Zero(), course, begun)


def side_by_side() -> int:
    """How many networks train in one batch. One fills a CPU, and leaves an accelerator idle."""
    return 1 if jax.default_backend() == "cpu" else 32


def _is_default(network: Field) -> bool:
    return isinstance(network, ShiftModel | ShiftNetwork)


def _for_system(system: GradientSystem, network: Field) -> Field:
    """`network` in float64, with the system's own value function in place of a rounded copy."""
    network = cast(network, np.float64)
    if isinstance(network, ShiftNetwork) and isinstance(system, TD):
        return dataclasses.replace(network, value=system.value)
    if isinstance(network, ShiftModel) and network.landmarks and isinstance(system, TD):
        landmarks = Landmarks.of(system, np.asarray(network.landmarks.states))
        return dataclasses.replace(network, landmarks=landmarks)
    return network


def _train_state(task: Task, options: Options, schedule: Schedule) -> TrainState:
    system, _, starts, objective, _, _, random = task
    terms: list[Objective] = []
    if objective != "residual":
        small, at_this_h = _small_share(system, starts), objective == "trajectories"
        scale = max(small, 1) if at_this_h else small
        terms.append(Following(system, starts, schedule, random, scale, at_this_h))
    if objective != "trajectories":
        weight = options.settings.residual_weight if terms else 1
        terms.append(Equation(system, starts, schedule, random, weight))
    network = options.network
    if network is None:
        network = initial_model(
            system, terms[0].interpolation, *terms[0].sample(), schedule, random
        )
    elif options.made_at and isinstance(network, ShiftModel | ShiftNetwork):
        size = np.asarray(network.scales.size) * float(system.h) / options.made_at
        network = _for_system(system, eqx.tree_at(lambda x: x.scales.size, network, np.array(size)))
    network = distributed.agreed(cast(network, schedule.dtype))
    return TrainState(network, terms, int(random.integers(2**31)))


def _small_share(system: GradientSystem, starts: Starts) -> float:
    """A share of h at which second-order terms are negligible, but the flows measurably differ."""
    if isinstance(system, TD):
        return 0.005 * np.abs(np.asarray(system.symmetric.entries)).max() / float(system.h)
    gradient, skew = np.linalg.norm(starts.signature[1:], axis=1)
    return 0.005 * gradient / skew if gradient and skew else 1
