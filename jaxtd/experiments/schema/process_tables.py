"""The schema of `[process]`, with one table for each kind."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from .common import Count, Fraction, Function, Labels, Matrix, Policy, Seed, Square, Vector, Weights
from .strict_table import Table

MAX_TRANSITIONS = 20_000_000


class Decisions(Table):
    """A process with actions. Its values are those of `policy`, learned under `behaviour`."""

    policy: Policy | None = None
    behaviour: Policy | None = None


class Gymnasium(Decisions):
    kind: Literal["gymnasium"]
    env: str
    options: dict[str, JsonValue] = Field(default_factory=dict)
    discount: Fraction = 0.99


class Environment(Table):
    """A function of `jaxtd.problems`, which comes with a value function and a start."""


class Baird(Environment, Decisions):
    kind: Literal["baird"]
    discount: Fraction = 0.99


class Classic(Environment):
    kind: Literal["boyan", "random-walk-5", "random-walk-19", "random-walk-1000"]


class Spiral(Environment):
    kind: Literal["spiral"]
    epsilon: float = 0.05
    discount: Fraction = 0.9


class FourRooms(Environment, Decisions):
    kind: Literal["four-rooms"]
    discount: Fraction = 0.95
    epsilon: Fraction = 0.3


class Taxi(Environment, Decisions):
    kind: Literal["taxi"]
    discount: Fraction = 0.9
    epsilon: Fraction = 0.3


class MountainCar(Environment, Decisions):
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


def _terminal_indices(terminal: Labels | None, states: Labels | None, n: int) -> set[int]:
    index = {label: i for i, label in enumerate(states or ())}
    if len(index) < len(states or ()):
        raise ValueError("states must give each state its own label.")
    if not any(isinstance(label, int) for label in index):
        index |= {i: i for i in range(n)}
    if unknown := [label for label in terminal or () if label not in index]:
        raise ValueError(f"terminal names {unknown[0]!r}, which is not one of the states.")
    return {index[label] for label in terminal or ()}


def _require_probabilities(key: str, row: list[float], terminal: bool) -> None:
    # A terminal state's row may have any sum. `MRP` checks errors as small as rounding.
    if min(row) < 0 or (abs(sum(row) - 1) > 1e-9 and not terminal):
        raise ValueError(
            f"{key} must hold probabilities that sum to 1. Its least is {min(row):g} and its sum "
            f"{sum(row):.12g}."
        )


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
        ends = _terminal_indices(self.terminal, self.states, len(self.transitions))
        for i, row in enumerate(self.transitions):
            _require_probabilities(f"transitions[{i}]", row, i in ends)
        return self


class Mdp(Decisions):
    kind: Literal["mdp"]
    transitions: Annotated[list[Matrix], Field(min_length=1, fail_fast=True)]
    rewards: Matrix | list[Matrix]
    discount: Fraction
    terminal: Labels | None = None
    start: Weights | None = None
    states: Labels | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        n, actions = len(self.transitions), len(self.transitions[0])
        ends = _terminal_indices(self.terminal, self.states, n)
        for i, rows in enumerate(self.transitions):
            if (len(rows), len(rows[0])) != (actions, n):
                raise ValueError(
                    f"transitions is [s][a][s′], so transitions[{i}] needs a row for each of the "
                    f"{actions} actions, with an entry for each of the {n} states."
                )
            for action, row in enumerate(rows):
                _require_probabilities(f"transitions[{i}][{action}]", row, i in ends)
        if len(self.rewards[0]) != actions:
            raise ValueError(f"rewards is [s][a] or [s][a][s′], and there are {actions} actions.")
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


class OwnProcess(Function, Decisions):
    discount: Fraction | None = None


Process = Annotated[
    Gymnasium
    | Baird
    | Classic
    | Spiral
    | FourRooms
    | Taxi
    | MountainCar
    | Garnet
    | Ring
    | RandomWalk
    | Chain
    | Mdp
    | Raw
    | MatrixFile
    | LogFile
    | OwnProcess,
    Field(discriminator="kind"),
]
