"""Convergence plots against h, and the distribution of the gain over the starts."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..base.checks import real_numpy
from . import marks
from .canvas import prepared
from .legends import legend
from .result_arrays import (
    Dataset,
    Result,
    ResultArrays,
    by_legend_suffix,
    field,
    finished_only,
    has,
    starts_note,
    strays_note,
    theta_label,
)

OverH = Result | Sequence[Result]  # a result whose first axis runs over h, or one result for each h

_GAIN = r"gain: distance of $\theta$ over that of $z$"
_GAINS = {"gain": "gain", "gain_in_theta": r"gain in $\theta$"}


def distance_against_h(
    result: OverH | Mapping[str, OverH], hs: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """The largest distance to the gradient flow against h on log axes, with fitted slopes.

    A T that solves the PDE turns TD's slope 1 into 2. `result` is a comparison whose first axis
    runs over `hs`, a list of comparisons, or a dict of either by name. A dataset brings its own h.
    """
    each = {name: _Sweep(one, hs) for name, one in by_legend_suffix(result).items()}
    label = theta_label(next(iter(by_legend_suffix(result).values())))
    curves = [(next(iter(each.values())), "distance", marks.TD, label)]
    for i, (name, sweep) in enumerate(each.items()):
        curves.append((sweep, "transformed_distance", marks.nth(i), f"transformed, $z${name}"))
    ax = _against_h(ax, "largest distance to gradient flow")
    for sweep, name, style, label in curves:
        marks.power_law(ax, sweep.hs, sweep.rows(name).max(axis=-1), style, label)
    # Distances within the solver's error give a slope that says nothing about T, so count them.
    gains = {name: sweep for name, sweep in each.items() if sweep.has("gain")}
    notes = [_unresolved(sweep.rows("gain"), sweep.ok.T, name) for name, sweep in gains.items()]
    legend(ax, _note(each, [line for note in notes for line in note]))
    return ax


def gain_against_h(
    result: OverH | Mapping[str, OverH], hs: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Gain and gain in θ against h. The arguments are those of `distance_against_h`."""
    each = {name: _Sweep(one, hs) for name, one in by_legend_suffix(result).items()}
    ax, unresolved = _against_h(ax, _GAIN), []
    for i, (name, sweep) in enumerate(each.items()):
        for j, (kind, label) in enumerate(_GAINS.items()):
            marks.band(ax, sweep.hs, sweep.rows(kind), marks.nth(2 * i + j), label + name, True)
        unresolved += _unresolved(sweep.rows("gain"), sweep.ok.T, name)
    marks.plain_ticks(ax.yaxis)
    ax.axhline(1, color="0.5", linewidth=0.8, label="no gain")
    legend(ax, _note(each, unresolved))
    return ax


def gains(
    result: Result | Mapping[str, Result], *, problem: int | None = None, ax: Axes | None = None
) -> Axes:
    """The share of starts that reach each gain, for a comparison or a dict of them by name.

    The share is of all starts, so those that failed or give no gain keep a curve below 100%.
    """
    each = {name: ResultArrays(one, problem) for name, one in by_legend_suffix(result).items()}
    ax, notes = prepared(ax, _GAIN, "starts with at least this gain"), []
    ax.set(xscale="log", ylim=(0, 1.03))
    every = []
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    for i, (name, starts) in enumerate(each.items()):
        for j, (kind, label) in enumerate(_GAINS.items()):
            values = starts.finished(kind)
            known = np.sort(values[np.isfinite(values)])
            shares = np.arange(known.size, -1, -1) / values.size
            style = marks.nth(2 * i + j).line(label=label + name, drawstyle="steps-post")
            xs = np.r_[known.min(initial=1), known]
            stray = marks.strays(known) | marks.strays(1 / np.maximum(known, 1e-300))
            kept = np.r_[1, known[~stray]][None]
            marks.bundle(ax, xs, shares[None], style, (kept, np.zeros(1)))
            every += [known] * (kind == "gain")
        notes += _unresolved(starts.finished("gain"), starts.ok, name)
    ax.axvline(1, color="0.5", linewidth=0.8)
    marks.plain_ticks(ax.xaxis)
    (low, high), reached = ax.get_xlim(), np.concatenate(every)
    beyond = (reached < low) | (reached > high)
    failures = starts_note({name: starts.ok for name, starts in each.items()}, "shares")
    legend(ax, ("\n".join([failures, *notes]) + strays_note(beyond)).strip())
    return ax


class _Sweep:
    """A result whose first axis runs over h. Its other axes, such as seeds, are pooled."""

    def __init__(self, result: OverH, hs: ArrayLike | None) -> None:
        if isinstance(result, Dataset) and "h" in result.dims:
            result = result.transpose("h", ...)
        if hs is None and not has(result, "h"):
            raise ValueError("hs is missing: give the h of each problem in result.")
        hs = real_numpy("hs", field(result, "h") if hs is None else hs)
        ok = field(result, "ok") == 1
        if ok.ndim < 2 or hs.shape != ok.shape[:1] or (hs < 0).any():
            raise ValueError(
                f"hs is {hs.tolist()}, but result.ok has shape {ok.shape}: it must be [h, start], "
                "from a list of problems, with one h of 0 or more for each."
            )
        self._result, self._ok = result, ok
        self._order = np.argsort(hs)[np.sum(hs == 0) :]
        self.hs, self.has_zero = hs[self._order], bool((hs == 0).any())
        self.ok = ok.reshape(len(hs), -1)[self._order]

    def has(self, name: str) -> bool:
        result = self._result
        return has(result[0] if isinstance(result, list | tuple) else result, name)

    def rows(self, name: str) -> np.ndarray:
        """A field as [start, h, ...], with NaN for the starts that failed."""
        values = finished_only(field(self._result, name), self._ok)
        pooled = values.reshape(len(values), -1, *values.shape[self._ok.ndim :])
        return pooled[self._order].swapaxes(0, 1)


def _against_h(ax: Axes | None, quantity: str) -> Axes:
    ax = prepared(ax, "irreversibility $h$", quantity)
    ax.set(xscale="log", yscale="log")
    marks.plain_ticks(ax.xaxis)
    return ax


def _unresolved(values: np.ndarray, ok: np.ndarray, name: str) -> list[str]:
    missing = np.sum(ok & np.isnan(values))
    return [f"{missing:,} give no gain, being within the solver's error{name}"] if missing else []


def _note(each: dict[str, _Sweep], more: list[str]) -> str:
    zero = ["$h = 0$ has no place on a log axis"] * any(sweep.has_zero for sweep in each.values())
    return "\n".join([starts_note({name: s.ok for name, s in each.items()}), *more, *zero]).strip()
