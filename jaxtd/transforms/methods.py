"""The ways to find T: by linear algebra where that suffices, and otherwise by training."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..analysis.diagnose import MAX_LINEAR
from ..analysis.linear_td import is_linear
from ..base import distributed, interrupts
from ..dynamics.bracket import Field
from ..dynamics.regions import Box
from ..rules.td import TD
from .affine import affine_transform
from .assessment import gains
from .collocation import DEGREES, fit_polynomials
from .neural.initial import initial_network
from .neural.model import ShiftNetwork
from .neural.objectives import Equation, Following, Objective, cast
from .neural.settings import Plan, plan_for
from .neural.training import TrainState, train
from .paths import region_points
from .report import History
from .shifts import Zero
from .starts import Starts, edge_points

_EQUATION_WEIGHT = 0.5  # of the residual beside the characteristics, in the objective "pde"
_CLEARLY_BETTER = 0.1  # a validation error, where T = 0 has 1


class Task(NamedTuple):
    """One T to find."""

    td: TD
    region: Any
    starts: Starts
    objective: str
    effort: float
    random: np.random.Generator


class Found(NamedTuple):
    """T, and what its method knows for the report."""

    function: Field
    fields: dict[str, Any]
    begun: bool = True


def solved_directly(task: Task, must_train: bool) -> Found | None:
    """T where it needs no training: h = 0, or the PDE for linear values or a few parameters."""
    td, region, starts, objective, effort, random = task
    if float(td.h) == 0:
        return Found(Zero(), {"objective": "exact"})
    if must_train or objective == "trajectories":
        return None
    # Beyond that size, no obstruction is reported.
    if distributed.agreed(is_linear(td)) and td.value.size <= MAX_LINEAR:
        affine = affine_transform(td, least_squares=True)
        # Without an affine solution, a polynomial one may still exist away from the minimum.
        if distributed.agreed(affine.report.obstruction is None) or td.value.size not in DEGREES:
            fields = {name: getattr(affine.report, name) for name in ("slope", "h_limit")}
            return Found(affine.function.unwrap(), fields)
    if td.value.size not in DEGREES:
        return None
    groups = starts.training[: 512 if starts.followed else 8192], starts.validation
    training, validation = (region_points(td, starts, group, random) for group in groups)
    surplus = 2 if td.value.size > 2 else 3
    if isinstance(region, Box):  # Points that are evenly spread do as well with fewer.
        training, surplus = edge_points(region, td.value.size, random), 0.7 * surplus
    fits = fit_polynomials(td, training[:8192], validation, surplus, effort)
    return Found(fits[-1].function, {"history": History.of([fit[1:] for fit in fits])})


def trained(
    tasks: Sequence[Task], network: Any, optimizer: Any, progress: bool | None
) -> Iterator[Found]:
    """A trained T for each task. After Ctrl-C, the tasks not yet begun get T = 0."""
    together, interrupted = side_by_side(), False
    lead = tasks[0]  # It sets the sizes for all, which then share one compilation.
    plan = plan_for(lead.td, lead.starts, lead.objective, lead.effort, network is not None)
    for first in range(0, len(tasks), together):
        group = [
            task._replace(starts=task.starts._replace(intervals=lead.starts.intervals))
            for task in tasks[first : first + together]
        ]
        interrupted |= interrupts.pressed()
        try:
            runs = [] if interrupted else [_train_state(task, network, plan) for task in group]
        except KeyboardInterrupt:
            if first == 0:  # Nothing has been learned that could be lost.
                raise
            runs, interrupted = [], True
        if not runs:
            yield from [Found(Zero(), {"interrupted": True}, begun=False)] * len(group)
            continue
        untrained = [run.best for run in runs]
        interrupted = train(runs, optimizer, plan, progress)
        for task, run, zero in zip(group, runs, untrained, strict=True):
            function = _in_float64(task, run.best)
            try:
                if network is None and _harms(task, function, run.best_error):
                    function = _in_float64(task, zero)
            except KeyboardInterrupt:
                interrupted = True
            course = {"history": History.of(run.rows), "met_nan": run.met_nan}
            begun = bool(run.rows) or not interrupted
            yield Found(function if begun else Zero(), course | {"interrupted": interrupted}, begun)


def side_by_side() -> int:
    """How many networks train in one batch. One fills a CPU, and leaves an accelerator idle."""
    return 1 if jax.default_backend() == "cpu" else 32


def _in_float64(task: Task, network: Any) -> Any:
    network = cast(network, np.float64)
    if isinstance(network, ShiftNetwork):  # Its copy of the features was rounded.
        return ShiftNetwork(task.td.value, network.scales, network.weights)
    return network


def _harms(task: Task, function: Field, error: float) -> bool:
    """Whether T is worse than none. Training's own checks are too coarse to settle a near thing."""
    if task.objective != "trajectories" or error < _CLEARLY_BETTER:
        return False
    if interrupts.pressed():  # There is no time left to settle it.
        return error > 1
    found = gains(task.td, function, task.starts.validation, task.starts)
    return distributed.agreed(bool(found["gain"] < 1 or found["gain_in_theta"] < 1))


def _train_state(task: Task, network: Any, plan: Plan) -> TrainState:
    td, _, starts, objective, _, random = task
    # At this share of h, second-order terms are negligible but TD still differs measurably from g.
    small = 0.005 * np.abs(np.asarray(td.symmetric.entries)).max() / float(td.h)
    terms: list[Objective] = []
    if objective != "residual":
        scale = small if objective == "pde" else max(small, 1)
        terms.append(Following(td, starts, plan, random, scale))
    if objective != "trajectories":
        terms.append(Equation(td, starts, plan, random, _EQUATION_WEIGHT if terms else 1))
    if network is None:
        network = initial_network(td.value, plan.by_neuron, *terms[0].sample(), random)
    return TrainState(
        distributed.agreed(cast(network, plan.dtype)), terms, int(random.integers(2**31))
    )
