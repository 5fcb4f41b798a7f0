"""netCDF-4 files of results, with a SHA-256 checksum of the whole file.

HDF5's own checksums leave out scalars, text and the index of an array's chunks, and damage there
reads as other numbers or as NaN. So the SHA-256 of the file is appended to it as a trailer, past
the end that HDF5 records, where other programs never look. A file that the first release wrote, or
that xarray saved again, has no trailer.
"""

import hashlib
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import h5py
import numpy as np
import xarray as xr

from ..base.files import replacing
from ..base.machine import require_memory

FORMAT, VERSION = "jaxtd results", 1
_MARK = b"jaxtd sha256"
_LENGTH = len(_MARK) + hashlib.sha256().digest_size
_BLOCK = 2**20
_HDF5 = b"\x89HDF\r\n\x1a\n"
_END_AT = {0: 40, 1: 44, 2: 28, 3: 28}  # where each version of HDF5's superblock has the length

Path = str | os.PathLike[str]


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    """Store `dataset` as netCDF-4, marked with the format and its version."""
    marked = dataset.assign_attrs(format=FORMAT, format_version=VERSION, float_type="float64")
    # These checksums serve other programs, which know nothing of the trailer.
    summed = [key for key, x in dataset.variables.items() if x.ndim and x.dtype.kind in "fib"]
    # HDF5 can crash when a write fails, so it writes to memory and Python meets the full disk.
    contents = marked.to_netcdf(
        engine="h5netcdf", encoding={key: {"fletcher32": True} for key in summed}
    )
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines([contents, _trailer(contents)])


def read_dataset(path: Path) -> xr.Dataset:
    """The dataset that `write_dataset` stored, in memory."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no file {path}.")
    # One handle, so that the bytes that are checked are the bytes that are read.
    with open(path, "rb") as handle:
        return _read(path, handle)


def _read(path: Path, handle: BinaryIO) -> xr.Dataset:
    with _reporting_damage(path):
        has_trailer = _verify_trailer(handle)
    # xarray loads text and coordinates as it opens a file, whatever size is declared for them.
    with _reporting_damage(path), h5py.File(handle) as file:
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
    with _reporting_damage(path):
        if not has_trailer:
            _require_chunks(handle)
        handle.seek(0)
        return xr.load_dataset(handle, engine="h5netcdf")


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is not a netCDF-4 file, or is damaged: {error}") from error


def _trailer(contents: bytes | memoryview) -> bytes:
    """The checksum to append to `contents`."""
    return _MARK + hashlib.sha256(contents).digest()


def _verify_trailer(file: BinaryIO) -> bool:
    """Whether `file` has a trailer. Raises `ValueError` if it is wrong or damaged."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _LENGTH, 0))
    tail = file.read()
    file.seek(0)
    if not tail.startswith(_MARK):
        _require_length(file.read(64), size)
        return False
    digest = hashlib.sha256()
    for left in range(size - _LENGTH, 0, -_BLOCK):
        digest.update(file.read(min(left, _BLOCK)))
    if tail != _MARK + digest.digest():
        raise ValueError("it fails its checksum")
    return True


def _require_chunks(file: BinaryIO) -> None:
    """Raise unless every chunk of each array with checksums is found, and will be checked."""
    with h5py.File(file) as contents:
        for name, array in contents.items():
            if isinstance(array, h5py.Dataset) and array.fletcher32:
                sides = map(range, itertools.repeat(0), array.shape, array.chunks or ())
                for corner in itertools.product(*sides):
                    skipped_filters, _ = array.id.read_direct_chunk(corner)
                    if skipped_filters:
                        raise ValueError(f"a part of {name} has lost its checksum")


def _require_length(head: bytes, size: int) -> None:
    if not head.startswith(_HDF5) or (at := _END_AT.get(head[len(_HDF5)])) is None:
        raise ValueError("it does not begin as one")
    if (recorded := int.from_bytes(head[at : at + 8], "little")) != size:
        raise ValueError(f"it has {size:,} bytes, and should have {recorded:,} before its checksum")
