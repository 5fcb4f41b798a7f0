"""The kinds of `[process]`."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from .common import Count, Fraction, Function, Label, Matrix, Seed, Vector
from .table import Table


class Gymnasium(Table):
    kind: Literal["gymnasium"]
    env: str
    options: dict[str, JsonValue] = Field(default_factory=dict)
    policy: Vector | Matrix | None = None
    discount: Fraction = 0.99


class Garnet(Table):
    kind: Literal["garnet"]
    n: Count
    branching: Count = 3
    discount: Fraction = 0.9
    seed: Seed | None = None


class Ring(Table):
    kind: Literal["ring"]
    n: Count
    forward: Fraction = 0.5
    backward: Fraction = 0.0
    rewards: Vector | None = None
    discount: Fraction = 0.9


class RandomWalk(Table):
    kind: Literal["random-walk"]
    n: Count
    right: Fraction = 0.5
    payoffs: Vector | None = None
    discount: Fraction = 1.0


class Chain(Table):
    kind: Literal["chain"]
    transitions: Matrix
    rewards: Vector | Matrix
    discount: Fraction
    terminal: list[Label] | None = None
    start: Vector | None = None
    states: list[Label] | None = None


class Raw(Table):
    kind: Literal["raw"]
    matrix: Matrix
    true_values: Vector


class File(Table):
    path: str
    discount: Fraction = 0.9
    terminal: list[Label] | None = None
    start: Vector | dict[str, float] | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None


class MatrixFile(File):
    kind: Literal["matrix"]
    rewards: Vector | Matrix | float | str | dict[str, float] = 0.0
    states: list[Label] | None = None
    transposed: bool | None = None
    counts: bool = False


class LogFile(File):
    kind: Literal["log"]
    state: str = "state"
    next_state: str | None = None
    reward: str | None = None
    episode: str | None = None
    count: str | None = None
    probability: str | None = None
    reward_on: Literal["arriving", "leaving"] | None = None
    rare: int | None = None


class OwnProcess(Function):
    discount: Fraction | None = None


Process = Annotated[
    Gymnasium | Garnet | Ring | RandomWalk | Chain | Raw | MatrixFile | LogFile | OwnProcess,
    Field(discriminator="kind"),
]
