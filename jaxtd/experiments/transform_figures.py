"""The figures of an experiment's transformations."""

import functools
from pathlib import Path

import numpy as np
import xarray as xr

from .. import plots
from ..dynamics.regions import Box
from ..rules.td import TD
from ..transforms.transform import load_transform
from .experiment import Experiment, Piece, Point, file_name
from .folder import Folder
from .schema import Learned
from .selection import Drawings, agrees, on_axes, pooled, rule_of, spread, unpadded

_CURVES = 4  # The most values of a swept key that one figure can tell apart.


def transform_drawings(
    experiment: Experiment, data: xr.Dataset, at: Point, folder: Folder | None
) -> Drawings:
    """The figures for the first point that agrees with `at` and has a gain, and for each key.

    Without a `folder`, those that evaluate the problem are left out.
    """
    pieces = [piece for piece in experiment.pieces() if piece.section == "transforms"]
    finished = [
        piece
        for piece in pieces
        if agrees(piece, at) and (data.failure.sel(piece.labels) == "").all()
    ]
    if not finished:
        return
    # At h = 0 or λ = 1 the flows coincide, and there is nothing to see.
    first = next((p for p in finished if data.gain.sel(p.labels).count()), finished[0])
    point = on_axes(data, experiment.point(at | first.point))
    here = [piece for piece in finished if agrees(piece, point)]
    for name, drawing in _at_point(experiment, data.sel(point), here, folder):
        yield file_name(name, point), drawing
    held = {key: value for key, value in point.items() if key != "seed"}
    small = data.drop_dims(["parameter", "state"], errors="ignore")
    for key in held:
        others = {other: value for other, value in held.items() if other != key}
        for name, drawing in _across(small.sel(others), key):
            yield file_name(name, others), drawing


def _at_point(
    experiment: Experiment, data: xr.Dataset, pieces: list[Piece], folder: Folder | None
) -> Drawings:
    each = {piece.table: unpadded(data.sel(transform=piece.table)) for piece in pieces}
    first, settings = each[pieces[0].table], experiment.of(pieces[0])
    yield "distance", functools.partial(plots.distance, each)
    if first.sizes["start"] > 1:
        yield "gains", functools.partial(plots.gains, each)
    for name, one in each.items() if settings.keep.trajectories else ():
        if not one.why_no_remainder.item():
            yield f"remainder-{name}", functools.partial(plots.remainder, one)
        if one.sizes["parameter"] > 2:
            yield f"portrait-{name}", functools.partial(plots.projection, one)
    if folder is None or not isinstance(td := rule_of(settings, first), TD):
        return
    # The chain's currents describe the flow only if neither h nor A was replaced.
    if (
        td.process.experience()
        and (chain := td.process.chain)
        and settings.td.h is None
        and len(chain.closed_classes) == 1
    ):
        yield "currents", functools.partial(plots.currents, chain)
    for piece in pieces:
        name, one = piece.table, each[piece.table]
        if isinstance(table := experiment.of(piece).transforms[name], Learned):
            yield from _of_learning(name, table, td, folder.transform_file(piece.name))
        if settings.keep.trajectories:
            yield f"energy-{name}", functools.partial(plots.energy, one, td)
        if settings.keep.trajectories and td.value.size == 2:
            portrait = plots.figure_1 if one.sizes["start"] == 1 else plots.phase_portrait
            yield f"portrait-{name}", functools.partial(portrait, one, td)


def _of_learning(name: str, table: Learned, td: TD, file: Path) -> Drawings:
    transform = load_transform(file, td)
    if np.isfinite(transform.report.history.step).sum() > 1:
        yield f"training-{name}", functools.partial(plots.training, transform)
    if table.box and td.value.size == 2 and float(td.h) > 0:
        box = Box(table.box.low, table.box.high)
        yield f"residual-{name}", functools.partial(plots.residual, td, transform, box)


def _across(dataset: xr.Dataset, key: str) -> Drawings:
    """The effect of one swept key, with the seeds pooled."""
    each, values = _by_transform(dataset), dataset[key].values
    if key == "h" and (values > 0).sum() > 1:
        yield "distance-against-h", functools.partial(plots.distance_against_h, each)
        yield "gain-against-h", functools.partial(plots.gain_against_h, each)
    elif key != "h" and len(values) > 1:
        for name, one in each.items():
            curves = {f"{key} {x}": pooled(one.sel({key: x})) for x in spread(values, _CURVES)}
            curves = {label: curve for label, curve in curves.items() if curve.sizes["start"]}
            if curves and not (key.startswith("transforms.") and key.split(".")[1] != name):
                yield f"gains-by-{key}-{name}", functools.partial(plots.gains, curves)


def _by_transform(dataset: xr.Dataset) -> dict[str, xr.Dataset]:
    return {str(name): dataset.sel(transform=name) for name in dataset["transform"].values}
