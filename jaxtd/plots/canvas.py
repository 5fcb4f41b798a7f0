"""Creating and saving matplotlib figures, without a display or pyplot's global state."""

import io
import os
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..base.checks import count
from ..base.files import replacing


class _NotebookAxes(Axes):
    """Axes that show their figure in Jupyter, which otherwise only knows of pyplot's."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        _figure_of(self).savefig(picture, format="png", dpi=120)
        return picture.getvalue()


def panels(columns: int = 1, rows: int = 1) -> list[Axes]:
    """The axes of a new figure, row by row, to pass to the plots as `ax`."""
    columns, rows = count("columns", columns), count("rows", rows)
    figure = Figure(figsize=(5.2 * columns, 3.8 * rows), layout="constrained")
    cells = figure.add_gridspec(rows, columns)
    return [figure.add_subplot(cells[i], axes_class=_NotebookAxes) for i in range(rows * columns)]


def prepared(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """`ax`, or the axes of a new figure, with its labels and a light frame."""
    if ax is None:
        ax = panels()[0]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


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
        figure.savefig(one, dpi=200)
        figure.savefig(two, dpi=300, metadata={"CreationDate": None})
    return png, pdf


def _figure_of(picture: Axes | Figure) -> Figure:
    if not isinstance(picture, Axes | Figure):
        raise TypeError(
            f"picture must be matplotlib Axes or a Figure, not {type(picture).__name__}."
        )
    return picture if isinstance(picture, Figure) else picture.figure.figure
