"""netCDF files of results, and joining the pieces of a sweep into one dataset."""

import io
import os
from typing import Any

import numpy as np
import xarray as xr

from ..base.files import replacing
from ..solvers.outcome import Outcome
from .experiment import Experiment

FORMAT, VERSION = "jaxtd results", 1
_MISSING = {"f": np.nan, "i": -1, "b": False}  # by dtype kind; missing text is empty

Path = str | os.PathLike[str]


def write_bytes(path: Path, contents: Any) -> None:
    """Put `contents` on the disk at `path`, whole or not at all."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    """Store `dataset` as netCDF-4, marked with the format and its version."""
    marked = dataset.assign_attrs(format=FORMAT, format_version=VERSION, float_type="float64")
    # HDF5 can crash when a write fails, so it writes to memory and Python meets the full disk.
    buffer = io.BytesIO()
    marked.to_netcdf(buffer, engine="h5netcdf")  # pyright: ignore[reportCallIssue, reportArgumentType]
    write_bytes(path, buffer.getbuffer())


def open_dataset(path: Path) -> xr.Dataset:
    """The dataset that `write_dataset` stored, not yet read into memory."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        dataset = xr.open_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"{path} is not a netCDF-4 file, or is damaged: {error}") from error
    kind, version = dataset.attrs.get("format"), dataset.attrs.get("format_version")
    if (kind, version) == (FORMAT, VERSION):
        return dataset
    dataset.close()
    if kind != FORMAT:
        raise ValueError(f"{path} does not hold jaxtd's results. Open it with xarray.")
    raise ValueError(
        f"{path} has format version {version}, and this jaxtd reads {VERSION}. Upgrade jaxtd, or "
        "open it with xarray."
    )


def join(
    experiment: Experiment, stored: dict[str, xr.Dataset], failures: dict[str, str]
) -> xr.Dataset:
    """The pieces on the axes of the sweep. Failed pieces and narrower networks leave gaps."""
    axes = experiment.axes()
    places = {
        piece.name: tuple(axes[key].index(x) for key, x in piece.labels.items())
        for piece in experiment.pieces()
    }
    texts = {name: xr.Dataset({"failure": text}) for name, text in failures.items()}
    parts: dict[Any, dict[tuple[int, ...], xr.Variable]] = {"failure": {}}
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


def _stacked(axes: dict[str, list[Any]], parts: dict[tuple[int, ...], xr.Variable]) -> xr.Variable:
    like = next(iter(parts.values()), xr.Variable((), ""))
    inner = map(max, zip(*(part.shape for part in parts.values()), strict=True))
    missing = _MISSING.get(like.dtype.kind, "")
    whole = np.full(
        (*map(len, axes.values()), *inner), missing, like.dtype if missing != "" else object
    )
    for place, part in parts.items():
        whole[(*place, *map(slice, part.shape))] = part.values if part.ndim else part.values.item()
    return xr.Variable((*axes, *like.dims), whole)


def _distinct(stored: dict[str, xr.Dataset], key: Any) -> str:
    """An attribute of the pieces, which differs if a sweep resumed on another machine."""
    return "; ".join(dict.fromkeys(str(dataset.attrs[key]) for dataset in stored.values()))
