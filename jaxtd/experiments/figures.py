"""The standard figures of an experiment."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from .. import plots
from ..dynamics.regions import Box
from ..rules.td import TD
from ..transforms.transform import load_transform
from .construction import setting_of
from .experiment import Experiment, Piece, file_name
from .folder import Folder
from .schema import Learned

_CURVES = 4  # The most values of a swept key that one figure can tell apart.

Drawings = Iterator[tuple[str, Callable[[], Axes]]]


def draw(experiment: Experiment, dataset: xr.Dataset, folder: Folder) -> None:
    """Save the figures for the first point of the sweep that has a gain, and for each swept key.

    A file's name ends with the keys that are held fixed in it.
    """
    finished = [p for p in experiment.pieces() if not dataset.failure.sel(p.labels).item()]
    # At h = 0 or λ = 1 the flows coincide, and there is nothing to see.
    first = next((p for p in finished if dataset.gain.sel(p.labels).count()), finished[0])
    for name, drawing in _at_point(experiment, dataset, folder, first.point):
        plots.save(drawing(), folder.figures / file_name(name, first.point))
    held = {key: value for key, value in first.point.items() if key != "seed"}
    small = dataset.drop_dims("parameter", errors="ignore")
    for key in held:
        others = {other: value for other, value in held.items() if other != key}
        for name, drawing in _across(small.sel(others), key):
            plots.save(drawing(), folder.figures / file_name(name, others))


def _at_point(
    experiment: Experiment, dataset: xr.Dataset, folder: Folder, point: dict[str, float]
) -> Drawings:
    td = setting_of(experiment.at(**point)).td
    here = dataset.sel(point).isel(parameter=slice(td.value.size), missing_dims="ignore")
    each = {name: one for name, one in _by_transform(here).items() if not one.failure.item()}
    yield "distance", functools.partial(plots.distance, each)
    if here.sizes["start"] > 1:
        yield "gains", functools.partial(plots.gains, each)
    # The chain's currents describe the flow only if neither h nor A was replaced.
    if (
        td.process.experience()
        and (chain := td.process.chain)
        and experiment.at(**point).td.h is None
        and len(chain.closed_classes) == 1
    ):
        yield "currents", functools.partial(plots.currents, chain)
    for name in each:
        if isinstance(table := experiment.transforms[name], Learned):
            yield from _of_learning(name, table, td, folder.transform_file(Piece(name, point)))
    for name, one in each.items() if experiment.keep.trajectories else ():
        yield f"energy-{name}", functools.partial(plots.energy, one, td)
        if not one.why_no_remainder.item():
            yield f"remainder-{name}", functools.partial(plots.remainder, one)
        if td.value.size == 2:
            portrait = plots.figure_1 if here.sizes["start"] == 1 else plots.phase_portrait
            yield f"portrait-{name}", functools.partial(portrait, one, td)
        elif td.value.size > 2:
            yield f"portrait-{name}", functools.partial(plots.projection, one)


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
        shown = values[[i * (len(values) - 1) // (_CURVES - 1) for i in range(_CURVES)]]
        for name, one in each.items():
            curves = {f"{key} {x}": _pooled(one.sel({key: x})) for x in shown}
            yield f"gains-by-{key}-{name}", functools.partial(plots.gains, curves)


def _by_transform(dataset: xr.Dataset) -> dict[str, xr.Dataset]:
    return {str(name): dataset.sel(transform=name) for name in dataset["transform"].values}


def _pooled(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.stack(every=[axis for axis in ("seed", "start") if axis in dataset.dims])
