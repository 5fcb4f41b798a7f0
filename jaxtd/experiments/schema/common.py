"""The types of an experiment's keys, and the tables that occur in several places."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from .strict_table import Table


def _reference(text: str) -> str:
    module, _, name = text.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), name]):
        raise ValueError(f'{text!r} must have the form "module:function", without ".py".')
    return text


def _rectangular(rows: list[list[float]]) -> list[list[float]]:
    if len(lengths := sorted({len(row) for row in rows})) > 1:
        raise ValueError(f"its rows must be equally long, but have lengths {lengths}.")
    return rows


def _square(rows: list[list[float]]) -> list[list[float]]:
    if len(rows) != len(rows[0]):
        raise ValueError(f"it must be square, but has {len(rows)} rows of {len(rows[0])}.")
    return rows


def _weights(entries: list[float]) -> list[float]:
    if min(entries) < 0 or not any(entries):
        raise ValueError("weights must be 0 or more, and not all 0.")
    return entries


Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=2**22)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Vector = Annotated[list[float], Field(min_length=1, fail_fast=True)]
Matrix = Annotated[list[Vector], Field(min_length=1, fail_fast=True), AfterValidator(_rectangular)]
Square = Annotated[Matrix, AfterValidator(_square)]
Weights = Annotated[Vector, AfterValidator(_weights)]
Reference = Annotated[str, AfterValidator(_reference)]
Labels = Annotated[list[str | int], Field(fail_fast=True)]


class Call(Table):
    """The user's own `module:function`, which also gets `options` as keyword arguments."""

    function: Reference
    options: dict[str, JsonValue] = Field(default_factory=dict)


class Function(Call):
    kind: Literal["function"]


class Given(Table):
    kind: Literal["given"]
    rows: Matrix


class BuiltIn(Table):
    """The features, value function or start that comes with a built-in process."""

    kind: Literal["built-in"]


class UniformPolicy(Table):
    kind: Literal["uniform"]


class Greedy(Table):
    kind: Literal["greedy"]
    epsilon: Fraction = 0.0


class Softmax(Table):
    kind: Literal["softmax"]
    temperature: Positive


Policy = Annotated[
    Annotated[UniformPolicy | Greedy | Softmax, Field(discriminator="kind")] | Vector | Matrix,
    BeforeValidator(lambda given: {"kind": given} if isinstance(given, str) else given),
]
