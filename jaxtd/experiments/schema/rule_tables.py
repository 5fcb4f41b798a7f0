"""The schema of `[rules.NAME]`, and of `[run]`, which says how the rules are run."""

import itertools
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .common import Count, Fraction, Function, Matrix, NotNegative, Policy, Positive, Weights
from .strict_table import Table

Steps = Annotated[int, Field(ge=1, le=10**15)]
_Decay = Annotated[float, Field(ge=0, lt=1)]
_OPTIMIZER_KEYS = {
    "sgd": ("momentum", "nesterov"),
    "adam": ("b1", "b2", "eps", "nesterov"),
    "adamw": ("b1", "b2", "eps", "nesterov", "weight_decay"),
    "rmsprop": ("decay", "eps", "momentum", "nesterov", "centered"),
    "adagrad": (),
}


class Optax(Table):
    """One of optax's optimisers, with optax's defaults."""

    kind: Literal["sgd", "adam", "adamw", "rmsprop", "adagrad"]
    learning_rate: Positive
    momentum: _Decay | None = None
    nesterov: bool | None = None
    b1: _Decay | None = None
    b2: _Decay | None = None
    eps: Positive | None = None
    decay: _Decay | None = None
    centered: bool | None = None
    weight_decay: NotNegative | None = None

    @model_validator(mode="after")
    def _own_keys(self) -> Self:
        own = ("learning_rate", *_OPTIMIZER_KEYS[self.kind])
        if others := [key for key in self.arguments() if key not in own]:
            raise ValueError(f"{self.kind} has no {others[0]}. It takes {', '.join(own)}.")
        return self


class Decaying(Table):
    """The step size `initial`/(1 + k/`scale`)^`power` at step k."""

    kind: Literal["decaying"]
    initial: Positive
    scale: Positive = 1.0
    power: Positive = 1.0


class Run(Table):
    """A flow for `simulate`, or the arguments of `mean_path` or `sample`."""

    kind: Literal["flow", "mean-path", "sample"] | None = None
    steps: Steps | None = None
    step_size: Positive | Annotated[Decaying | Function, Field(discriminator="kind")] | None = None
    optimizer: Annotated[Optax | Function, Field(discriminator="kind")] | None = None
    batch: Annotated[int, Field(ge=1, le=2**20)] | None = None
    sampling: Literal["markov", "independent"] | None = None
    save: Count | Annotated[list[Annotated[int, Field(ge=0)]], Field(fail_fast=True)] | None = None
    average: bool | None = None
    radius: Positive | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step_size is not None and self.optimizer is not None:
            raise ValueError("give step_size, or an optimizer with its learning_rate, not both.")
        if isinstance(self.save, list):
            ends = [*self.save, (self.steps or 10**15) + 1]
            if any(one >= other for one, other in itertools.pairwise(ends)):
                raise ValueError("save must list counts of steps in increasing order, up to steps.")
        return self


class BaseRule(Table):
    """The keys of every rule. Its own `run` takes the place of those keys of `[run]`."""

    weights: Weights | None = None
    weight_decay: NotNegative | None = None
    run: Run | None = None


class TD(BaseRule):
    kind: Literal["td"]
    h: NotNegative | None = None
    steps: Count | None = None
    trace: Fraction | None = None


class PlainRule(BaseRule):
    kind: Literal["residual-gradient", "emphatic-td"]


class GTD2(BaseRule):
    kind: Literal["gtd2"]
    ratio: Positive = 1.0


class TDC(BaseRule):
    kind: Literal["tdc"]
    ratio: Positive = 1.0
    regularization: NotNegative = 0.0


class TDRC(BaseRule):
    kind: Literal["tdrc"]
    ratio: Positive = 1.0
    regularization: NotNegative = 1.0


class WithTarget(BaseRule):
    """A rule that may have a target network."""

    rate: NotNegative | None = None
    polyak: Fraction | None = None
    period: Steps | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = [key for key in ("rate", "polyak", "period") if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each say how the target moves: give only one.")
        if not given and isinstance(self, TargetTD):
            raise ValueError("give rate, polyak or period, to say how the target moves.")
        return self


class TargetTD(WithTarget):
    kind: Literal["target-td"]


class Control(WithTarget):
    """A rule that learns action values. Its policies are by default those of the process."""

    weights: Weights | Matrix | None = None  # pyright: ignore[reportIncompatibleVariableOverride]
    behaviour: Policy | None = None


class QLearning(Control):
    kind: Literal["q-learning"]


class ExpectedSARSA(Control):
    kind: Literal["expected-sarsa"]
    policy: Policy | None = None


class OwnRule(BaseRule, Function):
    pass


def _own_class(table: object) -> object:
    """Read kind = "module:Class" as the user's own rule."""
    if isinstance(table, dict) and ":" in str(table.get("kind")) and "function" not in table:
        return table | {"kind": "function", "function": table["kind"]}
    return table


Rule = Annotated[
    TD | PlainRule | TargetTD | GTD2 | TDC | TDRC | QLearning | ExpectedSARSA | OwnRule,
    Field(discriminator="kind"),
    BeforeValidator(_own_class),
]
