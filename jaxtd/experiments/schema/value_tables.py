"""The schema of `[value]` and of its features, with one table for each kind."""

from typing import Annotated, Literal

from pydantic import Field

from .common import BuiltIn, Call, Count, Function, Given
from .strict_table import Table

Smoothness = Annotated[int, Field(ge=0, le=3)]


class OneHot(Table):
    kind: Literal["one-hot"]


class Random(Table):
    kind: Literal["random"]
    size: Count


class Grid(Table):
    kind: Literal["grid"]
    shape: Annotated[list[Count], Field(min_length=1, max_length=32)]


Features = Annotated[
    BuiltIn | OneHot | Random | Grid | Given | Function, Field(discriminator="kind")
]


class BaseValue(Table):
    """With `actions`, every rule and transformation works on action values."""

    actions: Count | Literal[True] | None = None


class Tabular(BaseValue):
    kind: Literal["tabular"]


class Linear(BaseValue):
    kind: Literal["linear"]
    features: Features


class Mlp(BaseValue):
    kind: Literal["mlp"]
    features: Features
    width: Count = 16
    depth: Annotated[int, Field(ge=0, le=1000)] = 1
    activation: Literal["tanh", "gelu", "softplus", "sigmoid", "silu", "relu"] = "tanh"


class Network(Call, BaseValue):
    kind: Literal["network"]
    features: Features
    width: Count | None = None
    trainable: Literal[True] | None = None
    smoothness: Smoothness | None = None


class Formula(Call, BaseValue):
    kind: Literal["formula"]
    size: Count
    smoothness: Smoothness | None = None


Value = Annotated[Tabular | Linear | Mlp | Network | Formula | BuiltIn, Field(discriminator="kind")]
