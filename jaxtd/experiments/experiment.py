"""A whole experiment: its tables, the rules between them, and the points of its sweep."""

import itertools
import math
import re
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from . import schema as s
from .schema import Table, suggestion

MAX_PIECES = 10_000
# The table that holds each key of a sweep. `seed` is at the top level.
_HOMES = {"h": "td", "steps": "td", "trace": "td", "discount": "process", "width": "value"}


def file_name(stem: str, point: dict[str, Any]) -> str:
    """A name such as "default,h=0.1,seed=2"."""
    return ",".join([stem, *(f"{key}={value}" for key, value in point.items())])


class Piece(NamedTuple):
    """The unit of work that is saved: one transformation at one point of the sweep."""

    transform: str
    point: dict[str, float]

    @property
    def name(self) -> str:
        """Its name in files and messages."""
        return file_name(self.transform, self.point)

    @property
    def labels(self) -> dict[str, Any]:
        """Its place on the axes of the results."""
        return {"transform": self.transform, **self.point}


class Experiment(Table):
    """The checked contents of an experiment file, as `read_experiment` gives them."""

    seed: s.Seed = 0
    process: s.Process
    value: s.Value
    td: s.Algorithm = Field(default_factory=s.Algorithm)
    starts: s.Starts
    times: s.Times
    transforms: dict[str, s.Transform]
    solver: s.Solver = Field(default_factory=s.Solver)
    keep: s.Keep = Field(default_factory=s.Keep)
    sweep: s.Sweep = Field(default_factory=s.Sweep)
    _home: Path = PrivateAttr()

    @property
    def home(self) -> Path:
        """The folder in which the experiment's files and modules are looked for."""
        return self._home

    def axes(self) -> dict[str, list[Any]]:
        """The first axes of the results, with their labels."""
        return {"transform": list(self.transforms), **self.sweep.arguments()}

    def piece_count(self) -> int:
        """How many pieces there are."""
        return math.prod(map(len, self.axes().values()))

    def pieces(self) -> list[Piece]:
        """Every piece, in the order in which they run."""
        axes = self.sweep.arguments()
        points = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
        return [Piece(name, point) for point in points for name in self.transforms]

    def at(self, **point: Any) -> Self:
        """The experiment at one point of its sweep. A key left out takes its first value."""
        axes = self.sweep.arguments()
        for key, value in point.items():
            if value not in axes.get(key, ()):
                raise ValueError(f"{key} = {value!r} is not in the experiment's sweep, {axes}.")
        changes: dict[str, Any] = {"sweep": s.Sweep()}
        for key, values in axes.items():
            value = values[values.index(point[key]) if key in point else 0]
            if home := _HOMES.get(key):
                table = changes.get(home, getattr(self, home))
                changes[home] = table.model_copy(update={key: value})
            else:
                changes[key] = value
        return self.model_copy(update=changes)

    @model_validator(mode="before")
    @classmethod
    def _named_transforms(cls, data: Any) -> Any:
        transforms = data.get("transforms") if isinstance(data, dict) else None
        if isinstance(transforms, dict) and (not transforms or "kind" in transforms):
            raise ValueError("transforms: give each one a named table, as in [transforms.default].")
        return data

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        self._home = info.context or Path.cwd()
        self._check_sweep()
        self._check_algorithm()
        self._check_starts()
        for name in self.transforms:
            self._check_transform(name)
        if (path := getattr(self.process, "path", None)) and not (self.home / path).is_file():
            beside = [file.name for file in self.home.glob(f"*{Path(path).suffix}")][:20]
            hint = f" {suggestion(path, sorted(beside))}" if beside else ""
            raise ValueError(f"process.path: there is no file {self.home / path}.{hint}")
        return self

    def _check_sweep(self) -> None:
        axes = self.sweep.arguments()
        for key in axes.keys() & _HOMES.keys():
            table = getattr(self, _HOMES[key])
            if key not in type(table).model_fields:
                raise ValueError(f"sweep.{key}: a {table.kind!r} {_HOMES[key]} has no {key}.")
        if (count := self.piece_count()) > MAX_PIECES:
            raise ValueError(
                f"sweep: it has {count:,} pieces, and the limit is {MAX_PIECES:,}. Split it into "
                "several experiments."
            )

    def _check_algorithm(self) -> None:
        steps = max(self.sweep.steps or [self.td.steps or 1])
        trace = max(self.sweep.trace or [self.td.trace or 0])
        if steps > 1 and trace:
            raise ValueError(
                f"steps = {steps} asks for n-step TD and trace = {trace:g} for TD(λ), and they "
                "would meet in one piece. Give each its own experiment."
            )
        if self.process.kind == "raw" and (steps > 1 or trace or self.td.weights):
            raise ValueError("steps, trace and weights need a Markov chain, not a 'raw' process.")

    def _check_starts(self) -> None:
        if isinstance(self.value, s.Mlp | s.Network):
            return
        if isinstance(self.starts, s.Fresh | s.Nearby) and not getattr(self.starts, "centre", None):
            raise ValueError(
                f"starts: a {self.value.kind!r} value has no initialisation to draw from. Use "
                'kind = "uniform", or kind = "nearby" with a centre.'
            )

    def _check_transform(self, name: str) -> None:
        transform = self.transforms[name]
        if not re.fullmatch("[a-z][a-z0-9_-]{0,39}", name):
            raise ValueError(
                f"transforms: {name!r} names files, so it must start with a letter and hold at "
                "most 40 lower-case letters, digits, - and _."
            )
        if isinstance(transform, s.Affine) and not isinstance(self.value, s.Tabular | s.Linear):
            raise ValueError(
                f"transforms.{name}: an affine T needs a tabular or linear value. For "
                f'{self.value.kind!r}, use kind = "learned".'
            )
        needs_starts = isinstance(transform, s.Learned) and transform.box is None
        if needs_starts and isinstance(self.starts, s.Given):
            raise ValueError(
                f"transforms.{name}: given starts are kept to judge T, so none are left to learn "
                "from. Add box = { low = ..., high = ... }, or use another kind of starts."
            )
