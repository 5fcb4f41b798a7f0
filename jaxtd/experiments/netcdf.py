"""netCDF files of results, and joining the pieces of a sweep into one dataset."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import h5py
import numpy as np
import xarray as xr

from ..base.files import replacing
from ..base.machine import require_memory
from ..solvers.outcome import Outcome
from .experiment import Experiment
from .seals import require_chunks, seal, verify

FORMAT, VERSION = "jaxtd results", 1
_MISSING = {"f": np.nan, "i": -1, "b": False}  # by dtype kind; missing text is empty

Path = str | os.PathLike[str]


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    """Store `dataset` as netCDF-4, marked with the format and its version."""
    marked = dataset.assign_attrs(format=FORMAT, format_version=VERSION, float_type="float64")
    # These checksums serve other programs, which know nothing of the seal.
    summed = [key for key, x in dataset.variables.items() if x.ndim and x.dtype.kind in _MISSING]
    # HDF5 can crash when a write fails, so it writes to memory and Python meets the full disk.
    contents = marked.to_netcdf(
        engine="h5netcdf", encoding={key: {"fletcher32": True} for key in summed}
    )
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines([contents, seal(contents)])


def read_dataset(path: Path) -> xr.Dataset:
    """The dataset that `write_dataset` stored, in memory."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no file {path}.")
    # One handle, so that the bytes that are checked are the bytes that are read.
    with open(path, "rb") as handle:
        return _read(path, handle)


def _read(path: Path, handle: BinaryIO) -> xr.Dataset:
    with _damage_named(path):
        sealed = verify(handle)
    # xarray loads text and coordinates as it opens a file, whatever size is declared for them.
    with _damage_named(path), h5py.File(handle) as file:
        kind = str(np.asarray(file.attrs.get("format", ""), str))  # Other writers store bytes.
        version = np.asarray(file.attrs.get("format_version")).item()
        size = sum(getattr(variable, "nbytes", 0) for variable in file.values())
    if kind != FORMAT:
        raise ValueError(f"{path} does not hold jaxtd's results. Open it with xarray.")
    if version != VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jaxtd reads {VERSION}. Upgrade jaxtd, "
            "or open it with xarray."
        )
    require_memory(str(path), size, "Read it in parts with xarray.open_dataset.")
    with _damage_named(path):
        if not sealed:
            require_chunks(handle)
        handle.seek(0)
        return xr.load_dataset(handle, engine="h5netcdf")


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is not a netCDF-4 file, or is damaged: {error}") from error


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
