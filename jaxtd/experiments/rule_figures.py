"""The figures of an experiment's rules: learning curves, and final errors against a swept key."""

import functools
from collections.abc import Mapping
from typing import cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from .. import plots
from ..plots import marks
from ..plots.canvas import prepared
from ..plots.legends import legend
from ..solvers.outcome import Outcome
from .experiment import Experiment, Point, file_name
from .keys import Scalar
from .schema import Measure
from .selection import Drawings, on_axes, pooled, spread
from .summaries import ERRORS, final

_CURVES = 7  # The most that one figure can tell apart.
_LABELS = {name: name.replace("_", " ").replace("bellman", "Bellman") for name in ERRORS}
_CROSSES = "crosses: values at which starts diverged or failed"


def rule_drawings(experiment: Experiment, data: xr.Dataset, at: Point) -> Drawings:
    """Each error against time at one point of the sweep, and the first error against each key."""
    errors = [name for name in ERRORS if name in data]
    data = data[["run", "outcome", "ok", "ts", *errors, *data.data_vars.keys() & {"updates"}]]
    point = experiment.point(at)
    if "seed" in at and "seed" in data.dims:
        data = data.sel(seed=at["seed"])
    held = on_axes(data, {key: x for key, x in point.items() if key != "seed"})
    named = held | {key: x for key, x in at.items() if key == "seed" or key.startswith("rules.")}
    # A rule with swept keys of its own is shown at one value of each, unless there is room for all.
    own = {key: x for key, x in point.items() if key.startswith("rules.")}
    crowded = data.sizes["rule"] > _CURVES or own.keys() & at.keys()
    shown = _with_values(data, own) if crowded else data
    for error in errors:
        yield from _learning_curves(_stem(error), named, _by_rule(shown.sel(held)), error)
    for key, values in experiment.sweep.items():
        if key == "seed" or key not in data.coords or len(values) < 2:
            continue
        rest = {other: x for other, x in held.items() if other != key}
        fixed = {other: x for other, x in named.items() if other != key}
        if key in own:
            one = _with_values(data.sel(rest), {k: x for k, x in own.items() if k != key})
            one = one.isel(rule=one[key].isin(values).values).swap_dims(rule=key)
            across = {key.split(".")[1]: one}
            labels = {f"{key.split('.', 2)[2]} = {x}": x for x in spread(np.array(values), _CURVES)}
            curves = {label: one.sel({key: x}) for label, x in labels.items()}
            yield from _learning_curves(f"{_stem(errors[0])}-by-{key}", fixed, curves, errors[0])
        else:
            across = _by_rule(shown.sel(rest))
        drawing = functools.partial(_sensitivity, across, key, values, errors[0])
        yield file_name(f"{_stem(errors[0])}-against-{key}", fixed), drawing


def _stem(error: str) -> str:
    return error.replace("_", "-")


def _by_rule(data: xr.Dataset) -> dict[str, xr.Dataset]:
    return {str(name): data.sel(rule=name) for name in data.rule.values}


def _with_values(data: xr.Dataset, own: Point) -> xr.Dataset:
    """The labels of `rule` at which each key has that value, or belongs to another rule."""
    keep = np.ones(data.sizes["rule"], bool)
    for key, value in own.items():
        keep &= (data.rule_name.values != key.split(".")[1]) | (data[key].values == value)
    return data.isel(rule=keep)


def _learning_curves(
    stem: str, held: Mapping[str, object], each: Mapping[str, xr.Dataset], error: str
) -> Drawings:
    """Against steps if no rule is a flow. An optimiser has no time, so it never joins a flow."""
    runs = {name: pooled(one) for name, one in each.items() if one[error].notnull().any()}
    kinds = {name: str(one.run.values.flat[0]) for name, one in runs.items()}
    in_time = [name for name, kind in kinds.items() if "," not in kind] * ("flow" in kinds.values())
    in_steps = [name for name in runs if name not in in_time]
    for names, variable in ((in_time, "ts"), (in_steps, "updates")):
        pairs = {
            name: (
                one[variable].values.reshape(-1, one.sizes["time"])[0],
                one[error].values,
                one.outcome.values,
            )
            for name, one in runs.items()
            if name in names
        }
        against = "time" if variable == "ts" else "steps"
        suffix = "-in-steps" * bool(in_time and against == "steps")
        measure = cast(Measure, error.removesuffix("_error"))
        if pairs:
            drawing = functools.partial(plots.errors, pairs, measure, against=against)
            yield file_name(stem + suffix, held), drawing


def _sensitivity(
    each: Mapping[str, xr.Dataset], key: str, values: list[Scalar], error: str
) -> Axes:
    """The error at the end against a swept key. A cross on the top edge marks failed starts."""
    ax = prepared(None, marks.escaped(key), f"{_LABELS[error]} at the end")
    if all(type(value) in (int, float) for value in values):
        x = np.array(values := sorted(values), float)
        if x[0] > 0 and x[-1] >= 10 * x[0]:
            ax.set_xscale("log")
            marks.plain_ticks(ax.xaxis)
    else:
        ax.set_xticks(x := np.arange(len(values)), [marks.escaped(value) for value in values])
    notes = {}
    for (name, one), style in zip(each.items(), _styles(len(each)), strict=True):
        ends, outcomes = (
            array.sel({key: values}).transpose(..., key).values.reshape(-1, len(values))
            for array in (final(one, error), one.outcome)
        )
        failed = outcomes > Outcome.FINISHED
        count = f" ({failed.sum():,} of {np.sum(outcomes >= 0):,} failed)" * bool(failed.any())
        marks.band(ax, x, ends, style, marks.escaped(name) + count, marked=True)
        at = x[failed.any(axis=0)]
        edge = {"transform": ax.get_xaxis_transform(), "clip_on": False, "color": style.color}
        ax.plot(at, np.ones(len(at)), "X", **edge)
        notes["median and quartiles over the finished starts"] = len(ends) > 1
        notes[_CROSSES] = notes.get(_CROSSES) or len(at)
    if ax.dataLim.ymax > 10 * ax.dataLim.minposy:
        ax.set_yscale("log")
    legend(ax, "\n".join(note for note, needed in notes.items() if needed))
    return ax


def _styles(count: int) -> list[marks.Style]:
    """Those of `plots.errors`."""
    return [marks.TD, *map(marks.nth, range(count - 1))]
