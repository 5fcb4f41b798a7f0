"""Time series of distance, energy and remainder. Log-spaced times get a log axis."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from .._jax.padded import in_blocks
from ..analysis.definiteness import definite
from ..analysis.lyapunov import rises
from ..base.checks import finite
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..rules.td import TD
from . import marks
from .canvas import prepared
from .legends import legend
from .result_arrays import (
    Result,
    ResultArrays,
    by_legend_suffix,
    finished_only,
    has,
    starts_note,
    theta_label,
)

_UNCOUNTED = "0.55"  # the grey of smaller rises


def distance(
    result: Result | Mapping[str, Result],
    *,
    in_theta: bool = False,
    problem: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """‖θ − g(θ₀)‖ and ‖z − g(z₀)‖ against time, with g the gradient flow.

    `result` is a comparison, or a dict of them by name for several T on the same starts. With
    `in_theta`, z's distance is pulled back through (I + DT)⁻¹.
    """
    each = {name: ResultArrays(one, problem) for name, one in by_legend_suffix(result).items()}
    first = next(iter(each.values()))
    field = "distance_in_theta" if in_theta else "transformed_distance"
    curves = [(first, "distance", marks.TD, theta_label(first.result))]
    for i, (name, starts) in enumerate(each.items()):
        curves.append((starts, field, marks.nth(i), f"transformed, $z${name}"))
    ax = over_time(ax, first.ts, "distance to the gradient flow" + r", in $\theta$" * in_theta)
    for starts, name, style, label in curves:
        # At time 0 a distance is rounding alone, which would stretch the axis down to 1e-16.
        marks.band(ax, starts.ts, starts.finished(name) * (starts.ts > 0), style, label)
    return _finish(ax, {name: starts.ok for name, starts in each.items()})


def energy(result: Result, td: Flow, *, problem: int | None = None, ax: Axes | None = None) -> Axes:
    """The energy E against time, along a run or the three flows of a comparison.

    E is a Lyapunov function of the gradient flow. For TD it is ½‖V − V*‖²_S. A rule that has no
    energy is refused.

    A log axis over many decades hides small rises, so the legend gives the share of the intervals
    between saved times on which E rises, and bars along the time axis show when.

    Off-policy S can be indefinite, and E then falls without limit as θ diverges. So if E is ever
    negative, |E| is drawn, with circles where E < 0. A failed start is drawn as far as it got.
    """
    starts, system = ResultArrays(result, problem), _with_energy(td)
    curves = [
        ("td", marks.TD, theta_label(result)),
        ("transformed", marks.TRANSFORMED, "transformed, $z$"),
        ("gradient", marks.GRADIENT, "gradient flow"),
    ]
    curves = [("theta", marks.TD, r"$\theta$")] if has(result, "theta") else curves
    energies = [_energies(system, starts.raw(name)) for name, _, _ in curves]
    # With a definite S, a negative E is only rounding.
    indefinite = any((rows < 0).any() for rows in energies)
    indefinite = indefinite and not (isinstance(system, TD) and definite(system).met)
    ax = over_time(ax, starts.ts, "size of the energy, $|E|$" if indefinite else "energy $E$")
    drawn, rising = [], []
    for (_, style, label), rows in zip(curves, energies, strict=True):
        sizes, rose, small = np.abs(rows), rises(rows[starts.ok]), _small_rises(rows[starts.ok])
        if rose.size:
            label += (
                f": $E$ rises on {_percent(rose.mean())} of intervals"
                if rose.any()
                else ": $E$ never rises"
            )
        middle = marks.band(ax, starts.ts, finished_only(sizes, starts.ok), style, label)
        drawn.append(marks.Curves(starts.ts, sizes, starts.ok, style))
        if rose.any() or small.any():
            rising.append([(small.mean(axis=0), _UNCOUNTED), (rose.mean(axis=0), style.color)])
        if indefinite:
            below = 2 * np.sum(rows[starts.ok] < 0, axis=0) > starts.ok.sum()
            keywords = {"markerfacecolor": "w", "markersize": 3, "markevery": below.sum() // 16 + 1}
            ax.plot(starts.ts[below], middle[below], "o", color=style.color, **keywords)
    _bars_of_rises(ax, starts.ts, rising)
    marks.failed_starts(ax, drawn)
    notes = [starts_note({"": starts.ok})]
    notes += ["thin lines follow those to their last finite value"] * (not starts.ok.all())
    notes += ["bars: where $E$ rises" + ", darker for more starts" * (starts.ok.size > 1)] * bool(
        rising
    )
    if any(_small_rises(rows[starts.ok]).any() for rows in energies):
        notes.append("grey: by under $10^{-9}$ of the first $E$, so not counted")
    cause = "$S$ is not positive definite; " * isinstance(system, TD)
    notes += [f"{cause}circles: $E < 0$"] * indefinite
    legend(ax, "\n".join(notes).strip())
    return ax


def remainder(result: Result, *, problem: int | None = None, ax: Axes | None = None) -> Axes:
    """‖R^h‖ against time, beside its two parts: T's defect and the second-order term."""
    starts = ResultArrays(result, problem)
    parts = {"remainder": "whole", "second_order": "second-order part", "defect": "defect of $T$"}
    ax = over_time(ax, starts.ts, r"remainder $\|R^h\|$")
    for i, (name, label) in enumerate(parts.items()):
        sizes = np.linalg.norm(starts.finished(name), axis=-1)
        marks.band(ax, starts.ts, sizes, marks.nth(i), label)
    return _finish(ax, {"": starts.ok})


def _small_rises(energies: np.ndarray) -> np.ndarray:
    """The rises of over 1% that are too small to count, as they may be the solver's error."""
    return (np.diff(energies) > 0.01 * np.abs(energies[:, :-1])) & ~rises(energies)


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _bars_of_rises(ax: Axes, ts: np.ndarray, rising: list[list[tuple[np.ndarray, str]]]) -> None:
    """A row of bars below the curves for each flow, from shares of the starts and their colours."""
    ax.set_ymargin(0.05 + 0.04 * len(rising))
    visible = (ts[:-1] > 0) | (ax.get_xscale() != "log")
    for row, layers in enumerate(reversed(rising)):
        low, high = 0.012 + 0.035 * row + np.array([0, 0.025])
        corners, colors = [], []
        for shares, color in layers:
            for i in np.flatnonzero((shares > 0) & visible):
                corners.append([(ts[i], low), (ts[i + 1], low), (ts[i + 1], high), (ts[i], high)])
                colors.append((color, 0.4 + 0.6 * shares[i]))
        bars = PolyCollection(corners, facecolors=colors, linewidths=0, antialiaseds=False)
        bars.set_transform(ax.get_xaxis_transform())
        ax.add_collection(bars, autolim=False)


def _with_energy(td: Flow) -> GradientSystem:
    if not isinstance(td, Flow):
        raise TypeError(f"td must be a TD or a PerturbedGradient, not {type(td).__name__}.")
    if not td.has_energy:
        raise TypeError(
            f"This {type(td).__name__} has no energy E. plots.errors draws the errors of any rule."
        )
    return td.gradient_system()


def _energies(td: GradientSystem, paths: np.ndarray) -> np.ndarray:
    """E on `paths`, in blocks of one shape, since each point needs the values of all states."""
    points = paths.reshape(-1, paths.shape[-1])
    size = min(len(points), 2**16 // td.output_count + 1)
    reached = finite(points)
    energies = in_blocks(td.energy, np.where(reached[:, None], points, 0), size)
    return np.where(reached & np.isfinite(energies), energies, np.nan).reshape(paths.shape[:-1])


def over_time(ax: Axes | None, ts: np.ndarray, quantity: str) -> Axes:
    """Axes for a quantity on a log scale against time."""
    ax = prepared(ax, "time $t$", quantity)
    ax.set_yscale("log")
    strides = np.diff(np.log(ts[ts > 0]))
    if strides.size > 1 and strides[0] > 0 and np.allclose(strides, strides[0], rtol=1e-3):
        ax.set_xscale("log")
    return ax


def _finish(ax: Axes, oks: dict[str, np.ndarray]) -> Axes:
    legend(ax, starts_note(oks))
    return ax
