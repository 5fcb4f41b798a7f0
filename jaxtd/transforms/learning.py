"""`learn_transform`: check the input, pick the method and its sizes, and report on the result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..analysis.diagnose import diagnose
from ..base import checks
from ..dynamics.bracket import Field
from ..dynamics.regions import Box, Trajectories
from ..dynamics.td import TD
from ..simulation.problems import Stack, checked_problems
from ..values.linear import Linear, Tabular
from .affine import affine_transform
from .assessment import assess
from .collocation import DEGREES, fit_polynomials
from .initial import initial_network
from .lessons import Equation, Following, Lesson, cast, region_points
from .network import ShiftNetwork
from .plan import Plan, plan_for
from .report import History, Report
from .shifts import Zero
from .starts import Starts, edge_points, split_region
from .training import Pupil, train
from .transform import Transform

OBJECTIVES = ("residual", "pde", "trajectories")
_EQUATION_WEIGHT = 0.5  # of the residual beside the characteristics, in the objective "pde"


class _Task(NamedTuple):
    td: TD
    starts: Starts
    random: np.random.Generator


def learn_transform(
    td: TD | Sequence[TD],
    region: Any,
    *,
    key: PRNGKeyArray,
    objective: str | None = None,
    network: Any = None,
    optimizer: Any = None,
    effort: float = 1.0,
    progress: bool | None = None,
) -> Any:
    """Learn T on a region, and report how it does on held-out starts.

    Args:
        td: the problem. A list of problems of one shape gives a list of transformations.
        region: a `Box`, `Trajectories`, an array of points or a sampler `key -> θ`.
        key: the same key gives the same T. An array of keys gives a list of transformations.
        objective: `"residual"` minimises ‖L(T) − 𝒜‖² over the region. `"pde"` solves the same
            equation, choosing a solution that also keeps trajectories close. `"trajectories"`
            fits z to the gradient flow at this h, and is the default, except that a region of
            points with up to 3 parameters gets `"pde"`.
        network: your own equinox module θ -> T(θ), trained in float64.
        optimizer: your own optax optimiser, with its learning rate.
        effort: multiplies the work: the training steps, or the cost of a polynomial's fit.
        progress: show a bar. By default long work does so in a terminal.
    """
    problems, seeds, batched = _checked_batch(td, key)
    effort = checks.positive_number("effort", effort)
    objective = _checked_objective(problems[0], region, objective)
    if network is not None:
        network = cast(problems[0].checked_transform(network), np.float64)
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(network))):
            raise TypeError("network must be an equinox module with weights to train.")
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be an optax one, such as optax.adam(1e-3): {optimizer!r}.")
    randoms = [np.random.default_rng(seed) for seed in seeds]
    tasks = [
        _Task(p, split_region(p, region, r), r) for p, r in zip(problems, randoms, strict=True)
    ]

    own = network is not None or optimizer is not None
    found = [
        None if own and task.td.h else _direct(task, region, objective, effort) for task in tasks
    ]
    waiting = [i for i, result in enumerate(found) if result is None]
    # A CPU gains nothing from training side by side, and an accelerator is idle without it.
    together = 1 if jax.default_backend() == "cpu" else 32
    interrupted = False
    for first in range(0, len(waiting), together):
        group = waiting[first : first + together]
        plan = plan_for(*tasks[group[0]][:2], objective, effort, network is not None)
        pupils = [_pupil(tasks[i], objective, network, plan) for i in group]
        if not interrupted:
            train(pupils, optimizer, plan, progress)
        interrupted |= pupils[0].interrupted
        for i, pupil in zip(group, pupils, strict=True):
            flags = {"history": History.of(pupil.rows), "met_nan": pupil.met_nan}
            found[i] = _in_float64(pupil.best, tasks[i].td), flags | {"interrupted": interrupted}

    transforms = []
    for task, (function, fields) in zip(tasks, found, strict=True):  # pyright: ignore
        diagnosis = diagnose(task.td, _examined(region, task.starts))
        if diagnosis.verdict == "obstructed":
            fields["obstruction"] = diagnosis.reason
        fields |= assess(task.td, function, task.starts, progress)
        report = Report(**{"objective": objective, "h": task.td.h} | fields)
        transforms.append(Transform.made_for(task.td, function, report, task.starts.validation[0]))
    return transforms if batched else transforms[0]


def _checked_batch(td: Any, key: Any) -> tuple[list[TD], list[np.ndarray], bool]:
    problems, axes = checked_problems(td)
    if checks.is_traced((problems, key)):
        raise TypeError(
            "learn_transform solves, validates and reports between its steps, so it can't run "
            "under jit or vmap. For a batch, pass a list of problems or an array of keys."
        )
    Stack([problem.flow() for problem in problems])
    if not isinstance(key, jax.Array):
        raise TypeError(f"key must be a JAX key, such as jax.random.key(0), not {key!r}.")
    seeds = np.asarray(jax.random.key_data(key))
    if seeds.ndim > 2 or (axes and seeds.shape[:-1] not in ((), axes)):
        raise ValueError(
            f"key has shape {seeds.shape[:-1]}: pass one key, or one for each problem."
        )
    count = len(seeds) if seeds.ndim == 2 else len(problems)
    seeds, batched = np.broadcast_to(seeds, (count, seeds.shape[-1])), axes or seeds.ndim == 2
    return problems if axes else problems * count, list(seeds), bool(batched)


def _checked_objective(td: TD, region: Any, objective: str | None) -> str:
    smooth = td.value.smoothness > 0
    if objective is None:
        few = td.value.size in DEGREES and not isinstance(region, Trajectories)
        return "pde" if few and smooth else "trajectories"
    if objective not in OBJECTIVES:
        raise ValueError(f"objective must be one of {OBJECTIVES}, not {objective!r}.")
    if objective != "trajectories" and not smooth:
        raise ValueError(
            f"objective={objective!r} needs second derivatives of the value function, which has "
            'kinks, as ReLU does. Use a smooth activation, or objective="trajectories".'
        )
    return objective


def _direct(
    task: _Task, region: Any, objective: str, effort: float
) -> tuple[Field, dict[str, Any]] | None:
    """T and its report's fields, where linear algebra finds it without training."""
    td, starts, random = task
    if float(td.h) == 0:
        return Zero(), {"objective": "exact"}
    if objective == "trajectories":
        return None
    if isinstance(td.value, Linear | Tabular) and td.value.size <= 2048:
        affine = affine_transform(td, least_squares=True)
        fields = {name: getattr(affine.report, name) for name in ("slope", "h_limit")}
        return affine.function.unwrap(), fields
    if td.value.size not in DEGREES:
        return None
    groups = starts.training[: 512 if starts.followed else 8192], starts.validation
    training, validation = (region_points(td, starts, group, random) for group in groups)
    if isinstance(region, Box):
        training = edge_points(region, td.value.size, random)
    fits = fit_polynomials(td, training[:8192], validation, effort)
    return fits[-1].function, {"history": History.of([fit[1:] for fit in fits])}


def _pupil(task: _Task, objective: str, network: Any, plan: Plan) -> Pupil:
    td, starts, random = task
    # At this h the second-order terms are negligible, and TD still differs measurably from g.
    small = 0.005 * np.abs(np.asarray(td.symmetric.entries)).max() / float(td.h)
    lessons: list[Lesson] = []
    if objective != "residual":
        scale = small if objective == "pde" else max(small, 1)
        lessons.append(Following(td, starts, plan, random, scale))
    if objective != "trajectories":
        lessons.append(Equation(td, starts, plan, random, _EQUATION_WEIGHT if lessons else 1))
    if network is None:
        network = initial_network(td.value, plan.by_neuron, *lessons[0].sample(), random)
    return Pupil(cast(network, plan.dtype), lessons, int(random.integers(2**31)))


def _in_float64(network: Any, td: TD) -> Field:
    network = cast(network, np.float64)
    if isinstance(network, ShiftNetwork):
        return ShiftNetwork(td.value, network.scales, network.weights)
    return network


def _examined(region: Any, starts: Starts) -> Any:
    return Trajectories(starts.held_out, starts.horizon) if starts.followed else region
