"""The figures of an experiment on a grid environment: the learned values beside the true ones."""

import functools

import gymnasium

from .. import plots
from ..plots.value_maps import grid_of
from ..problems.grid import Grid
from . import schema as s
from .experiment import Experiment, Point, file_name
from .process_construction import built_in
from .results import Results
from .schema.process_tables import FourRooms, MountainCar
from .selection import Drawings, agrees, on_axes, rule_of, unpadded


def may_have_grid(experiment: Experiment) -> bool:
    """Whether the states may form a grid, as far as the tables tell without running any code."""
    known = isinstance(experiment.process, FourRooms | MountainCar | s.Gymnasium)
    return experiment.keep.trajectories and (known or _shape(experiment) is not None)


def value_drawings(experiment: Experiment, results: Results, at: Point) -> Drawings:
    """The last values of each rule, and of the transformations' TD, at one point of the sweep."""
    point, drawn = experiment.point(at), set()
    for piece in experiment.pieces() if may_have_grid(experiment) else ():
        data = getattr(results, piece.section)
        stem = f"values-{piece.table}" if piece.section == "rules" else "values"
        if stem in drawn or not agrees(piece, point) or data is None or "outcome" not in data:
            continue
        one, run = experiment.of(piece), data.sel(on_axes(data, point | piece.labels))
        if run.failure.item() or (grid := _grid(one)) is None:
            continue
        run = unpadded(run)
        actions, rest = divmod(run.sizes["state"], len(grid.cells))
        # Taxi has a map, but its states are not the map's cells.
        if rest or (actions > 1 and not one.has_action_values()) or not (rule := rule_of(one, run)):
            continue
        drawn.add(stem)
        drawing = functools.partial(plots.values, rule, run, grid, actions=actions)
        yield file_name(stem, piece.point), drawing


def _grid(one: Experiment) -> Grid | None:
    if isinstance(table := one.process, FourRooms | MountainCar):
        return grid_of(built_in(one))
    if isinstance(table, s.Gymnasium):
        with gymnasium.make(table.env, **table.arguments()["options"]) as env:
            if hasattr(env.unwrapped, "desc") or len(getattr(env.unwrapped, "shape", ())) == 2:
                return grid_of(env)
    return None if (shape := _shape(one)) is None else grid_of(shape)


def _shape(experiment: Experiment) -> list[int] | None:
    """The rows and columns of features of the kind "grid"."""
    features = getattr(experiment.value, "features", None)
    return features.shape if isinstance(features, s.Grid) and len(features.shape) == 2 else None
