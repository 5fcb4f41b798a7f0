"""What a theorem promises, against what happens."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..base.checks import real_numpy
from . import marks
from .canvas import prepared
from .results import counted, finished_only


def bound(
    ts: Any,
    observed: Any,
    bounds: Any,
    *,
    xlabel: str = "time $t$",
    ylabel: str = "error",
    ax: Axes | None = None,
) -> Axes:
    """Bounds against the simulated quantity that they bound, on a log axis.

    Args:
        ts: times or step numbers, [time].
        observed: [time] or [start, time]. A start with an entry that is not finite has failed.
        bounds: one number, [time] or [start, time], or a dict of those by name. NaN or infinity
            marks the times at which a bound says nothing, and None one that does not apply.
    """
    ts = real_numpy("ts", ts)
    rows = _rows("observed", observed, ts)
    ok = np.isfinite(rows).all(axis=1)
    rows = finished_only(rows, ok)
    ax = prepared(ax, xlabel, ylabel)
    ax.set_yscale("log")
    marks.band(ax, ts, rows, marks.TRANSFORMED, "simulated")
    styles = [marks.TD, marks.GRADIENT]
    for i, (name, values) in enumerate(
        (bounds if isinstance(bounds, dict) else {"bound": bounds}).items()
    ):
        label = marks.plain(name)
        if values is None:
            ax.plot([], [], " ", label=f"{label}: does not apply")
            continue
        limit = _rows(f"The bound {name!r}", values, ts)
        if len(limit) not in (1, len(rows)):
            raise ValueError(
                f"The bound {name!r} has {len(limit)} starts, and observed {len(rows)}."
            )
        if broken := np.sum((rows > limit * (1 + 1e-9)).any(axis=1)):
            label += f": exceeded by {broken:,} of {len(rows):,}"
        style = styles[i] if i < len(styles) else marks.nth(i - 1)
        marks.band(ax, ts, np.where(np.isfinite(limit), limit, np.nan), style, label)
    marks.legend(ax, counted({"": ok}))
    return ax


def _rows(name: str, values: Any, ts: np.ndarray) -> np.ndarray:
    rows = np.asarray(values, float)
    if ts.ndim != 1 or rows.ndim > 2 or rows.shape[-1:] not in ((), ts.shape):
        raise ValueError(
            f"{name} has shape {rows.shape} and ts {ts.shape}: give [time] or [start, time]."
        )
    return np.atleast_2d(rows + np.zeros_like(ts))
