"""The checkpoint folder of an experiment, under a file lock so that one run at a time writes."""

import errno
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import xarray as xr
from pydantic import JsonValue

from ..base.files import replacing
from ..transforms.transform import Transform
from .experiment import Experiment, Piece
from .identity import (
    Identity,
    as_recorded,
    changed_inputs,
    differences,
    fingerprint,
    identity,
    only_restores,
    provenance,
)
from .netcdf import read_dataset, write_dataset

_FORMAT = {"format": "jaxtd experiment", "format_version": 1}
_TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.\w+")  # The names that `replacing` writes to.
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)
_NO_TRANSFORM = "none"


class Saved(NamedTuple):
    """A finished piece. It is `checked` if checksums cover all of it and its T."""

    dataset: xr.Dataset
    checked: bool


class Folder:
    """The files of `experiment` under `path`."""

    def __init__(self, path: Path, experiment: Experiment) -> None:
        self.path, self._experiment, self.identity = path, experiment, identity(experiment)
        self.fingerprint = fingerprint(self.identity)
        self.results, self.summary = path / "results.nc", path / "summary.csv"
        self.pieces, self.transforms = path / "pieces", path / "transforms"
        self.figures = path / "figures"

    @contextmanager
    def claimed(self) -> Iterator[dict[str, JsonValue]]:
        """Lock the folder, and yield the experiment's tables with the defaults it was begun with.

        Raises if another run holds the lock, or if the folder has another experiment's results.
        """
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, but the results need a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            self._record()
            for file in self._files(self.path, self.pieces, self.transforms, self.figures):
                if _TEMPORARY.fullmatch(file.name):
                    file.unlink()
            yield self.identity["experiment"]

    def load(self, piece: Piece) -> Saved | None:
        """A finished piece, or None if it is missing or damaged and so must be computed."""
        path = self.pieces / f"{piece.name}.nc"
        if (dataset := _readable(path)) is None:
            return None
        if (dataset.attrs.get("fingerprint"), dataset.attrs.pop("piece", None)) != (
            self.fingerprint,
            piece.name,
        ):
            raise FileExistsError(f"{path} belongs to another experiment or piece. Move it away.")
        digest = dataset.attrs.pop("transform_sha256", None)
        if digest not in (None, _NO_TRANSFORM) and digest != _digest(self.transform_file(piece)):
            return None
        return Saved(dataset, checked=digest is not None)

    def store(self, piece: Piece, dataset: xr.Dataset, transform: Transform | None) -> None:
        """Save a piece. Its netCDF file comes last, since that marks it as finished."""
        attributes = {"piece": piece.name, "fingerprint": self.fingerprint, **provenance()}
        attributes["transform_sha256"] = _NO_TRANSFORM
        if transform is not None:
            transform.save(self.transform_file(piece))
            attributes["transform_sha256"] = _digest(self.transform_file(piece))
        write_dataset(self.pieces / f"{piece.name}.nc", dataset.assign_attrs(attributes))

    def transform_file(self, piece: Piece) -> Path:
        """Where the T of `piece` is saved."""
        return self.transforms / f"{piece.name}.npz"

    def _lock(self) -> filelock.AcquireReturnProxy:
        """The system frees this lock when its process dies, so none is ever stale."""
        try:
            return filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise RuntimeError(
                f"Another run is writing to {self.path}. Wait for it, or choose another folder."
            ) from None
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            raise OSError(
                f"The file system of {self.path} has no file locks, which keep two runs from "
                f"mixing their results ({error}). Choose a folder on another file system, or "
                "mount this one with locks, as Lustre's option flock does."
            ) from error

    def _record(self) -> None:
        """Write experiment.json. Another experiment's is replaced only if it has no results."""
        record = self.path / "experiment.json"
        old = _recorded(record)
        if old is not None and fingerprint(old) == self.fingerprint:
            return
        taken = [file for file in (self.results, self.summary) if file.exists()]
        inside = self._files(self.pieces, self.transforms, self.figures)
        taken += [file for file in inside if not _TEMPORARY.fullmatch(file.name)]
        if old is None and (taken or record.exists()) and not self._has_own_pieces():
            raise FileExistsError(
                f"{[*taken, record][0]} is not known to belong to this experiment, since {record} "
                "is missing, damaged or not jaxtd's, so nothing was written. Choose another "
                "folder, or move that away."
            )
        if old is not None and taken:
            tables = as_recorded(self._experiment, old["experiment"])
            keys = differences(old["experiment"], tables)
            if keys and self._has_unchecked_pieces():
                keys = [key for key in keys if not only_restores(key, old["experiment"])]
            changed = keys or [
                f"the contents of {name}" for name in changed_inputs(old, self.identity)
            ]
            if not changed:
                self.identity = Identity(experiment=tables, inputs=old["inputs"])
                self.fingerprint = fingerprint(old)
                return
            if not self._has_own_pieces():
                raise FileExistsError(
                    f"{self.path} holds the results of another experiment, which differs in "
                    f"{', '.join(changed[:8])}. Choose another folder, or delete this one."
                )
        with replacing(record) as path:
            path.write_bytes(json.dumps({**_FORMAT, **self.identity}, indent=2).encode())

    def _has_own_pieces(self) -> bool:
        """Whether there are pieces and all have this fingerprint, so the record is damaged."""
        own = (each.get("fingerprint") == self.fingerprint for each in self._attributes())
        return next(own, False) and all(own)

    def _has_unchecked_pieces(self) -> bool:
        return any("transform_sha256" not in each for each in self._attributes())

    def _attributes(self) -> Iterator[Mapping[str, object]]:
        """The netCDF attributes of each piece that can be read."""
        return (x.attrs for x in map(_readable, self._files(self.pieces)) if x is not None)

    @staticmethod
    def _files(*folders: Path) -> list[Path]:
        return [file for folder in folders if folder.exists() for file in folder.iterdir()]


def _readable(path: Path) -> xr.Dataset | None:
    try:
        return read_dataset(path)
    except (OSError, ValueError):
        return None


def _digest(path: Path) -> str:
    """The SHA-256 of a file, or an empty string if it is missing."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return ""


def _recorded(path: Path) -> Identity | None:
    """The identity in a record, or None if there is none that this release wrote."""
    try:
        record = json.loads(path.read_bytes())
        known = all(record[key] == value for key, value in _FORMAT.items())
        return Identity(experiment=record["experiment"], inputs=record["inputs"]) if known else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
