"""Taking single pieces, and pooled seeds, back out of the joined results."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..rules.rule import Rule
from .construction import setting_of
from .experiment import Experiment, Piece, Point
from .resuming import OtherProblem, compare_arrays

_log = logging.getLogger(__name__)

Drawings = Iterator[tuple[str, Callable[[], Axes]]]  # each with the name of its file


def pooled(data: xr.Dataset) -> xr.Dataset:
    """One place of the results, without its padding, and with any seeds as further starts."""
    if "seed" in data.dims:
        data = data.stack(every=["seed", "start"], create_index=False).rename_dims(every="start")
    data = data.isel(start=(data.outcome >= 0).values).transpose("start", ...)
    others = [axis for axis in data.ts.dims if axis != "time"]
    return data.isel(time=data.ts.notnull().any(others).values)


def agrees(piece: Piece, point: Point) -> bool:
    """Whether `piece` lies at `point`, in the keys that both have."""
    return all(point.get(key, value) == value for key, value in piece.point.items())


def unpadded(piece: xr.Dataset) -> xr.Dataset:
    """One piece at its own numbers of parameters and states."""
    sizes = {"parameter": int(piece.parameter_count), "state": int(piece.true_values.count())}
    return pooled(piece).isel({k: slice(x) for k, x in sizes.items()}, missing_dims="ignore")


def rule_of(settings: Experiment, piece: xr.Dataset) -> Rule | None:
    """The rule of a piece, unless its files are now read as another problem."""
    setting = setting_of(settings)
    try:
        compare_arrays(piece, setting)
    except OtherProblem as difference:
        _log.warning("The figures that evaluate the problem are left out, since %s", difference)
        return None
    return setting.td


def on_axes(data: xr.Dataset, point: Point) -> Point:
    """The keys of `point` that are axes of `data`."""
    return {key: value for key, value in point.items() if key in data.dims}


def spread(values: np.ndarray, most: int) -> np.ndarray:
    """At most that many of `values`, evenly spread, with the first and the last."""
    return values[np.unique(np.arange(most) * (len(values) - 1) // (most - 1))]
