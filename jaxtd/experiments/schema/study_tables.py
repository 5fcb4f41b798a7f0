"""The schema of the remaining tables: starts, times, transformations and solver."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .common import (
    BuiltIn,
    Count,
    Fraction,
    Function,
    Given,
    NotNegative,
    Positive,
    Vector,
    Weights,
)
from .strict_table import Table

Measure = Literal["value", "bellman", "projected_bellman"]


class Bounds(Table):
    """The corners of a box. One number stands for every parameter."""

    low: Vector | float
    high: Vector | float

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low, high = (x if isinstance(x, list) else [x] for x in (self.low, self.high))
        if len(low) != len(high):  # One number bounds every parameter.
            if isinstance(self.low, list) and isinstance(self.high, list):
                raise ValueError(f"low has length {len(low)}, and high {len(high)}.")
            low, high = [max(low)], [min(high)]
        if any(one >= other for one, other in zip(low, high, strict=True)):
            raise ValueError("low must be below high for every parameter.")
        return self


class Drawn(Table):
    """`count` held-out starts to evaluate T on, and `training` others to learn it from."""

    count: Count = 32
    training: Annotated[int, Field(ge=8, le=2**22)] = 1024


class Nearby(Drawn):
    kind: Literal["nearby"]
    centre: Vector | None = None
    scale: Positive = 0.1

    @model_validator(mode="after")
    def _spread(self) -> Self:
        if self.centre and len(set(self.centre)) == 1:
            raise ValueError(
                "the noise is scale times the spread of centre's entries, which are all equal. "
                'Use kind = "uniform".'
            )
        return self


class Fresh(Drawn):
    kind: Literal["fresh"]


class Uniform(Drawn, Bounds):
    kind: Literal["uniform"]


class Fixed(Table):
    """Starts that are not drawn. Each is run `repeats` times, on samples of its own."""

    repeats: Count | None = None


class GivenStarts(Given, Fixed):
    pass


class BuiltInStart(BuiltIn, Fixed):
    pass


class Times(Table):
    horizon: Positive
    count: Annotated[int, Field(ge=2, le=2**20)] = 32
    spacing: Literal["log", "even"] = "log"


class LearningSettings(Table):
    """The fields of `jaxtd.LearningSettings`, with its defaults."""

    steps: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    learning_rate: Positive = 6e-3
    batch_starts: Count | None = None
    batch_times: Count = 5
    batch_points: Count | None = None
    reuse: Positive | None = None
    context_width: Count = 128
    neuron_width: Annotated[int, Field(ge=0, le=2**22)] = 32
    depth: Annotated[int, Field(ge=1, le=1000)] = 2
    landmarks: Count = 32
    directions: Count = 64
    theta_weight: NotNegative = 0.3
    drift_weight: NotNegative = 0.04
    size_weight: NotNegative = 0.3
    residual_weight: NotNegative = 0.5

    @model_validator(mode="after")
    def _wide_enough(self) -> Self:
        if 0 < self.neuron_width < 8:
            raise ValueError(f"neuron_width must be 0, or at least 8, not {self.neuron_width}.")
        return self


class Learned(Table):
    kind: Literal["learned"]
    objective: Literal["residual", "pde", "trajectories"] | None = None
    effort: Annotated[float, Field(gt=0, le=10_000)] = 1.0
    box: Bounds | None = None
    seconds: Positive | None = None
    settings: LearningSettings | None = None


class Affine(Table):
    kind: Literal["affine"]
    least_squares: bool = False


class Algorithm(Table):
    h: NotNegative | None = None
    steps: Count | None = None
    trace: Fraction | None = None
    weights: Weights | None = None
    weight_decay: NotNegative | None = None


class Solver(Table):
    rtol: Annotated[float, Field(ge=1e-14, lt=1)] = 1e-8
    atol: Positive = 1e-10
    method: Literal["auto", "explicit", "implicit"] = "auto"
    max_steps: Annotated[int, Field(ge=1, lt=2**31)] = 200_000


class Keep(Table):
    trajectories: bool = True
    remainder: bool = True
    errors: Annotated[list[Measure], Field(min_length=1, max_length=3)] | None = None


Starts = Annotated[
    Nearby | Fresh | Uniform | GivenStarts | BuiltInStart, Field(discriminator="kind")
]
Transform = Annotated[Learned | Affine | Function, Field(discriminator="kind")]
