"""The configuration of an experiment: its tables, and the grid of points that it sweeps over."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from . import schema as s
from .schema import Table

# The table that holds each key of a sweep. `seed` is at the top level.
SWEPT_TABLES = {"h": "td", "steps": "td", "trace": "td", "discount": "process", "width": "value"}


def file_name(stem: str, point: Mapping[str, object]) -> str:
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
    def labels(self) -> dict[str, str | float]:
        """Its place on the axes of the results."""
        return {"transform": self.transform, **self.point}


class Input(NamedTuple):
    """A data file or module, as it was when it was read."""

    path: Path
    contents: bytes
    digest: str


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
    _inputs: dict[str, Input] | None = PrivateAttr(None)

    @property
    def home(self) -> Path:
        """The folder in which the experiment's files and modules are looked for."""
        return self._home

    @property
    def inputs(self) -> dict[str, Input] | None:
        """The files that the experiment names, by those names, if they have been read."""
        return self._inputs

    def holding(self, inputs: dict[str, Input]) -> Self:
        """The experiment with these versions of its files, whatever later happens on the disk."""
        copy = self.model_copy()
        copy._inputs = inputs
        return copy

    def axes(self) -> dict[str, list[str] | list[float]]:
        """The first axes of the results, with their labels."""
        return {"transform": list(self.transforms), **self.sweep.arguments()}

    def values_of(self, key: str) -> list[float]:
        """The values that a key such as `discount` takes, whether or not it is swept."""
        own = getattr(getattr(self, SWEPT_TABLES[key]), key, None)
        return getattr(self.sweep, key) or ([] if own is None else [own])

    def calls(self) -> list[s.Call]:
        """The tables that name a function of the user's."""
        features = getattr(self.value, "features", None)
        tables = (self.process, self.value, features, *self.transforms.values())
        return [table for table in tables if isinstance(table, s.Call)]

    def piece_count(self) -> int:
        """How many pieces there are."""
        return math.prod(map(len, self.axes().values()))

    def pieces(self) -> list[Piece]:
        """Every piece, in the order in which they run."""
        axes = self.sweep.arguments()
        points = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
        return [Piece(name, point) for point in points for name in self.transforms]

    def at(self, **point: float) -> Self:
        """The experiment at one point of its sweep. A key left out takes its first value."""
        axes = self.sweep.arguments()
        for key, value in point.items():
            if value not in axes.get(key, ()):
                raise ValueError(f"{key} = {value!r} is not in the experiment's sweep, {axes}.")
        tables: dict[str, Table] = {"sweep": s.Sweep()}
        top_level: dict[str, float] = {}
        for key, values in axes.items():
            value = values[values.index(point[key]) if key in point else 0]
            if name := SWEPT_TABLES.get(key):
                table = tables.get(name) or getattr(self, name)
                tables[name] = table.model_copy(update={key: value})
            else:
                top_level[key] = value
        return self.model_copy(update=tables | top_level)

    @model_validator(mode="before")
    @classmethod
    def _named_transforms(cls, data: object) -> object:
        transforms = data.get("transforms") if isinstance(data, dict) else None
        if isinstance(transforms, dict) and (not transforms or "kind" in transforms):
            raise ValueError("transforms: give each one a named table, as in [transforms.default].")
        return data

    @model_validator(mode="after")
    def _set_home(self, info: ValidationInfo) -> Self:
        self._home = info.context or Path.cwd()
        return self
