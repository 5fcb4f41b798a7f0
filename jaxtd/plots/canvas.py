"""Creating and saving matplotlib figures, without a display or pyplot's global state."""

import io
import os
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.text import Text

from ..base.checks import count
from ..base.files import replacing
from .marks import Keywords

# A panel is one column of a paper wide, so its text prints at the size that it has here.
_WIDTH, _HEIGHT = 3.4, 2.4  # in inches, without the legend and the note
_FONT, _SMALL = 8, 7 / 8  # the axis labels in points, and all other text as a share of that


class _Panel(Axes):
    """Axes of jaxtd's own figures. They show in Jupyter, which otherwise only knows of pyplot's."""

    room = (0.0, 0.0)  # the points that the figure has grown by for the note and for the legend

    def set_title(self, label: str, *args: object, **options: object) -> Text:
        """A title at the size of the axis labels, unless it is given another."""
        sized = args or options.keys() & {"fontsize", "size", "fontdict", "fontproperties"}
        keywords: Keywords = options if sized else {"fontsize": _FONT} | options
        return super().set_title(label, *args, **keywords)  # pyright: ignore[reportArgumentType]

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        _figure_of(self).savefig(picture, format="png", dpi=170)
        return picture.getvalue()


def panels(columns: int = 1, rows: int = 1) -> list[Axes]:
    """The axes of a new figure, row by row, to pass to the plots as `ax`.

    Each is 3.4 inches wide, which is one column of a paper.
    """
    columns, rows = count("columns", columns), count("rows", rows)
    figure = Figure(figsize=(_WIDTH * columns, _HEIGHT * rows), layout="constrained")
    cells = figure.add_gridspec(rows, columns)
    return [
        _in_print_size(figure.add_subplot(cells[i], axes_class=_Panel))
        for i in range(rows * columns)
    ]


def prepared(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """`ax`, or the axes of a new figure, with its labels and a light frame."""
    ax = _given_or_new(ax)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def side_by_side(ax: Axes | None, columns: int, aspect: float) -> list[Axes]:
    """`ax` and further axes that share its place, for maps whose height over width is `aspect`."""
    is_new, ax = ax is None, _given_or_new(ax)
    if (place := ax.get_subplotspec()) is None:
        raise ValueError("ax must be a subplot, such as one from plots.panels, to be split.")
    if is_new:
        height = min(aspect, 3) * (_WIDTH - 0.6) / columns + 1.35
        _figure_of(ax).set_size_inches(_WIDTH, height)
    cells = place.subgridspec(1, columns)
    ax.set_subplotspec(cells[0])
    others = [ax.figure.add_subplot(cells[i], axes_class=type(ax)) for i in range(1, columns)]
    return [ax, *(map(_in_print_size, others) if isinstance(ax, _Panel) else others)]


def colour_bar(image: ScalarMappable, axes: list[Axes], label: str, **options: object) -> None:
    """A colour bar beside `axes`, with text as small as that of their legends."""
    keywords: Keywords = options
    bar, size = axes[0].figure.colorbar(image, ax=axes, **keywords), small_font(axes[0])
    bar.set_label(label, fontsize=size)
    bar.ax.tick_params(which="both", labelsize=size)
    for axis in (bar.ax.xaxis, bar.ax.yaxis):
        axis.get_offset_text().set_fontsize(size)


def small_font(ax: Axes) -> float:
    """The size of legends and notes in points, which follows that of the axis labels."""
    return _SMALL * float(ax.xaxis.label.get_fontsize())


def text_width(ax: Axes) -> float:
    """The points that a legend or a note may span, which is about the final width of the axes."""
    inches = _WIDTH - 0.55 if isinstance(ax, _Panel) else ax.bbox.width / ax.figure.dpi
    return 72 * inches


def make_room(ax: Axes, above: float, below: float, had_below: float) -> None:
    """Find these points for a note and a legend, of which an earlier legend had `had_below`.

    jaxtd's own figure grows. On another, the axes shrink, unless a layout engine will see to that.
    """
    figure = _figure_of(ax)
    if isinstance(ax, _Panel):
        row = [one for one in figure.axes if isinstance(one, _Panel) and _row(one) == _row(ax)]
        before, ax.room = np.max([one.room for one in row], axis=0), (above, below)
        growth = np.sum(np.max([one.room for one in row], axis=0) - before)
        figure.set_figheight(figure.get_figheight() + growth / 72)
    elif figure.get_layout_engine() is None:
        left, bottom, width, height = ax.get_position(original=True).bounds
        # Matplotlib's margin is a share of the figure, and on a small one the axis label fills it.
        needed = max(below + label_depth(ax) - bottom * _points_high(ax), below - had_below)
        rise = min(needed * bool(below) / _points_high(ax), 0.6 * height)
        ax.set_position((left, bottom + rise, width, height - rise))
        ax.set_in_layout(True)  # `set_position` would hide the axes from a later `tight_layout`.


def label_depth(ax: Axes) -> float:
    """The points that the tick marks, their labels and the axis label take below the axes."""
    return (9 + 2.7 * small_font(ax)) * ax.axison


def save(picture: Axes | Figure, path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """Write the figure to `path`.png and `path`.pdf, and return those two paths.

    Files of those names are replaced only once both new ones are complete.
    """
    figure, stem = _figure_of(picture), Path(path)
    if stem.suffix.lower() in (".png", ".pdf"):
        stem = stem.with_suffix("")
    png, pdf = (stem.with_name(stem.name + suffix) for suffix in (".png", ".pdf"))
    # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
    with matplotlib.rc_context({"pdf.fonttype": 42}), replacing(png) as one, replacing(pdf) as two:
        figure.savefig(one, dpi=300)
        figure.savefig(two, dpi=300, metadata={"CreationDate": None})
    return png, pdf


def _given_or_new(ax: Axes | None) -> Axes:
    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return panels()[0] if ax is None else ax


def _in_print_size(ax: Axes) -> Axes:
    ax.tick_params(which="both", labelsize=_SMALL * _FONT, pad=2)
    ax.locator_params(axis="x", nbins=5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(_FONT)
        axis.get_offset_text().set_fontsize(_SMALL * _FONT)
    return ax


def _row(ax: Axes) -> range | None:
    place = ax.get_subplotspec()
    return place and place.get_topmost_subplotspec().rowspan


def _points_high(ax: Axes) -> float:
    return 72 * ax.figure.bbox.height / ax.figure.dpi


def _figure_of(picture: Axes | Figure) -> Figure:
    if not isinstance(picture, Axes | Figure):
        raise TypeError(
            f"picture must be matplotlib Axes or a Figure, not {type(picture).__name__}."
        )
    return picture if isinstance(picture, Figure) else picture.figure.figure
