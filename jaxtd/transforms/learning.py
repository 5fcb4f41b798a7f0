"""`learn_transform`: check the input, find T, and judge it on held-out starts."""

import time
from collections.abc import Sequence
from typing import TypedDict, Unpack, overload

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..analysis.extent import Region
from ..base import checks, distributed, interrupts
from ..dynamics.bracket import Field
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.regions import Trajectories
from ..simulation.arguments import Stack, checked_flows
from .assessment import assess
from .collocation import DEGREES
from .methods import Found, Options, Task, guarded, solved_directly, trained
from .neural.invariance import Corrected, Faded
from .neural.objectives import cast
from .neural.settings import LearningSettings
from .neural.training import Optimizer
from .report import Report
from .shifts import Affine, Chebyshev, Zero
from .starts import split_region
from .transform import Transform

OBJECTIVES = ("residual", "pde", "trajectories")
_TRAINING_SHARE = 0.8  # of a time budget. The report takes the rest.


class _Keywords(TypedDict, total=False):
    objective: str | None
    network: Field | None
    optimizer: Optimizer | None
    effort: float
    seconds: float | None
    initial: Transform | None
    settings: LearningSettings | None
    progress: bool | None


# A type checker can't tell one key from an array of them, so it takes the usual case.
@overload
def learn_transform(
    td: Flow, region: Region, *, key: PRNGKeyArray, **keywords: Unpack[_Keywords]
) -> Transform: ...
@overload
def learn_transform(
    td: Sequence[Flow], region: Region, *, key: PRNGKeyArray, **keywords: Unpack[_Keywords]
) -> list[Transform]: ...
@interrupts.watching()
@distributed.together()
def learn_transform(
    td: Flow | Sequence[Flow],
    region: Region,
    *,
    key: PRNGKeyArray,
    objective: str | None = None,
    network: Field | None = None,
    optimizer: Optimizer | None = None,
    effort: float = 1.0,
    seconds: float | None = None,
    initial: Transform | None = None,
    settings: LearningSettings | None = None,
    progress: bool | None = None,
) -> Transform | list[Transform]:
    """Learn T on a region, and report how it does on held-out starts.

    Once training has begun, Ctrl-C returns the best T so far, unjudged. Under `jax.distributed`
    every process makes this call, and all get the T of process 0.

    Args:
        td: a `TD` or `PerturbedGradient`. A list of them, of one shape, gives a list of
            transformations.
        region: a `Box`, `Trajectories`, an array of points or a sampler `key -> θ`.
        key: without `seconds`, the same key gives the same T. An array of keys gives a list of
            transformations.
        objective: `"residual"` minimises ‖L(T) − 𝒜‖² over the region. `"pde"` solves the same
            equation, choosing a solution that also keeps trajectories close. `"trajectories"`
            fits z to the gradient flow at this h, and is the default, except that a region of
            points with up to 3 parameters gets `"pde"`.
        network: your own equinox module θ -> T(θ), trained in float64.
        optimizer: your own optax optimiser, with its learning rate.
        effort: multiplies the work: the training steps, or the cost of a polynomial's fit.
        seconds: a time budget for the call, which sets the training steps in place of `effort`.
            Compiling and the report can't be cut short, so a very small budget is overrun.
        initial: an earlier T to train further, for this problem or the same at another h. Its
            objective is then the default.
        settings: the sizes and loss weights of training.
        progress: show a bar. By default long work does so in a terminal.

    Returns:
        A `Transform`, or a list of them for a list of problems or an array of keys.
    """
    begun = time.monotonic()
    problems, seeds, batched = _checked_batch(td, key)
    effort = checks.positive_number("effort", effort)
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be an optax one, such as optax.adam(1e-3): {optimizer!r}.")
    if not isinstance(settings := settings or LearningSettings(), LearningSettings):
        raise TypeError(f"settings must be a LearningSettings, not {type(settings).__name__}.")
    deadline = None
    if seconds is not None:
        deadline = begun + _TRAINING_SHARE * checks.positive_number("seconds", seconds)
    start, made_at = _checked_start(problems[0], network, initial)
    earlier = initial.report.objective if initial and made_at else None
    chosen = _checked_objective(problems[0], region, objective or earlier)
    # A solution of the PDE that was asked for is returned even if its gain is below 1.
    guard = network is None and (chosen == "trajectories" or not (objective or earlier))
    tasks = []
    for problem, seed in zip(problems, distributed.agreed(seeds), strict=True):
        random = np.random.default_rng(seed)
        starts = distributed.agreed(split_region(problem, region, random))
        tasks.append(Task(problem, region, starts, chosen, guard, effort, random))

    own = start is not None or optimizer is not None
    direct = [distributed.agreed(solved_directly(task, own)) for task in tasks]
    waiting = [task for task, found in zip(tasks, direct, strict=True) if found is None]
    others = trained(waiting, Options(start, made_at, optimizer, settings, deadline, progress))
    transforms = [
        _reported(task, guarded(task, found) if found else next(others), bool(waiting), progress)
        for task, found in zip(tasks, direct, strict=True)
    ]
    return transforms if batched else transforms[0]


def _reported(task: Task, found: Found, costly: bool, progress: bool | None) -> Transform:
    """T with its report. Ctrl-C only cuts the report short if `costly` training would be lost."""
    fields = {"objective": task.objective, "h": task.system.h} | found.fields
    try:
        if interrupts.pressed():
            raise KeyboardInterrupt
        if found.begun:
            fields |= distributed.agreed(
                assess(task.system, found.function, task.region, task.starts, progress)
            )
    except KeyboardInterrupt:
        if not costly:
            raise
        fields["interrupted"] = True
    report = Report(**fields)  # pyright: ignore[reportArgumentType]
    return Transform.made_for(task.system, found.function, report, task.starts.signature)


def _checked_batch(
    td: Flow | Sequence[Flow], key: object
) -> tuple[list[GradientSystem], list[np.ndarray], bool]:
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


def _checked_start(
    system: GradientSystem, network: Field | None, initial: Transform | None
) -> tuple[Field | None, float | None]:
    """The network to start training from, if any, and the h of an earlier T that it was."""
    if initial is None:
        if network is not None:
            network = system.checked_transform(cast(network, np.float64))
            if not any(map(eqx.is_inexact_array, jax.tree.leaves(network))):
                raise TypeError("network must be an equinox module with weights to train.")
        return network, None
    if not isinstance(initial, Transform):
        raise TypeError(
            f"initial must be an earlier Transform, not {type(initial).__name__}. Pass a module of "
            "your own as network=."
        )
    if network is not None:
        raise ValueError("initial holds its network already, so network can't be given too.")
    if not initial.fits(system):
        raise ValueError("initial was made for another process or value function than this one.")
    function = initial.function.unwrap()
    if isinstance(function, Zero | Affine | Chebyshev):  # These are found afresh in seconds.
        return None, None
    if isinstance(function, Corrected | Faded):
        function = function.model
    return function, float(initial.report.h / initial.factor) or None


def _checked_objective(td: GradientSystem, region: Region, objective: str | None) -> str:
    smooth = td.smoothness > 0
    if objective is None:
        few = td.size in DEGREES and not isinstance(region, Trajectories)
        return "pde" if few and smooth else "trajectories"
    if objective not in OBJECTIVES:
        raise ValueError(f"objective must be one of {OBJECTIVES}, not {objective!r}.")
    if objective != "trajectories" and not smooth:
        raise ValueError(
            f"objective={objective!r} needs second derivatives, and this problem has kinks, as "
            'ReLU gives. Use a smooth activation, or objective="trajectories".'
        )
    return objective
