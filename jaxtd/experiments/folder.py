"""The checkpoint folder of an experiment, under a file lock so that one run at a time writes."""

import errno
import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
import xarray as xr

from ..base.files import replacing
from ..transforms.transform import Transform
from .identity import Identity, Origin, provenance
from .netcdf import read_dataset, write_dataset

_FORMAT = {"format": "jaxtd experiment", "format_version": 1}
_TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.\w+")  # The names that `replacing` writes to.
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)
_NO_TRANSFORM = "none"
_BOOKKEEPING = ("piece", "fingerprint", "origin", "transform_sha256")


class Folder:
    """The files of an experiment under `path`. Nothing here deletes a finished piece."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path} is a file, but the results need a folder.")
        self.path, self.record = path, path / "experiment.json"
        self.results, self.summary = path / "results.nc", path / "summary.csv"
        self.pieces, self.transforms = path / "pieces", path / "transforms"
        self.figures = path / "figures"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder and lock it. Raises if another run holds the lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            yield

    def recorded(self) -> list[Identity]:
        """The experiment last run here, then the earlier ones. Empty if the record is damaged."""
        try:
            record = json.loads(self.record.read_bytes())
            if any(record[key] != value for key, value in _FORMAT.items()):
                return []
            each = [record, *record.get("earlier", ())]
            return [Identity(experiment=x["experiment"], inputs=x["inputs"]) for x in each]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return []

    def begin(self, identity: Identity, earlier: Sequence[Identity]) -> None:
        """Record the experiment that is about to run, and remove what a killed run left behind."""
        others = [each for each in earlier if each != identity]
        if self.recorded() != [identity, *others]:
            record = {**_FORMAT, **identity} | ({"earlier": others} if others else {})
            with replacing(self.record) as path:
                path.write_bytes(json.dumps(record, indent=2).encode())
        for file in _files(self.path, self.pieces, self.transforms, self.figures):
            if _TEMPORARY.fullmatch(file.name):
                file.unlink()

    def contents(self, with_record: bool = False) -> list[Path]:
        """The files that a run could write over."""
        single = [self.results, self.summary] + [self.record] * with_record
        inside = _files(self.pieces, self.transforms, self.figures)
        return [x for x in (*single, *inside) if x.exists() and not _TEMPORARY.fullmatch(x.name)]

    def piece_files(self) -> list[Path]:
        """The files of the finished pieces."""
        files = _files(self.pieces)
        return [x for x in files if x.suffix == ".nc" and not _TEMPORARY.fullmatch(x.name)]

    def load(self, name: str) -> xr.Dataset:
        """The results in a finished piece."""
        if (dataset := readable(self.pieces / f"{name}.nc")) is None:
            raise RuntimeError(f"The piece {name} has gone from {self.path}. Run it again.")
        dataset.attrs = {key: x for key, x in dataset.attrs.items() if key not in _BOOKKEEPING}
        return dataset

    def store(
        self, name: str, origin: Origin, dataset: xr.Dataset, transform: Transform | None
    ) -> None:
        """Save a piece. Its netCDF file comes last, since that marks it as finished."""
        attributes = {"piece": name, "origin": json.dumps(origin._asdict()), **provenance()}
        attributes["transform_sha256"] = _NO_TRANSFORM
        if transform is not None:
            transform.save(self.transform_file(name))
            attributes["transform_sha256"] = _digest(self.transform_file(name))
        write_dataset(self.pieces / f"{name}.nc", dataset.assign_attrs(attributes))

    def transform_file(self, name: str) -> Path:
        """Where the T of a piece is saved."""
        return self.transforms / f"{name}.npz"

    def has_transform(self, name: str, digest: str | None) -> bool:
        """Whether the T of a piece has the SHA-256 that the piece records, if it records one."""
        return digest in (None, _NO_TRANSFORM) or digest == _digest(self.transform_file(name))

    def copy_transform(self, old: str, new: str) -> None:
        """Give the T of a piece, if it has one, the name that the piece has in a grown sweep."""
        source, target = self.transform_file(old), self.transform_file(new)
        if old != new and source.exists() and _digest(source) != _digest(target):
            with replacing(target) as path:
                shutil.copyfile(source, path)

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


def readable(path: Path) -> xr.Dataset | None:
    """The dataset in a file, or None if that is missing or damaged."""
    try:
        return read_dataset(path)
    except (FileNotFoundError, ValueError):
        return None


def _files(*folders: Path) -> list[Path]:
    return sorted(file for folder in folders if folder.exists() for file in folder.iterdir())


def _digest(path: Path) -> str:
    """The SHA-256 of a file, or an empty string if it is missing."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return ""
