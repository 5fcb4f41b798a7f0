"""Snapshots of the data files and modules that an experiment names, so that each is read once."""

import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.files import temporary_file
from .experiment import Experiment, Input
from .schema import Call, File
from .user_code import UserFunction, bound, source_file


def read_inputs(experiment: Experiment) -> dict[str, Input]:
    """The files that `experiment` holds already, or else those on the disk now."""
    if experiment.inputs is not None:
        return experiment.inputs
    paths = {c.function: source_file(c.function, experiment.home) for c in experiment.calls()}
    if isinstance(experiment.process, File):
        paths[experiment.process.path] = experiment.home / experiment.process.path
    files = {path: _read(path) for path in set(paths.values())}
    return {name: files[path] for name, path in paths.items()}


def function_of(experiment: Experiment, call: Call) -> UserFunction:
    """The user's function that one of the experiment's tables names."""
    return bound(call, read_inputs(experiment)[call.function], experiment.home)


@contextmanager
def copied(file: Input) -> Iterator[os.PathLike[str]]:
    """A path to a temporary copy of `file`, which prints as the original's path in messages."""
    with temporary_file(Path(tempfile.gettempdir()), file.path.suffix) as copy:
        copy.touch(0o600, exist_ok=False)
        copy.write_bytes(file.contents)
        yield _Copy(copy, file.path)


@dataclasses.dataclass(frozen=True)
class _Copy:
    copy: Path
    original: Path

    def __fspath__(self) -> str:
        return str(self.copy)

    def __str__(self) -> str:
        return str(self.original)


def _read(path: Path) -> Input:
    contents = path.read_bytes()
    return Input(path, contents, hashlib.sha256(contents).hexdigest())
