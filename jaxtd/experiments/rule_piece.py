"""The piece of a rule: run it as a flow, a mean path or samples, and measure its errors."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, get_args

import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike, Float

from ..rules import errors
from ..rules.rule import Rule
from ..rules.td import TD
from ..sampling.sample import sample
from ..simulation.simulate import simulate
from ..values.linear import Linear, Tabular
from . import schema as s
from .construction import Setting
from .experiment import Experiment
from .input_files import function_of
from .piece import by_start, labelled
from .process_construction import key_for

if TYPE_CHECKING:
    import optax

# The projected Bellman error factors ∇V at every saved θ. Beyond this size that outlasts the run.
_MAX_JACOBIAN = 100_000


def run_rule(one: Experiment, setting: Setting, progress: bool | None) -> xr.Dataset:
    """The results of an experiment's one rule."""
    (rule, starts, ts), (_, table) = setting, one.rule()
    if table.kind == "flow":
        run = simulate(rule, starts, ts, progress=progress, **one.solver.arguments())
        own = by_start({"stop_time": run.stop_time, "error": run.error})
    else:
        assert table.steps is not None  # `validation` requires it.
        options = table.arguments("steps", "step_size", "optimizer")
        options |= {"sampling": "mean"} if table.kind == "mean-path" else {}
        options |= {"optimizer": _optimizer(one, table), "key": key_for(one.seed, "sampling")}
        run = sample(
            rule, starts, table.steps, _step_size(one, table), progress=progress, **options
        )
        own = {**by_start({"stop_step": run.stop_step, "average": run.average})}
        own["updates"] = ("time", np.asarray(run.steps))
    arrays = {name: getattr(run, name) for name in ("theta", "auxiliary", "outcome", "ok")}
    arrays |= {f"{name}_error": _error(rule, name, run.theta) for name in _measures(one, rule)}
    if (average := getattr(run, "average", None)) is not None:
        arrays |= {f"average_{x}_error": _error(rule, x, average) for x in _measures(one, rule)}
    kind = f"{table.kind}, {table.optimizer.kind}" if table.optimizer else str(table.kind)
    variables = {"run": kind, "ts": ("time", np.asarray(run.ts)), **by_start(arrays), **own}
    return labelled(one, setting, variables | {"initial_speed": ("start", speeds(setting))})


def speeds(setting: Setting) -> Float[np.ndarray, " start"]:
    """The size of the state's velocity at each start, by which a resumed run knows the rule."""
    rule, starts, _ = setting
    parts = [rule.field(starts), rule.auxiliary_field(starts)]
    return np.linalg.norm(np.hstack([np.asarray(x) for x in parts if x is not None]), axis=-1)


def _measures(one: Experiment, rule: Rule) -> list[s.Measure]:
    if one.keep.errors:
        return one.keep.errors
    if not _has_chain(rule):
        return ["value"]
    value = rule.value
    size = value.state_count * value.size / (1000 if isinstance(value, Linear) else 1)
    return list(get_args(s.Measure)[: 2 + (isinstance(value, Tabular) or size <= _MAX_JACOBIAN)])


def _has_chain(rule: Rule) -> bool:
    """Whether transitions stand behind the rule, which a raw matrix or a changed h leaves out."""
    if not isinstance(rule, TD):
        return True
    process = rule.process
    return process.experience() is not None and float(rule.h) == float(process.irreversibility)


def _error(rule: Rule, name: s.Measure, theta: Float[Array, "start time m"]) -> ArrayLike:
    if name != "value" or _has_chain(rule):
        return getattr(rule, f"{name}_error")(theta)
    if rule.process.experience() is not None:  # The weights don't depend on h.
        assert isinstance(rule, TD)
        return rule.with_h(rule.process.irreversibility).value_error(theta)
    n = rule.value.state_count
    return errors.value_error(rule.value, rule.true_values, np.full(n, 1 / n), theta)


def _step_size(one: Experiment, run: s.Run) -> float | Callable[[Array], ArrayLike] | None:
    match table := run.step_size:
        case s.Decaying():
            return functools.partial(_decayed, table.initial, table.scale, table.power)
        case s.Function():
            return function_of(one, table)
    return table


def _decayed(initial: float, scale: float, power: float, count: Array) -> Array:
    return initial / (1 + count / scale) ** power


def _optimizer(one: Experiment, run: s.Run) -> "optax.GradientTransformation | None":
    if not isinstance(table := run.optimizer, s.Optax):
        return table and function_of(one, table)()
    import optax  # Plain steps need not wait for it to load.

    return getattr(optax, table.kind)(**table.arguments())
