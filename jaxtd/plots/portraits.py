"""Trajectories in a plane of the parameters."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..dynamics.td import TD
from . import marks
from .canvas import prepared
from .results import Starts, has

Paths = dict[str, np.ndarray]

# The broad pale line of z lies under the thin ones, so that curves that coincide all stay visible.
_LOOKS = {
    "transformed": marks.TRANSFORMED.line(
        label=r"transformed, $z = \theta + T(\theta)$", color="#7CC4EE", linewidth=3.2
    ),
    "td": marks.TD.line(label=r"TD, $\theta$"),
    "gradient": marks.GRADIENT.line(label=r"gradient flow from $\theta_0$", linewidth=1.3),
    "gradient_from_z": marks.GRADIENT_FROM_Z.line(label="gradient flow from $z_0$", linewidth=0.9),
    "theta": marks.TRANSFORMED.line(label=r"$\theta$", linewidth=1.2),
}


def phase_portrait(
    result: Any,
    td: TD | None = None,
    *,
    parameters: tuple[int, int] = (0, 1),
    starts: Any = None,
    problem: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The flows of a comparison, or a run, in the plane of two parameters.

    `starts` holds the indices to draw, by default the first 8. If there are just two parameters,
    `td` adds the level curves of E. A start that failed is marked with a cross.
    """
    paths, ok, note = _chosen(result, problem, starts, 8)
    size = next(iter(paths.values())).shape[-1]
    if len(parameters) != 2 or not all(index in range(size) for index in parameters):
        raise ValueError(f"parameters must be two indices below m = {size}, not {parameters!r}.")
    ax = prepared(ax, *(rf"$\theta_{{{index + 1}}}$" for index in parameters))
    _draw(ax, {name: path[..., list(parameters)] for name, path in paths.items()}, ok)
    if td is not None and size == 2:
        grid = np.stack(np.meshgrid(*(np.linspace(*ends, 160) for ends in _view(ax))), axis=-1)
        heights = np.asarray(td.energy(grid[..., np.argsort(parameters)]))
        levels = np.unique(np.nanquantile(heights, np.linspace(0.08, 0.97, 12) ** 2))
        ax.contour(
            *grid.transpose(2, 0, 1), heights, levels, colors="0.85", linewidths=0.6, zorder=0
        )
        note = f"{note}\ngrey: level curves of $E$".strip()
    marks.legend(ax, note)
    return ax


def projection(
    result: Any, *, starts: Any = None, problem: int | None = None, ax: Axes | None = None
) -> Axes:
    """The flows of a comparison, or a run, on the first two principal axes of the curves drawn.

    `starts` holds the indices to draw, by default the first, since distinct starts of a network
    lie much further apart than the flows from one.
    """
    paths, ok, note = _chosen(result, problem, starts, 1)
    points = np.concatenate([path[ok] if ok.any() else path[:, :1] for path in paths.values()])
    points = np.nan_to_num(points.reshape(-1, points.shape[-1]))
    centre = points.mean(axis=0)
    _, spread, directions = np.linalg.svd(points - centre, full_matrices=False)
    spread, directions = np.r_[spread, 0], np.vstack([directions, 0 * centre])
    shares = spread[:2] ** 2 / (np.sum(spread**2) or 1)
    ax = prepared(
        ax, *(f"principal axis {i + 1} ({s:.1%} of variance)" for i, s in enumerate(shares))
    )
    _draw(ax, {name: (path - centre) @ directions[:2].T for name, path in paths.items()}, ok)
    marks.legend(ax, note)
    return ax


def figure_1(
    result: Any, td: TD | None = None, *, problem: int | None = None, ax: Axes | None = None
) -> Axes:
    """The paper's Figure 1: the first start's flows, magnified where TD strays furthest."""
    ax = phase_portrait(result, td, starts=[0], problem=problem, ax=ax)
    paths, ok, _ = _chosen(result, problem, [0], 1)
    gaps = Starts(result, problem).finished("distance")[0]
    if not (ok[0] and gaps.max() > 0):
        return ax
    paths = {name: path[..., :2] for name, path in paths.items()}
    worst = np.array([paths[name][0, gaps.argmax()] for name in ("td", "gradient")])
    centre, reach = worst.mean(axis=0), 2 * gaps.max()
    (left, right), (bottom, top) = _view(ax)
    low, span = np.array([left, bottom]), np.array([right - left, top - bottom])
    corner = _emptiest_corner((np.concatenate([path[0] for path in paths.values()]) - low) / span)
    lens = ax.inset_axes((*corner, 0.36, 0.36), xticks=[], yticks=[])
    for name, path in paths.items():
        lens.plot(*path[0].T, **_LOOKS[name])
    half = reach * span / span.min()
    lens.set(xlim=centre[0] + half[0] * np.r_[-1, 1], ylim=centre[1] + half[1] * np.r_[-1, 1])
    ax.indicate_inset_zoom(lens, edgecolor="0.3", linewidth=0.6)
    # The legend avoids patches but not inset axes.
    ax.fill(
        *(low + span * (corner + np.array([[0, 0], [0, 0.36], [0.36, 0.36], [0.36, 0]]))).T, "none"
    )
    return ax


def _chosen(result: Any, problem: Any, starts: Any, most: int) -> tuple[Paths, np.ndarray, str]:
    """The paths from the chosen starts, which of those finished, and a note on all the starts."""
    every = Starts(result, problem)
    total, failed = every.ok.size, np.sum(~every.ok)
    chosen = list(range(min(most, total))) if starts is None else np.ravel(starts).tolist()
    if not chosen or not all(type(i) is int and 0 <= i < total for i in chosen):
        raise ValueError(f"starts must hold indices from 0 to {total - 1}, not {starts!r}.")
    names = ["theta"] if has(result, "theta") else [name for name in _LOOKS if name != "theta"]
    notes = [f"{len(chosen)} of {total:,} starts shown"] * (len(chosen) < total)
    notes += [f"{failed:,} of {total:,} failed"] * bool(failed)
    return {name: every.raw(name)[chosen] for name in names}, every.ok[chosen], ", ".join(notes)


def _draw(ax: Axes, paths: Paths, ok: np.ndarray) -> None:
    for name, path in paths.items():
        # A row of NaN after each start makes one line of them all.
        joined = np.pad(path[ok], ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
        ax.plot(*joined.reshape(-1, 2).T, **_LOOKS[name])
    first = paths["theta" if "theta" in paths else "td"][:, 0]
    ax.plot(*first[ok].T, "o", color="k", markerfacecolor="w", markersize=5, label="start")
    if not ok.all():
        ax.plot(*first[~ok].T, "X", color="k", markersize=6, label="start that failed")


def _view(ax: Axes) -> tuple[tuple[float, float], tuple[float, float]]:
    """The limits of the axes, which later drawing then leaves alone."""
    return ax.set_xlim(ax.get_xlim()), ax.set_ylim(ax.get_ylim())


def _emptiest_corner(points: np.ndarray) -> np.ndarray:
    """Where an inset is furthest from `points`, in fractions of the axes."""
    corners = np.array([[0.03, 0.03], [0.61, 0.03], [0.03, 0.61], [0.61, 0.61]])
    return corners[np.abs(points[:, None] - (corners + 0.18)).max(axis=-1).min(axis=0).argmax()]
