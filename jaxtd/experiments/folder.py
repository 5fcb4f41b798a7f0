"""The folder of one experiment's results, which one run at a time may write to."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import xarray as xr

from ..base.files import replacing
from ..transforms.transform import Transform
from .experiment import Piece
from .identity import differences, fingerprint, provenance
from .storage import read_dataset, write_dataset

_FORMAT = {"format": "jaxtd experiment", "format_version": 1}
_TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.\w+")  # The names that `replacing` writes to.


class Folder:
    """The files under `path` of the experiment with this `identity`."""

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path, self.identity, self.fingerprint = path, identity, fingerprint(identity)
        self.results, self.summary = path / "results.nc", path / "summary.csv"
        self.pieces, self.transforms = path / "pieces", path / "transforms"
        self.figures = path / "figures"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder, unless another run does or it has anything else's results."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, but the results need a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        # The system frees this lock when its process dies, so none is ever stale.
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise RuntimeError(
                f"Another run is writing to {self.path}. Wait for it, or choose another folder."
            ) from None
        with lock:
            self._record()
            for file in self._files(self.path, self.pieces, self.transforms, self.figures):
                if _TEMPORARY.fullmatch(file.name):
                    file.unlink()
            yield

    def load(self, piece: Piece) -> xr.Dataset | None:
        """A finished piece, or None if it is missing or damaged and so must be computed."""
        path = self.pieces / f"{piece.name}.nc"
        try:
            dataset = read_dataset(path)
        except (OSError, ValueError):
            return None
        if (dataset.attrs.get("fingerprint"), dataset.attrs.pop("piece", None)) != (
            self.fingerprint,
            piece.name,
        ):
            raise FileExistsError(f"{path} belongs to another experiment or piece. Move it away.")
        lost_transform = dataset["report"].item() and not self.transform_file(piece).is_file()
        return None if lost_transform else dataset

    def store(self, piece: Piece, dataset: xr.Dataset, transform: Transform | None) -> None:
        """Save a piece. Its netCDF file comes last, since that marks it as finished."""
        if transform is not None:
            transform.save(self.transform_file(piece))
        attributes = {"piece": piece.name, "fingerprint": self.fingerprint, **provenance()}
        write_dataset(self.pieces / f"{piece.name}.nc", dataset.assign_attrs(attributes))

    def transform_file(self, piece: Piece) -> Path:
        """Where the T of `piece` is saved."""
        return self.transforms / f"{piece.name}.npz"

    def _record(self) -> None:
        """Write which experiment this is. One that left no result gives way to the next."""
        record = self.path / "experiment.json"
        old = _recorded(record)
        if old is not None and fingerprint(old) == self.fingerprint:
            return
        taken = [file for file in (self.results, self.summary) if file.exists()]
        inside = self._files(self.pieces, self.transforms, self.figures)
        taken += [file for file in inside if not _TEMPORARY.fullmatch(file.name)]
        if old is None and (taken or record.exists()):
            raise FileExistsError(
                f"{[*taken, record][0]} is not known to belong to this experiment, so nothing was "
                "written. Choose another folder, or move that away."
            )
        if old is not None and taken:
            changed = differences(old["experiment"], self.identity["experiment"]) or [
                f"the contents of {name}"
                for name in differences(old["inputs"], self.identity["inputs"])
            ]
            raise FileExistsError(
                f"{self.path} holds the results of another experiment, which differs in "
                f"{', '.join(changed[:8])}. Choose another folder, or delete this one."
            )
        with replacing(record) as path:
            path.write_bytes(json.dumps(_FORMAT | self.identity, indent=2).encode())

    @staticmethod
    def _files(*folders: Path) -> list[Path]:
        return [file for folder in folders if folder.exists() for file in folder.iterdir()]


def _recorded(path: Path) -> dict[str, Any] | None:
    """The identity in a record, or None if there is none that this release wrote."""
    try:
        record = json.loads(path.read_bytes())
        known = all(record[key] == value for key, value in _FORMAT.items())
        return {key: record[key] for key in ("experiment", "inputs")} if known else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
