"""Legends and notes. Both lie outside the axes, so they cover no data whatever is drawn later."""

import re

import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.transforms import offset_copy

from .canvas import label_depth, make_room, small_font, text_width
from .marks import plain_ticks

_CHARACTER = 0.54  # the mean width of a character, in font sizes
_LINE = 1.25  # the height of a line, in font sizes


def legend(ax: Axes, note: str | None = None) -> None:
    """A legend below the axes, in as many columns as fit, and `note` above them."""
    if _limit_empty_log_axes(ax):
        note = f"{note or ''}\nnothing to draw: every value is 0 or unknown".strip()
    if ax.get_yscale() == "log" and _is_short(*sorted(ax.get_ylim())):
        plain_ticks(ax.yaxis)
    size, before = small_font(ax), _height(ax.get_legend())
    if ax.get_legend_handles_labels()[0]:
        _below(ax, size)
    if note:
        note = wrapped(note, int(text_width(ax) / (_CHARACTER * size)))
        ax.set_title(note, loc="right", fontsize=size, color="0.25")
    above = _LINE * size * len(ax.get_title("right").splitlines())
    make_room(ax, above, _height(ax.get_legend()), before)


def wrapped(text: str, width: int) -> str:
    """`text` in lines of about `width` characters. Unlike `textwrap`, it never splits a formula."""
    lines = []
    for paragraph in text.splitlines():
        lines.append("")
        for word in re.findall(rf" *(?:\\\$|\$[^$]*\$|\S){{1,{max(width, 1)}}}", paragraph):
            if lines[-1] and _length(lines[-1] + word) > width:
                lines.append(word.lstrip())
            else:
                lines[-1] += word
    return "\n".join(lines)


def _is_short(low: float, high: float) -> bool:
    """Whether a log axis reads better as 0.5, 1, 2 than in powers of ten."""
    return low > 1e-3 and high < min(1e4, 30 * low)


def _length(text: str) -> int:
    """The number of characters that show, with a command such as \\theta as one."""
    return len(re.sub(r"[${}_^]", "", re.sub(r"\\[a-zA-Z]+", "x", text)))


def _below(ax: Axes, size: float) -> None:
    handles, labels = ax.get_legend_handles_labels()
    width = text_width(ax)
    labels = [wrapped(label, int((width / size - 3) / _CHARACTER)) for label in labels]
    anchor = offset_copy(ax.transAxes, ax.figure.figure, y=-label_depth(ax), units="points")
    for columns in range(min(len(labels), 4), 0, -1):
        made = ax.legend(
            handles,
            labels,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=anchor,
            ncols=columns,
            fontsize=size,
            frameon=False,
            borderpad=0,
            handlelength=2.4,
            handletextpad=0.5,
            labelspacing=0.3,
            columnspacing=1.2,
        )
        if made.get_window_extent().width * 72 / ax.figure.dpi <= width:
            return


def _height(made: Legend | None) -> float:
    """The points that a legend takes, with the gap above it."""
    return 0 if made is None else made.get_window_extent().height * 72 / made.figure.dpi + 6


def _limit_empty_log_axes(ax: Axes) -> bool:
    """Give limits to each log axis with no positive data, as at h = 0. True if there was one."""
    least = {"x": ax.dataLim.minposx, "y": ax.dataLim.minposy}
    empty = [k for k in "xy" if getattr(ax, f"get_{k}scale")() == "log" and np.isinf(least[k])]
    ax.set(**{f"{k}lim": (0.1, 10) for k in empty})
    return bool(empty)
