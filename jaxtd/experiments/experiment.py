"""The configuration of an experiment: its tables, and the pieces of work that they ask for."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field, PrivateAttr, ValidationError, ValidationInfo, model_validator

from . import schema as s
from .keys import Scalar, Tables, differences, full_key, replaced, value_at
from .schema import Table
from .settings import Section, rules_of, settings_of
from .sweep import with_plain_sweep

Point = dict[str, Scalar]
AXES: dict[Section, str] = {"transforms": "transform", "rules": "rule"}


def file_name(stem: str, point: Mapping[str, object]) -> str:
    """A name such as "default,h=0.1,seed=2"."""
    return ",".join([stem, *(f"{key}={value}" for key, value in point.items())])


class Piece(NamedTuple):
    """The unit of work that is saved: one transformation or rule at one point of the sweep.

    Attributes:
        section, table: where the file describes it, as in `[rules.tdc]`.
        point: the values of those swept keys that it depends on.
    """

    section: Section
    table: str
    point: Point

    @property
    def name(self) -> str:
        """Its name in files and messages."""
        (_, label), *shared = self.labels.items()
        return file_name(str(label), dict(shared))

    @property
    def labels(self) -> Point:
        """Its place on the axes of the results.

        The keys of one rule are part of its label, as in "tdc,ratio=10.0". Axes for them would
        repeat every other rule's results, once for each combination of their values.
        """
        prefix = f"rules.{self.table}."
        own = {key[len(prefix) :]: x for key, x in self.point.items() if key.startswith(prefix)}
        shared = {key: x for key, x in self.point.items() if not key.startswith(prefix)}
        return {AXES[self.section]: file_name(self.table, own), **shared}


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
    times: s.Times | None = None
    transforms: dict[str, s.Transform] = Field(default_factory=dict)
    rules: dict[str, s.Rule] | None = None
    run: s.Run | None = None
    solver: s.Solver = Field(default_factory=s.Solver)
    keep: s.Keep = Field(default_factory=s.Keep)
    sweep: dict[str, list[Scalar]] = Field(default_factory=dict)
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

    def holding(self, inputs: dict[str, Input] | None) -> Self:
        """The experiment with these versions of its files, whatever later happens on the disk."""
        copy = self.model_copy()
        copy._inputs = inputs
        return copy

    def with_tables(self, tables: Tables) -> Self:
        """Another experiment, which looks for its files where this one does."""
        return self.model_validate(tables, context=self.home).holding(self.inputs)

    def tables(self, sweep: bool = True) -> Tables:
        """The experiment as plain dictionaries, with its defaults filled in."""
        return self.model_dump(mode="json", exclude_none=True, exclude=None if sweep else {"sweep"})

    def axes(self, section: Section | None = None) -> dict[str, list[Scalar]]:
        """The first axes of the results, with their labels: all, or those of one section."""
        found: dict[str, list[Scalar]] = {}
        used: set[str] = set()
        for (own, name), keys in self._swept_keys().items():
            if section in (None, own):
                points = self._points([key for key in keys if key.startswith("rules.")])
                labels = (Piece(own, name, point).labels[AXES[own]] for point in points)
                found.setdefault(AXES[own], []).extend(labels)
                used.update(key for key in keys if not key.startswith("rules."))
        return found | {key: values for key, values in self.sweep.items() if key in used}

    def values_of(self, key: str) -> list[Scalar]:
        """The values that a key such as `discount` takes, whether or not it is swept."""
        own = value_at(self.tables(sweep=False), full_key(key))
        return self.sweep.get(key) or ([] if own is None else [own])

    def calls(self) -> list[s.Call]:
        """The tables that name a function of the user's."""
        return list(_calls(self))

    def input_names(self) -> list[str]:
        """The user's functions and data file, as the experiment names them."""
        data = [self.process.path] if isinstance(self.process, s.File) else []
        return [call.function for call in self.calls()] + data

    def piece_count(self) -> int:
        """How many pieces there are."""
        each = self._swept_keys().values()
        return sum(math.prod(len(self.sweep[key]) for key in keys) for keys in each)

    def pieces(self) -> list[Piece]:
        """Every piece, in the order in which they run."""
        each = self._swept_keys().items()
        pieces = [Piece(*table, point) for table, keys in each for point in self._points(keys)]
        order = {key: {x: i for i, x in enumerate(values)} for key, values in self.sweep.items()}

        def place(piece: Piece) -> list[int]:
            return [at[piece.point[key]] if key in piece.point else 0 for key, at in order.items()]

        return sorted(pieces, key=place)

    def pieces_of_first_seed(self) -> list[Piece]:
        """The pieces that differ in more than their random draws."""
        first = self.sweep.get("seed", [None])[0]
        return [piece for piece in self.pieces() if piece.point.get("seed") == first]

    def at(self, **point: Scalar) -> Self:
        """The experiment at one point of its sweep. A key left out takes its first value."""
        return self.with_tables(self._tables_at(self.point(point)))

    def point(self, given: Mapping[str, object]) -> Point:
        """A value for each swept key: the one that is given, or else its first."""
        for key, value in given.items():
            if value not in self.sweep.get(key, ()):
                raise ValueError(
                    f"{key} = {value!r} is not in the experiment's sweep, {self.sweep}."
                )
        return {
            key: next(x for x in values if x == given.get(key, x))
            for key, values in self.sweep.items()
        }

    def settings(self, piece: Piece) -> Tables:
        """The parts of the tables that decide the numbers of `piece`."""
        return settings_of(self._tables_at(piece.point), piece.section, piece.table)

    def of(self, piece: Piece) -> Self:
        """The experiment that has `piece` alone, and nothing that it does not depend on."""
        return self.with_tables(self.settings(piece))

    def rule(self) -> tuple[s.Rule, s.Run]:
        """The rule of an experiment that `of` gave, and how it is run."""
        [rule] = (self.rules or {}).values()
        return rule, rule.run or s.Run()

    def has_action_values(self) -> bool:
        """Whether the one rule or transformation of such an experiment is on action values."""
        control = bool(self.rules) and isinstance(self.rule()[0], s.Control)
        return control or bool(getattr(self.value, "actions", None))

    def swept_settings(self, section: Section, name: str) -> dict[str, list[str]]:
        """The swept keys that one rule or transformation depends on, and the settings they set."""
        tables = self.tables(sweep=False)
        plain = settings_of(tables, section, name)
        marked = {key: replaced(tables, {full_key(key): object()}) for key in self.sweep}
        found = {k: differences(plain, settings_of(x, section, name)) for k, x in marked.items()}
        return {key: settings for key, settings in found.items() if settings}

    def _swept_keys(self) -> dict[tuple[Section, str], list[str]]:
        tables: list[tuple[Section, str]] = [("transforms", name) for name in self.transforms]
        tables.extend(("rules", name) for name in rules_of(self.tables(sweep=False)))
        return {table: list(self.swept_settings(*table)) for table in tables}

    def _points(self, keys: list[str]) -> list[Point]:
        combinations = itertools.product(*(self.sweep[key] for key in keys))
        return [dict(zip(keys, values, strict=True)) for values in combinations]

    def _tables_at(self, point: Point) -> Tables:
        return replaced(self.tables(sweep=False), {full_key(k): x for k, x in point.items()})

    @model_validator(mode="before")
    @classmethod
    def _prepared(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        for section, example in (("transforms", "default"), ("rules", "tdc")):
            if isinstance(value_at(data, f"{section}.kind"), str):
                raise ValueError(
                    f"{section}: give each one a named table, as in [{section}.{example}]."
                )
        return with_plain_sweep(data)

    @model_validator(mode="after")
    def _finish(self, info: ValidationInfo) -> Self:
        self._home = info.context or Path.cwd()
        tables = self.tables(sweep=False) if self.sweep else {}
        for name, values in self.sweep.items():
            values[:] = [self._checked(tables, name, i) for i in range(len(values))]
        return self

    def _checked(self, tables: Tables, name: str, index: int) -> Scalar:
        """A swept value as its own table holds it, where 0 may be 0.0."""
        key = full_key(name)
        section, _, field = key.partition(".")
        own = getattr(self, section, None)
        if name != key and own is not None and field not in type(own).model_fields:
            raise ValueError(f"sweep.{name}: a {own.kind!r} {section} has no {name}.")
        data = replaced(tables, {key: self.sweep[name][index]})
        try:
            return value_at(self.with_tables(data).tables(), key)
        except ValidationError as error:
            message = s.mistakes(error, data).removeprefix(f"{key}: ")
            raise ValueError(f"sweep.{name}[{index}]: {message}") from None


def _calls(node: object) -> Iterator[s.Call]:
    if isinstance(node, s.Call):
        yield node
    if isinstance(node, Table | dict):
        for inner in dict(node).values():
            yield from _calls(inner)
