"""Line styles, curves and bands.

Each style differs in dashes and marker as well as in its Okabe–Ito colour, for greyscale print.
"""

import functools
from collections.abc import Sequence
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
        return {"color": self.color, "linestyle": self.dashes, "linewidth": 1.3} | changes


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

_STRAY = 10  # how many times the upper quartile a start's size must be, to be left out of view
_HEADROOM = 1e4  # how far above all other curves the axis follows one that fails


class Curves(NamedTuple):
    """One quantity [start, x], with NaN once a start has failed, and which starts finished."""

    x: np.ndarray
    rows: np.ndarray
    ok: np.ndarray
    style: Style


def nth(index: int) -> Style:
    """The style of curve number `index`. After six, the colours repeat with other dashes."""
    rounds, place = divmod(index, len(_OTHERS))
    return _OTHERS[(place + rounds) % len(_OTHERS)]._replace(color=_OTHERS[place].color)


def escaped(text: object) -> str:
    """A user's text on one line, in which `$` starts no formula and `_` hides no legend entry."""
    line = " ".join(str(text).split()).replace("$", r"\$")
    return " " * line.startswith("_") + line


def band(
    ax: Axes, x: np.ndarray, rows: np.ndarray, style: Style, label: str, marked: bool = False
) -> np.ndarray:
    """Draw and return the median of `rows` [start, x], in a band between their quartiles.

    NaN stands for a start without a value, which the caller counts in the legend.
    """
    low, middle, high = quartiles(rows)
    marks = {"marker": style.marker, "markersize": 3.5} if marked or len(x) == 1 else {}
    x = _visible(ax.get_xscale(), x)
    ax.plot(x, _visible(ax.get_yscale(), middle), label=label, **style.line(**marks))
    if len(rows) > 1:
        shade(ax, x, low, high, style)
    return middle


def shade(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, style: Style) -> None:
    """A band from `low` to `high`."""
    low, high = _visible(ax.get_yscale(), low), _visible(ax.get_yscale(), high)
    ax.fill_between(x, low, high, color=style.color, alpha=0.16, linewidth=0)
    # The edges tell overlapping bands apart in greyscale.
    ax.plot(x, np.column_stack([low, high]), **style.line(linewidth=0.35, alpha=0.6))


def quartiles(rows: np.ndarray) -> np.ndarray:
    """`np.nanquantile(rows, [0.25, 0.5, 0.75], axis=0)`, without its Python loop over columns."""
    if not len(rows):
        return np.full((3, rows.shape[1]), np.nan)
    ordered, known = np.sort(rows, axis=0), np.sum(~np.isnan(rows), axis=0)
    places = np.outer([0.25, 0.5, 0.75], np.maximum(known - 1, 0))
    below, above = (
        np.take_along_axis(ordered, rounded(places).astype(int), 0)
        for rounded in (np.floor, np.ceil)
    )
    with np.errstate(invalid="ignore"):
        return np.where(below == above, below, below + places % 1 * (above - below))


def strays(sizes: np.ndarray) -> np.ndarray:
    """Which starts are so much larger than the rest that axes which held them would hide those."""
    known = sizes[sizes > 0]
    if known.size < 3:
        return np.zeros(sizes.shape, bool)
    return sizes > _STRAY * np.quantile(known, 0.75, method="lower")


def failed_starts(ax: Axes, each: Sequence[Curves]) -> None:
    """Thin lines for the failed starts, with a cross at each last value, on a log axis.

    Call it after the bands. The axis follows only curves on which most starts fail, and not to
    1e100, which would flatten the rest. A line that leaves the axes has its cross on their edge.
    """
    ceiling = np.inf
    if np.isfinite(ax.dataLim.minposy):
        firsts = [np.nanmax(curves.rows[:, 0], initial=0) for curves in each]
        ceiling = _HEADROOM * max(ax.dataLim.ymax, *firsts)
    ends = []
    for x, rows, ok, style in each:
        x, rows = _visible(ax.get_xscale(), x), _visible("log", rows[~ok])
        rows = rows[np.isfinite(rows).any(axis=1)]
        if len(rows):
            followed = 2 * ok.sum() < ok.size or np.isinf(ceiling)
            framed = np.minimum(rows, ceiling) if followed else np.nan * rows
            bundle(ax, x, rows, style.line(linewidth=0.5), (x, framed))
            last = len(x) - 1 - np.isfinite(rows)[:, ::-1].argmax(axis=1)
            ends.append((x[last], rows[np.arange(len(rows)), last], style.color))
    for x, y, color in ends:
        (crosses,) = ax.plot([], [], "X", color=color, markersize=5, mew=0, clip_on=False)
        crosses.set_data(x, np.clip(y, min(ax.get_ylim()), max(ax.get_ylim())))


def power_law(ax: Axes, x: np.ndarray, rows: np.ndarray, style: Style, label: str) -> None:
    """A `band`, with the least-squares slope of log median against log x in its legend entry."""
    drawn = len(ax.lines)
    middle = band(ax, x, rows, style, label, marked=True)
    if np.unique(x[known := middle > 0]).size > 1:
        slope = np.polyfit(np.log(x[known]), np.log(middle[known]), 1)[0]
        ax.lines[drawn].set_label(f"{label}: slope {slope:.2f}")


def bundle(
    ax: Axes,
    xs: np.ndarray,
    ys: np.ndarray,
    keywords: Keywords,
    framed: tuple[np.ndarray, np.ndarray] | None = None,
) -> None:
    """Curves [start, point] as one line with gaps, so that they share one legend entry.

    With `framed`, the limits of the axes follow those points in place of the curves.
    """
    (line,) = ax.plot(*_joined(*(framed or (xs, ys))), **keywords)
    line.set_data(*_joined(xs, ys))


def plain_ticks(*axes: Axis) -> None:
    """Label short log axes 0.02, 0.05, 0.1, since their labels in powers of ten would collide."""
    for axis in axes:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(FuncFormatter(functools.partial(_minor_label, axis)))


def _joined(xs: np.ndarray, ys: np.ndarray) -> list[np.ndarray]:
    return [
        np.pad(v, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
        for v in np.broadcast_arrays(1.0 * xs, 1.0 * ys)
    ]


def _minor_label(axis: Axis, value: float, _: int | None) -> str:
    decades = np.ptp(np.log10(axis.get_view_interval()))
    return f"{value:g}" if decades < 0.6 or (decades < 2.2 and f"{value:e}"[0] in "25") else ""


def _visible(scale: str, values: np.ndarray) -> np.ndarray:
    """On a log axis, replace values that aren't positive with NaN, so that they leave a gap."""
    return np.where(values > 0, values, np.nan) if scale == "log" else values
