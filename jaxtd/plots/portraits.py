"""Phase portraits: trajectories in the plane of two parameters or of two principal components."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..dynamics.flow import Flow
from . import marks
from .canvas import prepared
from .legends import legend
from .result_arrays import (
    Result,
    ResultArrays,
    chosen_starts,
    finished_only,
    has,
    strays_note,
    theta_label,
)

Paths = dict[str, np.ndarray]

_INSET_SIZE = 0.3
_CORNERS = np.array([[0.03, 0.03], [0.69, 0.03], [0.03, 0.68], [0.69, 0.68]])

# The broad pale line of z lies under the thin ones, so that curves that coincide all stay visible.
_STYLES = {
    "transformed": marks.TRANSFORMED.line(
        label=r"$z = \theta + T(\theta)$", color=marks.PALE, linewidth=2.8
    ),
    "td": marks.TD.line(),
    "gradient": marks.GRADIENT.line(label=r"gradient flow from $\theta_0$", linewidth=1.1),
    "gradient_from_z": marks.GRADIENT_FROM_Z.line(label="gradient flow from $z_0$", linewidth=0.7),
    "theta": marks.TRANSFORMED.line(label=r"$\theta$", linewidth=1.2),
}


def phase_portrait(
    result: Result,
    td: Flow | None = None,
    *,
    parameters: tuple[int, int] = (0, 1),
    starts: ArrayLike | None = None,
    problem: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The flows of a comparison, or a run, in the plane of two parameters.

    `starts` holds the indices to draw, by default the first 8. If there are just two parameters,
    `td` adds the level curves of its energy E, if it has one. A start that failed is marked with a
    cross.
    """
    paths, ok, note = _chosen(result, problem, starts, 8)
    size = next(iter(paths.values())).shape[-1]
    if len(parameters) != 2 or not all(index in range(size) for index in parameters):
        raise ValueError(f"parameters must be two indices below m = {size}, not {parameters!r}.")
    ax = prepared(ax, *(rf"parameter $\theta_{{{index + 1}}}$" for index in parameters))
    note += _draw(
        ax, result, {name: path[..., list(parameters)] for name, path in paths.items()}, ok
    )
    if td is not None and size == 2 and td.has_energy:
        grid = np.stack(np.meshgrid(*(np.linspace(*ends, 160) for ends in _view(ax))), axis=-1)
        heights = np.asarray(td.gradient_system().energy(grid[..., np.argsort(parameters)]))
        levels = np.unique(np.nanquantile(heights, np.linspace(0.08, 0.97, 12) ** 2))
        ax.contour(
            *grid.transpose(2, 0, 1), heights, levels, colors="0.85", linewidths=0.6, zorder=0
        )
        note = f"{note}; grey: level curves of $E$".lstrip("; ")
    legend(ax, note.strip())
    return ax


def projection(
    result: Result,
    *,
    starts: ArrayLike | None = None,
    problem: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The flows of a comparison, or a run, on the first two principal axes of the curves drawn.

    `starts` holds the indices to draw, by default the first, since distinct starts of a network
    lie much further apart than the flows from one.
    """
    paths, ok, note = _chosen(result, problem, starts, 1)
    usual = ok & ~_strays(paths, ok)
    points = np.concatenate([path[usual] if ok.any() else path[:, :1] for path in paths.values()])
    points = np.nan_to_num(points.reshape(-1, points.shape[-1]))
    centre = points.mean(axis=0)
    points -= centre
    directions = _principal_axes(points)
    shares = np.sum((points @ directions) ** 2, axis=0) / (np.sum(points**2) or 1)
    ax = prepared(ax, *(f"component {i + 1} ({s:.1%} of variance)" for i, s in enumerate(shares)))
    note += _draw(
        ax, result, {name: (path - centre) @ directions for name, path in paths.items()}, ok
    )
    legend(ax, note.strip())
    return ax


def figure_1(
    result: Result, td: Flow | None = None, *, problem: int | None = None, ax: Axes | None = None
) -> Axes:
    """The paper's Figure 1: the first start's flows, with two insets at one scale.

    The insets show θ and z, each beside its gradient flow, at the time when θ is furthest from the
    gradient flow.
    """
    ax = phase_portrait(result, td, starts=[0], problem=problem, ax=ax)
    paths, ok, _ = _chosen(result, problem, [0], 1)
    gaps = ResultArrays(result, problem).finished("distance")[0]
    if not (ok[0] and gaps.max() > 0):
        return ax
    paths = {name: path[..., :2] for name, path in paths.items()}
    low, high = np.transpose(_view(ax))
    span, taken = high - low, np.concatenate([path[0] for path in paths.values()])
    half = np.outer(1.5 * gaps.max() * span / span.min(), [-1, 1])
    corners = _CORNERS[np.argsort(-_clearance((taken - low) / span))[:2]]
    pairs = [("td", "gradient"), ("transformed", "gradient_from_z")]
    centres = np.array([sum(paths[name][0, gaps.argmax()] for name in pair) / 2 for pair in pairs])
    # Each inset takes the corner on its own side, so that their connecting lines don't cross.
    if np.dot(corners[0] - corners[1], (centres[0] - centres[1]) / span) < 0:
        corners = corners[::-1]
    for pair, centre, (left, bottom) in zip(pairs, centres, corners, strict=True):
        inset = ax.inset_axes((left, bottom, _INSET_SIZE, _INSET_SIZE), xticks=[], yticks=[])
        for name in pair:
            inset.plot(*paths[name][0].T, **_STYLES[name])
        inset.set(xlim=centre[0] + half[0], ylim=centre[1] + half[1])
        ax.indicate_inset_zoom(inset, edgecolor="0.3", linewidth=0.6)
    return ax


def _principal_axes(points: np.ndarray) -> np.ndarray:
    """The first two principal axes of centred points, [m, 2].

    Randomised subspace iteration finds them, since a full SVD takes cubic time.
    """
    basis = np.random.default_rng(0).standard_normal((points.shape[1], 8))
    for _ in range(12):
        basis = np.linalg.qr(points.T @ (points @ basis))[0]
    axes = basis @ np.linalg.svd(points @ basis, full_matrices=False)[2].T
    return np.pad(axes, ((0, 0), (0, 1)))[:, :2]


def _chosen(
    result: Result, problem: int | None, starts: ArrayLike | None, most: int
) -> tuple[Paths, np.ndarray, str]:
    """The paths from the chosen starts, which of those finished, and a note on all the starts."""
    every = ResultArrays(result, problem)
    chosen, note = chosen_starts(every.ok, starts, most)
    names = ["theta"] if has(result, "theta") else [name for name in _STYLES if name != "theta"]
    return {name: every.raw(name)[chosen] for name in names}, every.ok[chosen], note


def _strays(paths: Paths, ok: np.ndarray) -> np.ndarray:
    """The starts that finished, but travelled far further than the rest."""
    spans = [np.ptp(finished_only(path, ok), axis=1).max(axis=-1) for path in paths.values()]
    return marks.strays(np.max(spans, axis=0))


def _draw(ax: Axes, result: Result, paths: Paths, ok: np.ndarray) -> str:
    """Draw the paths and their starts, and return a note on those that leave the axes."""
    stray = _strays(paths, ok)
    for name, path in paths.items():
        keywords, usual = {"label": theta_label(result)} | _STYLES[name], path[ok & ~stray]
        marks.bundle(ax, path[ok, :, 0], path[ok, :, 1], keywords, (usual[..., 0], usual[..., 1]))
    first = paths["theta" if "theta" in paths else "td"][:, 0]
    ax.plot(
        *first[ok].T, "o", color="k", markerfacecolor="w", markersize=4, label=r"start $\theta_0$"
    )
    if "transformed" in paths:
        moved = paths["transformed"][ok, 0]
        ax.plot(*moved.T, "s", color=marks.TRANSFORMED.color, markersize=3, label="start $z_0$")
    if not ok.all():
        ax.plot(*first[~ok].T, "X", color="k", markersize=6, label="start that failed")
    return strays_note(stray)


def _view(ax: Axes) -> tuple[tuple[float, float], tuple[float, float]]:
    """Fix the limits of the axes, so that later drawing doesn't change them, and return them."""
    return ax.set_xlim(ax.get_xlim()), ax.set_ylim(ax.get_ylim())


def _clearance(points: np.ndarray) -> np.ndarray:
    """How far an inset in each corner is from `points`, in fractions of the axes."""
    return np.abs(points[:, None] - (_CORNERS + _INSET_SIZE / 2)).max(axis=-1).min(axis=0)
