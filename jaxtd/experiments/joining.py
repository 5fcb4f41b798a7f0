"""Concatenation of the pieces of a sweep into one dataset, with an axis for each swept key."""

from collections.abc import Hashable, Mapping, Sized

import numpy as np
import xarray as xr

from ..solvers.outcome import Outcome
from .experiment import Experiment

_MISSING = {"f": np.nan, "i": -1, "b": False}  # by dtype kind; missing text is empty


def join(
    experiment: Experiment, stored: dict[str, xr.Dataset], failures: dict[str, str]
) -> xr.Dataset:
    """The pieces on the axes of the sweep. Failed pieces and narrower networks leave gaps."""
    axes = experiment.axes()
    index = {key: {x: i for i, x in enumerate(labels)} for key, labels in axes.items()}
    places = {
        piece.name: tuple(index[key][x] for key, x in piece.labels.items())
        for piece in experiment.pieces()
    }
    texts = {name: xr.Dataset({"failure": text}) for name, text in failures.items()}
    parts: dict[Hashable, dict[tuple[int, ...], xr.Variable]] = {"failure": {}}
    for name, dataset in (stored | texts).items():
        for key in dataset.data_vars:
            parts.setdefault(key, {})[places[name]] = dataset.variables[key]
    first = next(iter(stored.values()))
    joined = xr.Dataset(
        {key: _stacked(axes, each) for key, each in parts.items() if key not in axes},
        {**axes, **first.coords},
        {key: _distinct(stored, key) for key in first.attrs},
    )
    names = [outcome.name.lower() for outcome in Outcome]
    joined["outcome"].attrs = {
        "flag_values": np.array([-1, *Outcome], np.int32),
        "flag_meanings": " ".join(["piece_failed", *names]),
    }
    return joined


def _stacked(axes: Mapping[str, Sized], parts: dict[tuple[int, ...], xr.Variable]) -> xr.Variable:
    like = next(iter(parts.values()), xr.Variable((), ""))
    inner = map(max, zip(*(part.shape for part in parts.values()), strict=True))
    missing = _MISSING.get(like.dtype.kind, "")
    whole = np.full(
        (*map(len, axes.values()), *inner), missing, like.dtype if missing != "" else object
    )
    for place, part in parts.items():
        whole[(*place, *map(slice, part.shape))] = part.values if part.ndim else part.values.item()
    return xr.Variable((*axes, *like.dims), whole)


def _distinct(stored: dict[str, xr.Dataset], key: Hashable) -> str:
    """An attribute of the pieces, which differs if a sweep resumed on another machine."""
    return "; ".join(dict.fromkeys(str(dataset.attrs[key]) for dataset in stored.values()))
