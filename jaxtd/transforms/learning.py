"""`learn_transform`: check the input, have T found, and report on the result."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..base import checks, distributed, interrupts
from ..dynamics.regions import Trajectories
from ..rules.td import TD
from ..simulation.arguments import Stack, checked_flows
from .assessment import assess
from .collocation import DEGREES
from .methods import Found, Task, solved_directly, trained
from .neural.objectives import cast
from .report import Report
from .starts import split_region
from .transform import Transform

OBJECTIVES = ("residual", "pde", "trajectories")


@interrupts.watching()
@distributed.together()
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

    Once training has begun, Ctrl-C returns the best T so far, unjudged. Under `jax.distributed`
    every process makes this call, and all get the T of process 0.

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

    Returns:
        A `Transform`, or a list of them for a list of problems or an array of keys.
    """
    problems, seeds, batched = _checked_batch(td, key)
    effort = checks.positive_number("effort", effort)
    objective = _checked_objective(problems[0], region, objective)
    if network is not None:
        network = problems[0].checked_transform(cast(network, np.float64))
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(network))):
            raise TypeError("network must be an equinox module with weights to train.")
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be an optax one, such as optax.adam(1e-3): {optimizer!r}.")
    tasks = []
    for problem, seed in zip(problems, distributed.agreed(seeds), strict=True):
        random = np.random.default_rng(seed)
        starts = distributed.agreed(split_region(problem, region, random))
        tasks.append(Task(problem, region, starts, objective, effort, random))

    own = network is not None or optimizer is not None
    direct = [distributed.agreed(solved_directly(task, own)) for task in tasks]
    waiting = [task for task, found in zip(tasks, direct, strict=True) if found is None]
    others = trained(waiting, network, optimizer, progress)
    transforms = [
        _reported(task, found or next(others), bool(waiting), progress)
        for task, found in zip(tasks, direct, strict=True)
    ]
    return transforms if batched else transforms[0]


def _reported(task: Task, found: Found, costly: bool, progress: bool | None) -> Transform:
    """T with its report. Ctrl-C only cuts the report short if `costly` training would be lost."""
    fields = {"objective": task.objective, "h": task.td.h} | found.fields
    try:
        if interrupts.pressed():
            raise KeyboardInterrupt
        if found.begun:
            fields |= distributed.agreed(
                assess(task.td, found.function, task.region, task.starts, progress)
            )
    except KeyboardInterrupt:
        if not costly:
            raise
        fields["interrupted"] = True
    return Transform.made_for(task.td, found.function, Report(**fields), task.starts.signature)


def _checked_batch(td: Any, key: Any) -> tuple[list[TD], list[np.ndarray], bool]:
    flows, axes = checked_flows(td)
    problems = [flow.gradient_system() for flow in flows]
    if checks.is_traced((problems, key)):
        raise TypeError(
            "learn_transform solves, validates and reports between its steps, so it can't run "
            "under jit or vmap. For a batch, pass a list of problems or an array of keys."
        )
    Stack([problem.bare() for problem in problems])  # Refuses problems of different shapes.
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
