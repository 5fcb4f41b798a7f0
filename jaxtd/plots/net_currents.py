"""Plots of a chain's net probability currents, which vanish under detailed balance."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from scipy.sparse import csr_array

from ..base.checks import count
from ..processes.mrp import MRP
from . import marks
from .canvas import prepared, small_font
from .legends import legend

_LABEL_LENGTH = 24
_ARROWS = 300


def currents(mrp: MRP, *, most: int = 24, ax: Axes | None = None) -> Axes:
    """The net currents μᵢPᵢⱼ − μⱼPⱼᵢ as arrows, between discs whose area grows with μ.

    μ is the stationary distribution. P leaves out the transitions that end an episode, so the
    currents are −2hΩ/γ. Of a large chain, the `most` states that carry the most current are drawn,
    with the 300 largest currents between them.
    """
    if not isinstance(mrp, MRP):
        raise TypeError(f"mrp must be an MRP, not {type(mrp).__name__}, which has no chain.")
    stationary, labels = np.asarray(mrp.stationary), mrp.states
    flow = csr_array(csr_array(mrp.continuing) * stationary[:, None])
    net = csr_array(flow - flow.T)
    net = csr_array(net * (net > 1e-10 * flow))  # each pair once, and not if it is rounding
    carried = net.sum(axis=0) + net.sum(axis=1)
    shown = np.sort(np.lexsort((-stationary, -carried))[: count("most", most, 2)])
    arrows = net[shown][:, shown].tocoo()

    ax = prepared(ax, "", "")
    ax.set(aspect="equal", xlim=(-1.7, 1.7), ylim=(-1.35, 1.35))
    ax.set_axis_off()
    angles = 2 * np.pi * np.arange(shown.size) / shown.size
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    radii = 1.5 + min(8, 60 / shown.size) * np.sqrt(
        stationary[shown] / stationary[shown].max(initial=1e-300)
    )
    fills = np.where(np.asarray(mrp.terminal)[shown], "w", "0.75")
    ax.scatter(*places.T, s=(2 * radii) ** 2, c=fills, edgecolors="k", linewidths=0.8, zorder=3)
    for state, place, radius in zip(shown, places, radii, strict=True):
        _label_state(ax, " ".join(str(labels[state]).split()), place, radius)
    largest = arrows.data.max(initial=0)
    drawn = np.argsort(arrows.data)[-_ARROWS:]
    for k in drawn:
        i, j, share = arrows.row[k], arrows.col[k], arrows.data[k] / largest
        arrow = FancyArrowPatch(
            tuple(places[i]),
            tuple(places[j]),
            arrowstyle=f"simple,tail_width={0.3 + 3.7 * share},head_width={3 + 7 * share},"
            f"head_length={5 + 5 * share}",
            shrinkA=radii[i] + 1,
            shrinkB=radii[j] + 1,
            color=marks.TRANSFORMED.color,
            alpha=0.45 + 0.55 * share,
            linewidth=0,
        )
        ax.add_patch(arrow)

    notes = [f"widest arrow: net current {largest:.2g} a step" if net.nnz else "no net currents"]
    if shown.size < stationary.size or drawn.size < arrows.nnz:
        part = (
            f", with {arrows.data[drawn].sum() / net.sum():.0%} of all current" if net.nnz else ""
        )
        notes.append(f"{shown.size} of {stationary.size:,} states{part}")
    legend(ax, "\n".join([*notes, r"discs grow with $\mu$" + "; white: terminal" * ("w" in fills)]))
    return ax


def _label_state(ax: Axes, label: str, place: np.ndarray, radius: float) -> None:
    """Write a state's label just outside its disc."""
    half = _LABEL_LENGTH // 2
    across, up = np.digitize(place, [-0.2, 0.2]).tolist()
    ax.annotate(
        label if len(label) <= _LABEL_LENGTH else f"{label[:half]}…{label[1 - half :]}",
        (place[0], place[1]),
        xytext=tuple(place * (radius + 3)),
        textcoords="offset points",
        ha=("right", "center", "left")[across],
        va=("top", "center", "bottom")[up],
        fontsize=small_font(ax),
        parse_math=False,
        usetex=False,
    )
