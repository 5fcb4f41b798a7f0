"""Maps of the learned values beside the true ones, for an experiment on a grid."""

import functools

from .. import plots
from .construction import setting_of
from .experiment import Experiment, Point, file_name
from .process_construction import built_in
from .results import Results
from .selection import Drawings, agrees

_GRIDS = ("four-rooms", "mountain-car")


def value_drawings(experiment: Experiment, results: Results, at: Point) -> Drawings:
    """The values where each rule ends, and where TD does beside the transformations."""
    if experiment.process.kind not in _GRIDS:
        return
    point, failed, drawn = experiment.point(at), results.failures, set()
    for piece in experiment.pieces():
        stem = f"values-{piece.table}" if piece.section == "rules" else "values"
        if not agrees(piece, point) or piece.name in failed or stem in drawn:
            continue
        one, data = experiment.of(piece), getattr(results, piece.section)
        if one.keep.trajectories and set(one.input_names()) <= set(experiment.inputs or ()):
            data = data.sel({x: y for x, y in (point | piece.labels).items() if x in data.dims})
            if data.ok.any():
                rule, paths = setting_of(one).td, data["theta" if one.rules else "td"]
                ends = paths.values[data.ok.values, int(data.ts.count()) - 1, : rule.value.size]
                grid = built_in(one)
                actions = rule.value.state_count // grid.td.value.state_count
                drawing = functools.partial(plots.values, rule, ends, grid, actions=actions)
                drawn.add(stem)
                yield file_name(stem, piece.point), drawing
