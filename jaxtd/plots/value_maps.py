"""Heat maps of a learned value function and of the true one, on a grid environment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, ListedColormap, Normalize
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ..base.checks import count, real_numpy
from ..problems.grid import ENDS, WALL, Coordinate, Grid
from ..problems.problem import Problem
from ..rules.control import Control, QLearning
from ..rules.rule import Rule
from .canvas import colour_bar, side_by_side, small_font
from .result_arrays import Result, ResultArrays, has, starts_note

if TYPE_CHECKING:
    from gymnasium import Env

MAX_CELLS = 4_000_000
_LETTERED = 28  # cells across all the panels, beyond which a letter no longer fits into one


def values(
    rule: Rule | Problem,
    theta: ArrayLike | Result,
    grid: "Problem | Grid | Env | Sequence[str] | ArrayLike | None" = None,
    *,
    difference: bool = False,
    actions: int = 1,
    problem: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The learned values V(θ) on a grid beside the true values V*, on one colour scale.

    Of action values, each state's greatest is drawn. `ax` is split into the panels, and the first
    is returned.

    Args:
        rule: a learning rule, or a built-in problem.
        theta: one θ, several as [start, m], or a run, whose last θ is taken. Of several, each state
            shows the median value over the starts that finished.
        grid: where the states lie, unless `rule` is `four_rooms()` or `mountain_car()`. It is one
            of those problems, a Gymnasium environment such as FrozenLake, a shape (rows, columns)
            that the states fill row by row, each state's (row, column), or a map: a string for each
            row, with `#` for a wall, which is no state, and `G` or `H` where episodes end.
        difference: whether to add a panel of V(θ) − V*.
        actions: their number, for a `TD` on `MDP.pairs`. A rule on an MDP knows its own.
        problem: which one to draw, of a run of a list of rules.
    """
    if isinstance(rule, Problem):
        rule, grid = rule.td, rule if grid is None else grid
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a learning rule or a problem, not {type(rule).__name__}.")
    layout = grid_of(grid)
    actions = rule.actions if isinstance(rule, Control) else count("actions", actions)
    if len(rule.true_values) != len(layout.cells) * actions:
        raise ValueError(
            f"grid has {len(layout.cells):,} states, but the rule has "
            f"{len(rule.true_values) / actions:,g}."
        )
    thetas, ok = _last(rule, theta, problem)
    true = np.asarray(rule.true_values).reshape(-1, actions).max(axis=1)
    each = [np.asarray(rule.value(one)).reshape(-1, actions).max(axis=1) for one in thetas[ok]]
    learned = np.median(each, axis=0) if each else np.full(true.shape, np.nan)

    pictures = [_picture(layout, one) for one in (learned, true, learned - true)]
    titles = [r"learned $V(\theta)$", "true $V^*$", "difference"]
    if actions > 1:
        target = "Q^*" if isinstance(rule, QLearning) else "Q"
        titles[:2] = r"learned $\mathrm{max}_a\, Q$", rf"true $\mathrm{{max}}_a\, {target}$"
    rows, columns = layout.letters.shape
    aspect = 1 if layout.across else rows / columns
    axes = side_by_side(ax, 2 + difference, aspect)
    both = np.ma.concatenate(pictures[:2]).compressed()
    shared = Normalize(both.min(), both.max()) if both.size else Normalize(0, 1)
    scales = [(shared, "viridis"), (shared, "viridis"), (CenteredNorm(), "RdBu_r")]
    images = []
    for panel, picture, title, scale in zip(axes, pictures, titles, scales, strict=False):
        images.append(_heat_map(panel, layout, picture, *scale))
        panel.set_box_aspect(aspect)
        if len(axes) * max(rows, columns) <= _LETTERED:
            _letter_ends(panel, layout)
        panel.set_title(title, fontsize=panel.xaxis.label.get_fontsize())
        if panel is not axes[0]:
            panel.set_ylabel("")
            panel.tick_params(labelleft=False)
    label = "\n".join(["value", starts_note({"": ok}, "median")]).strip()
    colour_bar(images[0], axes[:2], label, location="bottom", aspect=25)
    if difference:
        colour_bar(images[2], axes[2:], "learned − true", location="bottom", aspect=12)
    return axes[0]


def grid_of(given: object) -> Grid:
    """The layout that the argument `grid` of `values` describes."""
    if isinstance(given, Problem):
        given = getattr(given, "grid", None)
    elif (env := getattr(given, "unwrapped", None)) is not None:
        given = getattr(env, "desc", getattr(env, "shape", None))
    if isinstance(given, Grid):
        return given
    if given is None:
        raise ValueError(
            "The places of the states are not known. Give grid= a shape (rows, columns), each "
            "state's (row, column), a map, or a problem or environment that is a grid."
        )
    if isinstance(given, str):
        if len(given.split()) < 2:
            raise ValueError(
                f"grid is {given!r}, but a map in one string needs several lines. For an "
                "environment, pass gymnasium.make(id)."
            )
        given = given.split()
    if (array := np.asarray(given)).dtype.kind in "SU":
        return Grid.from_map(array.astype(str))
    numbers = real_numpy("grid", array)
    if numbers.shape[-1:] != (2,) or numbers.ndim > 2 or (numbers % 1).any() or not numbers.size:
        raise ValueError(
            "grid must hold whole numbers: (rows, columns), or a (row, column) for each state. "
            f"It has shape {numbers.shape} and begins {numbers.ravel()[:4].tolist()}."
        )
    shape = numbers if numbers.ndim == 1 else np.ptp(numbers, axis=0) + 1
    if shape.min() < 1 or shape.prod() > MAX_CELLS:
        raise ValueError(f"grid spans {shape[0]:g} × {shape[1]:g}, not 1 to {MAX_CELLS:,} cells.")
    letters = np.full(shape.astype(int), "." if numbers.ndim == 1 else WALL)
    if numbers.ndim == 1:
        return Grid(np.argwhere(letters != WALL), letters)
    first = numbers.min(axis=0)
    cells = (numbers - first).astype(int)
    letters[tuple(cells.T)] = "."
    if np.sum(letters != WALL) < len(cells):
        raise ValueError("grid gives two states the same (row, column).")
    return Grid(cells, letters, origin=(int(first[0]), int(first[1])))


def _last(
    rule: Rule, theta: ArrayLike | Result, problem: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The last θ of each start, and which starts finished."""
    if has(theta, "ok") and has(theta, "ts"):
        starts = ResultArrays(theta, problem)  # pyright: ignore[reportArgumentType]
        last = starts.raw("td" if has(theta, "td") else "theta")[:, -1]
        return rule.fitting("theta", last), starts.ok
    given = np.atleast_2d(rule.checked("theta", theta))  # pyright: ignore[reportArgumentType]
    if given.ndim > 2:
        raise ValueError(f"theta has shape {given.shape}, but must be [m], [start, m] or a run.")
    return given, np.ones(len(given), bool)


def _picture(grid: Grid, state_values: np.ndarray) -> np.ma.MaskedArray:
    """The values in their cells. No rule learns those of the cells where episodes end."""
    picture = np.full(grid.letters.shape, np.nan)
    picture[tuple(grid.cells.T)] = state_values
    return np.ma.masked_array(picture, ~np.isfinite(picture) | np.isin(grid.letters, ENDS))


def _heat_map(ax: Axes, grid: Grid, picture: np.ndarray, norm: Normalize, cmap: str) -> AxesImage:
    (rows, columns), (top, left) = picture.shape, grid.origin
    across = grid.across or Coordinate("column", left, left + columns - 1)
    down = grid.down or Coordinate("row", top, top + rows - 1)
    extent = (*_edges(across, columns), *_edges(down, rows)[::-1])
    place = {"extent": extent, "origin": "upper", "aspect": "auto", "interpolation": "nearest"}
    image = ax.imshow(picture, cmap, norm, **place)
    if (walls := grid.letters == WALL).any():
        ax.imshow(np.ma.masked_array(walls, ~walls), ListedColormap(["0.6"]), **place)
    ax.set(xlabel=across.name, ylabel=down.name)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(
            MaxNLocator(3, steps=[1, 2, 5, 10], integer=not grid.across, min_n_ticks=1)
        )
    return image


def _letter_ends(ax: Axes, grid: Grid) -> None:
    rows, columns = grid.letters.shape
    for row, column in np.argwhere(np.isin(grid.letters, ENDS)):
        x, y = (column + 0.5) / columns, 1 - (row + 0.55) / rows
        letter, size = str(grid.letters[row, column]), small_font(ax)
        ax.text(x, y, letter, transform=ax.transAxes, ha="center", va="center", fontsize=size)


def _edges(coordinate: Coordinate, cells: int) -> tuple[float, float]:
    """The outer edges of the first and the last cell."""
    half = (coordinate.last - coordinate.first) / (cells - 1) / 2 if cells > 1 else 0.5
    return coordinate.first - half, coordinate.last + half
