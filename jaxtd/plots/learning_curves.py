"""Learning curves: an error against time or steps, for several rules."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..dynamics.flow import Flow
from ..rules.rule import Rule
from ..sampling.sampled_run import SampledRun
from ..simulation.simulate import Run
from ..solvers.outcome import Outcome
from . import marks
from .legends import legend
from .result_arrays import Result, ResultArrays, finished_only, has
from .time_series import over_time

Pair = tuple[Rule | Sequence[Rule], Result] | tuple[ArrayLike, ...]

_ERRORS = {
    "value": "value error",
    "bellman": "Bellman error",
    "projected_bellman": "projected Bellman error",
}


class _Curves(NamedTuple):
    """One rule's errors [start, x], which starts finished, and the word for those that did not."""

    x: np.ndarray
    rows: np.ndarray
    ok: np.ndarray
    failure: str = "failed"


def errors(
    runs: Mapping[str, Pair] | Pair,
    error: Literal["value", "bellman", "projected_bellman"] = "value",
    *,
    against: Literal["time", "steps"] | None = None,
    problem: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """An error along the runs of several rules: its median over the starts, and its quartiles.

    Starts that fail are left out of those, counted in the legend, and drawn as far as they got.

    Args:
        runs: by name, a rule and its run from `simulate`, `mean_path` or `sample`. Or times and the
            errors [start, time] computed at them, with NaN once a start has failed. A third entry
            may give each start's `Outcome`.
        error: `"value"`, `"bellman"` or `"projected_bellman"`.
        against: `"time"` or `"steps"`. The default is steps if every run is in discrete steps.
        problem: which one to draw, of a run of a list of rules.
    """
    if error not in _ERRORS:
        raise ValueError(f'error must be "value", "bellman" or "projected_bellman", not {error!r}.')
    if against not in (None, "time", "steps"):
        raise ValueError(f'against must be "time" or "steps", not {against!r}.')
    pairs = _named(runs)
    discrete = all(isinstance(run, SampledRun) for _, run, *_ in pairs.values())
    in_steps = against == "steps" or (against is None and discrete)
    each = {name: _curves(name, pair, error, in_steps, problem) for name, pair in pairs.items()}
    ax = over_time(ax, next(iter(each.values())).x, _ERRORS[error])
    if in_steps:
        ax.set_xlabel("steps")
    styles = [marks.TD, *map(marks.nth, range(len(each) - 1))]
    drawn = []
    for (name, (x, rows, ok, failure)), style in zip(each.items(), styles, strict=True):
        label = marks.escaped(name) + f" ({np.sum(~ok):,} of {ok.size:,} {failure})" * (
            not ok.all()
        )
        median, stride = len(ax.lines), len(x) // 5 + 1
        marks.band(ax, x, finished_only(rows, ok), style, label)
        if len(each) > 2:  # Markers take turns, so that rules with the same error all show.
            offset = len(drawn) * stride // len(each)
            ax.lines[median].set(marker=style.marker, markersize=3.5, markevery=(offset, stride))
        drawn.append(marks.Curves(x, rows, ok, style))
    marks.failed_starts(ax, drawn)
    sizes = " and ".join(dict.fromkeys(f"{c.ok.size:,}" for c in each.values() if c.ok.size > 1))
    notes = [f"median and quartiles over {sizes} starts"] * bool(sizes)
    if not all(curves.ok.all() for curves in each.values()):
        notes.append("failed starts are left out, and drawn thin to a cross")
    legend(ax, "\n".join(notes))
    return ax


def _named(runs: Mapping[str, Pair] | Pair) -> Mapping[str, Pair]:
    if isinstance(runs, tuple) and len(runs) == 2:
        return {type(runs[0]).__name__ if isinstance(runs[0], Flow) else "error": runs}
    if not isinstance(runs, Mapping) or not runs:
        raise TypeError('runs must be a dict that is not empty, such as {"TD": (rule, run)}.')
    for name, pair in runs.items():
        if not isinstance(pair, tuple | list) or len(pair) not in (2, 3):
            raise TypeError(
                f"runs[{name!r}] must be a pair, (rule, run) or (times, errors), not "
                f"{type(pair).__name__}."
            )
    return runs


def _curves(name: str, pair: Pair, error: str, in_steps: bool, problem: int | None) -> _Curves:
    rule, run, *outcome = pair
    if not has(run, "ok"):
        return _computed(name, rule, run, *outcome)
    starts = ResultArrays(run, problem)  # pyright: ignore[reportArgumentType]
    if isinstance(rule, list | tuple):
        rule = rule[problem or 0]
    if not isinstance(rule, Rule):
        raise TypeError(
            f"runs[{name!r}] has a {type(rule).__name__}, which learns no values, and so has no "
            f"{_ERRORS[error]}. Give a learning rule, such as a TD."
        )
    if in_steps and isinstance(run, Run):
        raise ValueError(f'runs[{name!r}] is a flow, which has no steps. Pass against="time".')
    rows = np.asarray(getattr(rule, f"{error}_error")(starts.raw("theta")))
    diverged = has(run, "outcome") and (starts.raw("outcome")[~starts.ok] == Outcome.DIVERGED).all()
    x = starts.axis("steps") if in_steps else starts.ts
    return _Curves(x, _finite(rows), starts.ok, "diverged" if diverged else "failed")


def _computed(name: str, times: object, values: object, outcome: object = None) -> _Curves:
    try:
        x, rows = np.asarray(times, float), np.atleast_2d(np.asarray(values, float))
    except (TypeError, ValueError):
        raise TypeError(
            f"runs[{name!r}] must be (rule, run) or (times, errors), not "
            f"({type(times).__name__}, {type(values).__name__})."
        ) from None
    if x.ndim != 1 or rows.shape[1:] != x.shape or not rows.size:
        raise ValueError(
            f"runs[{name!r}] has times of shape {x.shape} and errors of shape {rows.shape}, but "
            "they must be [time] and [start, time]."
        )
    if outcome is None:
        return _Curves(x, _finite(rows), np.isfinite(rows[:, -1]))
    if (codes := np.ravel(np.asarray(outcome))).shape != rows.shape[:1]:
        raise ValueError(f"runs[{name!r}] has {len(rows)} starts, but {codes.size} outcomes.")
    ok = codes == Outcome.FINISHED
    diverged = (codes[~ok] == Outcome.DIVERGED).all()
    return _Curves(x, _finite(rows), ok, "diverged" if diverged else "failed")


def _finite(rows: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(rows), rows, np.nan)
