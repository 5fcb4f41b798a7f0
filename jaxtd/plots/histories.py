"""Distance, energy and remainder against time, on a log axis if the times are log-spaced."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..base.padded import in_blocks
from ..dynamics.td import TD
from . import marks
from .canvas import prepared
from .results import Starts, counted, finished_only, has, named


def distance(
    result: Any, *, in_theta: bool = False, problem: int | None = None, ax: Axes | None = None
) -> Axes:
    """‖θ − g(θ₀)‖ and ‖z − g(z₀)‖ against time, with g the gradient flow.

    `result` is a comparison, or a dict of them by name for several T on the same starts. With
    `in_theta`, z's distance is pulled back through (I + DT)⁻¹.
    """
    each = {name: Starts(one, problem) for name, one in named(result).items()}
    first = next(iter(each.values()))
    field = "distance_in_theta" if in_theta else "transformed_distance"
    curves = [(first, "distance", marks.TD, r"TD, $\theta$")]
    for i, (name, starts) in enumerate(each.items()):
        curves.append((starts, field, marks.nth(i), f"transformed, $z${name}"))
    ax = _over_time(ax, first.ts, "distance to the gradient flow" + r", in $\theta$" * in_theta)
    for starts, name, style, label in curves:
        # At time 0 a distance is rounding alone, which would stretch the axis down to 1e-16.
        marks.band(ax, starts.ts, starts.finished(name) * (starts.ts > 0), style, label)
    return _finish(ax, {name: starts.ok for name, starts in each.items()})


def energy(result: Any, td: TD, *, problem: int | None = None, ax: Axes | None = None) -> Axes:
    """E = ½‖V − V*‖²_S against time, along a run or along the three flows of a comparison."""
    starts = Starts(result, problem)
    curves = [
        ("td", marks.TD, r"TD, $\theta$"),
        ("transformed", marks.TRANSFORMED, "transformed, $z$"),
        ("gradient", marks.GRADIENT, "gradient flow"),
    ]
    ax = _over_time(ax, starts.ts, "energy $E$")
    for name, style, label in (
        [("theta", marks.TD, r"$\theta$")] if has(result, "theta") else curves
    ):
        paths = np.nan_to_num(starts.finished(name))
        energies = finished_only(_energies(td, paths), starts.ok)
        if (energies < 0).any():  # S is indefinite, as it can be off-policy
            ax.set_yscale("linear")
        marks.band(ax, starts.ts, energies, style, label)
    return _finish(ax, {"": starts.ok})


def remainder(result: Any, *, problem: int | None = None, ax: Axes | None = None) -> Axes:
    """‖R^h‖ against time, beside its two parts: T's defect and the second-order term."""
    starts = Starts(result, problem)
    parts = {"remainder": "whole", "second_order": "second-order part", "defect": "defect of $T$"}
    ax = _over_time(ax, starts.ts, r"remainder $\|R^h\|$")
    for i, (name, label) in enumerate(parts.items()):
        sizes = np.linalg.norm(starts.finished(name), axis=-1)
        marks.band(ax, starts.ts, sizes, marks.nth(i), label)
    return _finish(ax, {"": starts.ok})


def _energies(td: TD, paths: np.ndarray) -> np.ndarray:
    """E on `paths`, in blocks of one shape, since each point needs the values of all states."""
    points = paths.reshape(-1, paths.shape[-1])
    size = min(len(points), 2**16 // td.value.state_count + 1)
    return in_blocks(td.energy, points, size).reshape(paths.shape[:-1])


def _over_time(ax: Axes | None, ts: np.ndarray, quantity: str) -> Axes:
    ax = prepared(ax, "time $t$", quantity)
    ax.set_yscale("log")
    strides = np.diff(np.log(ts[ts > 0]))
    if strides.size > 1 and strides[0] > 0 and np.allclose(strides, strides[0], rtol=1e-3):
        ax.set_xscale("log")
    return ax


def _finish(ax: Axes, oks: dict[str, np.ndarray]) -> Axes:
    marks.legend(ax, counted(oks))
    return ax
