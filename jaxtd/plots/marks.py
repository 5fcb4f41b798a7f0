"""Line styles, bands and legends.

Each style differs in dashes and marker as well as in its Okabe–Ito colour, for greyscale print.
"""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter

Keywords = dict[str, Any]  # matplotlib's keyword arguments, each of which has its own type


class Style(NamedTuple):
    """The colour, dashes and marker of one curve."""

    color: str
    dashes: str | tuple[float, tuple[float, ...]]
    marker: str

    def line(self, **changes: object) -> Keywords:
        """Keywords for `Axes.plot`."""
        return {"color": self.color, "linestyle": self.dashes, "linewidth": 1.6} | changes


TD = Style("#D55E00", (0, (4, 1.6)), "o")
GRADIENT = Style("#000000", (0, (1, 1.4)), "x")
GRADIENT_FROM_Z = Style("#000000", (0, (5, 1.4, 1, 1.4)), "+")
_OTHERS = (
    Style("#0072B2", "-", "s"),
    Style("#009E73", (0, (5, 1.4, 1, 1.4)), "^"),
    Style("#CC79A7", (0, (1, 1)), "D"),
    Style("#E69F00", (0, (8, 2)), "v"),
    Style("#56B4E9", (0, (4, 1, 1, 1, 1, 1)), "P"),
    Style("#555555", (0, (2, 2.5)), "*"),
)
TRANSFORMED = _OTHERS[0]
PALE = "#7CC4EE"


def nth(index: int) -> Style:
    """The style of curve number `index`. After six, the colours repeat with other dashes."""
    rounds, place = divmod(index, len(_OTHERS))
    return _OTHERS[(place + rounds) % len(_OTHERS)]._replace(color=_OTHERS[place].color)


def escaped(text: object) -> str:
    """A user's text on one line, in which `$` starts no formula and `_` hides no legend entry."""
    line = " ".join(str(text).split()).replace("$", r"\$")
    return " " * line.startswith("_") + line


def band(
    ax: Axes,
    x: np.ndarray,
    rows: np.ndarray,
    style: Style,
    label: str,
    marked: bool = False,
    quartiles: bool = False,
) -> np.ndarray:
    """Draw and return the median of `rows` [start, x], in a band of their range or `quartiles`.

    NaN stands for a start without a value, which the caller counts in the legend.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN|Mean of empty", RuntimeWarning)
        low, middle, high = (f(rows, axis=0) for f in (np.nanmin, np.nanmedian, np.nanmax))
        if quartiles:
            low, high = np.nanquantile(rows, [0.25, 0.75], axis=0)
    marks = {"marker": style.marker, "markersize": 5} if marked or len(x) == 1 else {}
    x = _visible(ax.get_xscale(), x)
    ax.plot(x, _visible(ax.get_yscale(), middle), label=label, **style.line(**marks))
    if len(rows) > 1:
        low, high = _visible(ax.get_yscale(), low), _visible(ax.get_yscale(), high)
        ax.fill_between(x, low, high, color=style.color, alpha=0.11, linewidth=0)
        # The edges tell overlapping bands apart in greyscale.
        ax.plot(x, np.column_stack([low, high]), **style.line(linewidth=0.5, alpha=0.7))
    return middle


def until_failure(ax: Axes, x: np.ndarray, rows: np.ndarray, style: Style) -> None:
    """Thin lines for the `rows` [start, x] of failed starts, with a cross at each last value."""
    x, rows = _visible(ax.get_xscale(), x), _visible(ax.get_yscale(), rows)
    rows = rows[np.isfinite(rows).any(axis=1)]
    if len(rows):
        bundle(ax, x, rows, style.line(linewidth=0.7))
        last = len(x) - 1 - np.isfinite(rows)[:, ::-1].argmax(axis=1)
        ax.plot(x[last], rows[np.arange(len(rows)), last], "X", color=style.color, markersize=6)


def power_law(ax: Axes, x: np.ndarray, rows: np.ndarray, style: Style, label: str) -> None:
    """A `band`, with the least-squares slope of log median against log x in its legend entry."""
    drawn = len(ax.lines)
    middle = band(ax, x, rows, style, label, marked=True)
    if np.unique(x[known := middle > 0]).size > 1:
        slope = np.polyfit(np.log(x[known]), np.log(middle[known]), 1)[0]
        ax.lines[drawn].set_label(f"{label}: slope {slope:.2f}")


def bundle(ax: Axes, xs: np.ndarray, ys: np.ndarray, keywords: Keywords) -> None:
    """Curves [start, point] as one line with gaps, so that they share one legend entry."""
    xs, ys = (
        np.pad(v, ((0, 0), (0, 1)), constant_values=np.nan)
        for v in np.broadcast_arrays(1.0 * xs, ys)
    )
    ax.plot(xs.ravel(), ys.ravel(), **keywords)


def plain_ticks(*axes: Axis) -> None:
    """Label short log axes 0.02, 0.05, 0.1, since their labels in powers of ten would collide."""
    for axis in axes:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(FuncFormatter(functools.partial(_minor_label, axis)))


def legend(ax: Axes, note: str | None = None, below: bool = False) -> None:
    """A legend in the emptiest corner or `below`, and `note` above, where it hides no data."""
    if _limit_empty_log_axes(ax):
        note = f"{note or ''}\nnothing to draw: every value is 0 or unknown".strip()
    if ax.get_legend_handles_labels()[0]:
        under = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "borderaxespad": 4.2,
            "ncols": 2,
        }
        place: Keywords = under if below else {"loc": "best"}
        ax.legend(fontsize="small", handlelength=3, edgecolor="none", framealpha=0.85, **place)
    if note:
        ax.set_title(note, loc="right", fontsize="x-small", color="0.25")


def _limit_empty_log_axes(ax: Axes) -> bool:
    """Give limits to each log axis with no positive data, as at h = 0. True if there was one."""
    least = {"x": ax.dataLim.minposx, "y": ax.dataLim.minposy}
    empty = [k for k in "xy" if getattr(ax, f"get_{k}scale")() == "log" and np.isinf(least[k])]
    ax.set(**{f"{k}lim": (0.1, 10) for k in empty})
    return bool(empty)


def _minor_label(axis: Axis, value: float, _: int | None) -> str:
    decades = np.ptp(np.log10(axis.get_view_interval()))
    return f"{value:g}" if decades < 0.6 or (decades < 2.2 and f"{value:e}"[0] in "25") else ""


def _visible(scale: str, values: np.ndarray) -> np.ndarray:
    """On a log axis, replace values that aren't positive with NaN, so that they leave a gap."""
    return np.where(values > 0, values, np.nan) if scale == "log" else values
