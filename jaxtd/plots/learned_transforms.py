"""Plots of a learned transformation: its learning curves and the residual of its PDE."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from ..base.checks import count
from ..dynamics.bracket import Field
from ..dynamics.flow import Flow
from ..dynamics.regions import Box
from ..transforms.report import History, Report
from ..transforms.shifts import Chebyshev
from ..transforms.transform import Transform
from . import marks
from .canvas import colour_bar, prepared
from .legends import legend
from .result_arrays import by_legend_suffix, field

Learned = Transform | Report | History


def training(transform: Learned | Mapping[str, Learned], *, ax: Axes | None = None) -> Axes:
    """The training and validation error of a learned T, or a dict of them by name, against step.

    A polynomial T is drawn against its degree. A star marks the least validation error.
    """
    each = by_legend_suffix(transform)
    if len(x_labels := {_x_label(one) for one in each.values()}) > 1:
        raise ValueError("transform mixes polynomials and networks: give each kind its own axes.")
    ax, notes = prepared(ax, x_labels.pop(), "relative error"), []
    ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    for i, (name, one) in enumerate(each.items()):
        report = getattr(one, "report", one)
        history = getattr(report, "history", report)
        steps, trained, validated = (field(history, k) for k in ("step", "training", "validation"))
        if not (made := np.isfinite(steps)).any():
            raise ValueError(f"transform{name} has no history of training: it was not learned.")
        steps, trained, validated, style = steps[made], trained[made], validated[made], marks.nth(i)
        marks.band(ax, steps, validated[None], style, f"validation{name}")
        thin = style.line(linewidth=0.7, marker=style.marker, markersize=2.5, markerfacecolor="w")
        ax.plot(steps, trained, label=f"training{name}", **thin)
        best = np.nan_to_num(validated, nan=np.inf).argmin()
        ax.plot(
            steps[best],
            validated[best],
            "*",
            color=style.color,
            markersize=8,
            mew=0.5,
            markeredgecolor="k",
        )
        endings = {"interrupted": "interrupted", "met_nan": "met a NaN"}
        notes += [text + name for flag, text in endings.items() if getattr(report, flag, False)]
    legend(ax, "\n".join(["star: least validation error", *notes]))
    return ax


def _x_label(transform: Learned) -> str:
    fitted = isinstance(transform, Transform) and isinstance(transform.function.unwrap(), Chebyshev)
    return "degree of the polynomial" if fitted else "training step"


def residual(
    td: Flow, transform: Field, box: Box, *, points: int = 101, ax: Axes | None = None
) -> Axes:
    """The residual ‖L(T) − 𝒜‖ of the homological equation, over a box of two parameters.

    L(T) is the Lie bracket of T with the gradient part of the field, and 𝒜 is the skew part. The
    residual is divided by the root mean square of ‖𝒜‖ on the box.
    """
    system = td.gradient_system()
    if system.size != 2:
        raise ValueError(f"This map needs 2 parameters, but td has {system.size}.")
    if not isinstance(box, Box):
        raise TypeError(f"box must be a jaxtd.Box(low, high), not {type(box).__name__}.")
    sides = np.linspace(*box.bounds(2), count("points", points, 2)).T
    grid = np.stack(np.meshgrid(*sides), axis=-1)
    scale = np.sqrt(2 * np.nanmean(np.square(np.asarray(system.skew(grid)))))
    if not scale > 0:
        raise ValueError("𝒜 vanishes on the box, as it does for h = 0: there is no PDE to solve.")
    sizes = np.linalg.norm(system.residual(transform, grid), axis=-1) / scale
    sizes = np.ma.masked_invalid(np.maximum(sizes, np.finfo(float).eps))
    ax = prepared(ax, r"parameter $\theta_1$", r"parameter $\theta_2$")
    top = sizes.max() if sizes.count() else 1
    # A residual passes through zero, and those dips would use up the colours.
    norm = LogNorm(min(np.quantile(np.r_[sizes.compressed(), top], 0.01), top / 10), top)
    mesh = ax.pcolormesh(*sides, sizes, norm=norm, cmap="cividis", rasterized=True)
    label = r"$\|L(T) - \mathcal{A}\| \, / \, \mathrm{rms}\,\|\mathcal{A}\|$"
    colour_bar(mesh, [ax], f"residual {label}", extend="min")
    broken = sizes.size - sizes.count()
    whole = f"not finite at {broken:,} points, left blank"
    legend(ax, whole if broken else f"relative residual {np.sqrt(np.mean(sizes**2)):.2g}")
    return ax
