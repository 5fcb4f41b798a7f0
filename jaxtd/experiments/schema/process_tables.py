"""The schema of `[process]`, with one table for each kind."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from .common import Count, Fraction, Function, Labels, Matrix, Seed, Square, Vector, Weights
from .strict_table import Table

MAX_TRANSITIONS = 20_000_000


class Gymnasium(Table):
    kind: Literal["gymnasium"]
    env: str
    options: dict[str, JsonValue] = Field(default_factory=dict)
    policy: Vector | Matrix | None = None
    discount: Fraction = 0.99


class Environment(Table):
    """A built-in problem that comes with features."""


class FourRooms(Environment):
    kind: Literal["four-rooms"]
    discount: Fraction = 0.95
    epsilon: Fraction = 0.3


class Taxi(Environment):
    kind: Literal["taxi"]
    discount: Fraction = 0.9
    epsilon: Fraction = 0.3


class MountainCar(Environment):
    kind: Literal["mountain-car"]
    discount: Fraction = 0.99
    epsilon: Fraction = 0.1
    bins: Annotated[int, Field(ge=2, le=400)] = 40


class Garnet(Table):
    kind: Literal["garnet"]
    n: Count
    branching: Count = 3
    discount: Fraction = 0.9
    seed: Seed | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.branching > self.n:
            raise ValueError(f"branching must be at most n = {self.n}, not {self.branching}.")
        if (count := self.n * self.branching) > MAX_TRANSITIONS:
            raise ValueError(f"n × branching is {count:,}, and the limit is {MAX_TRANSITIONS:,}.")
        return self


class Ring(Table):
    kind: Literal["ring"]
    n: Count
    forward: Fraction = 0.5
    backward: Fraction = 0.0
    rewards: Vector | None = None
    discount: Fraction = 0.9

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (moving := self.forward + self.backward) > 1:
            raise ValueError(f"forward + backward must be at most 1, not {moving}.")
        return self


class RandomWalk(Table):
    kind: Literal["random-walk"]
    n: Count
    right: Fraction = 0.5
    payoffs: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    discount: Fraction = 1.0


class Chain(Table):
    kind: Literal["chain"]
    transitions: Square
    rewards: Vector | Square
    discount: Fraction
    terminal: Labels | None = None
    start: Weights | None = None
    states: Labels | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        index = {label: i for i, label in enumerate(self.states or ())}
        if len(index) < len(self.states or ()):
            raise ValueError("states must give each state its own label.")
        if not any(isinstance(label, int) for label in index):
            index |= {i: i for i in range(len(self.transitions))}
        if unknown := [label for label in self.terminal or () if label not in index]:
            raise ValueError(f"terminal names {unknown[0]!r}, which is not one of the states.")
        ends = {index[label] for label in self.terminal or ()}
        for i, row in enumerate(self.transitions):
            # A terminal state's row may have any sum. `MRP` checks errors as small as rounding.
            if min(row) < 0 or (abs(sum(row) - 1) > 1e-9 and i not in ends):
                raise ValueError(
                    f"transitions[{i}] must hold probabilities that sum to 1. Its least is "
                    f"{min(row):g} and its sum {sum(row):.12g}."
                )
        return self


class Raw(Table):
    kind: Literal["raw"]
    matrix: Square
    true_values: Vector


class File(Table):
    path: str
    discount: Fraction = 0.9
    terminal: Labels | None = None
    start: Weights | dict[str, float] | None = None
    sheet: str | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    @model_validator(mode="after")
    def _known_encoding(self) -> Self:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f'{self.encoding!r} is no encoding. Give one like "cp1252".') from None
        return self


class MatrixFile(File):
    kind: Literal["matrix"]
    rewards: Vector | Square | float | str | dict[str, float] = 0.0
    states: Labels | None = None
    transposed: bool | None = None
    counts: bool = False


class LogFile(File):
    kind: Literal["log"]
    state: str = "state"
    next_state: str | None = None
    reward: str | None = None
    episode: str | None = None
    done: str | bool | None = None
    truncated: str | None = None
    time: str | Literal[False] | None = None
    missing: Labels | str | None = None
    count: str | None = None
    probability: str | None = None
    reward_on: Literal["arriving", "leaving"] | None = None
    rare: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _one_weight(self) -> Self:
        if bool(self.count) + bool(self.probability) > bool(self.next_state):
            raise ValueError("give count or probability, not both, and only with next_state.")
        return self


class OwnProcess(Function):
    discount: Fraction | None = None


Process = Annotated[
    Gymnasium
    | FourRooms
    | Taxi
    | MountainCar
    | Garnet
    | Ring
    | RandomWalk
    | Chain
    | Raw
    | MatrixFile
    | LogFile
    | OwnProcess,
    Field(discriminator="kind"),
]
