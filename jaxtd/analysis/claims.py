"""What a theorem says about one problem: its assumptions, and its bound if they all hold."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, SupportsFloat, TypedDict, overload

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ..base.checks import real_numpy
from ..values.value import fitting

_RELATIONS = {"<": operator.lt, "≤": operator.le, ">": operator.gt, "≥": operator.ge}

Curve = Callable[[np.ndarray], ArrayLike]
ScalarFunction = Callable[[float], float]
Schedule = Callable[[Array], Array]

# The names that the calculators give to results and facts, by the type of each.
_Number = Literal[
    "asymptotic_rate", "constant", "degree", "delta_limit", "direct_bound", "exponent",
    "least_delta", "omega", "printed", "rate", "residual", "slope", "start_radius", "tightest",
    "time", "transformed_exponent", "true_rate", "ultimate_bound", "variance", "with", "without",
]  # fmt: skip
_Array = Literal[
    "centre", "condition", "fixed_point", "from_gradient", "gaps", "gradient_squared", "limit",
    "matrix", "mixing", "spectrum", "step_sizes", "transformed_from_gradient", "transformed_gaps",
]  # fmt: skip
_Function = Literal["average_bound", "direct_curve", "solution"]


class SamplingOptions(TypedDict):
    """The arguments of `sample` that give the run which a finite-time bound is about."""

    sampling: str
    radius: float | None
    average: bool


class Assumption(eqx.Module):
    """One inequality `value relation limit` that a theorem needs. A NaN on either side fails it.

    Attributes:
        statement: what it asks, in words, such as "S is positive definite".
        estimated: whether a side comes from samples, so that meeting it proves nothing.

    Example:
        >>> Assumption("the step is small enough", 0.5, "≤", 0.25).margin
        -0.25
    """

    statement: str
    value: float = eqx.field(converter=float)
    relation: Literal["<", "≤", ">", "≥"]
    limit: float = eqx.field(converter=float)
    estimated: bool = False

    def __check_init__(self) -> None:
        if self.relation not in _RELATIONS:
            raise ValueError(f"relation must be one of {list(_RELATIONS)}, not {self.relation!r}.")

    @property
    def met(self) -> bool:
        """Whether the inequality holds."""
        return _RELATIONS[self.relation](self.value, self.limit)

    @property
    def margin(self) -> float:
        """How far `value` is on the right side of `limit`. It is negative on the wrong side."""
        return self.limit - self.value if self.relation in "<≤" else self.value - self.limit

    def __repr__(self) -> str:
        state = ("met" if self.met else "FAILS") + (" on samples" if self.estimated else "")
        return (
            f"{state}: {self.statement} (needs {self.value:.6g} {self.relation} {self.limit:.6g})"
        )


class Claim(eqx.Module):
    """A theorem applied to one problem. If an assumption fails it holds no bound and no results.

    To draw any claim against a run, plot `claim.measure(run.theta)` and `claim.bound_at(times)`.

    Attributes:
        name: the theorem.
        assumptions: each `Assumption` that could be checked.
        quantity: what is bounded, such as "‖z − z*‖".
        bound: the theorem's one headline number, or None.
        results: further named numbers that it promises, also read as `claim["name"]`.
        facts: named numbers of the problem that are true whether or not it applies.
        curve: times -> the bound on `quantity` at each, NaN where nothing is promised.
        observe: θ [..., time, m] -> `quantity` [..., time].
        size: m, if there is an `observe`.
        clock: whether those times are the flow's `"time"` or a count of `"step"`s.
        sense: the bound holds for `"each"` run, for the `"mean"` over runs, or as a `"liminf"`.
        relative: whether `quantity` is relative to a run's first saved θ, so that the bound's time
            counts from there.
    """

    name: str
    assumptions: tuple[Assumption, ...]
    quantity: str
    bound: float | None
    results: dict[str, object]
    facts: dict[str, object]
    curve: Curve | None
    observe: Curve | None
    size: int | None
    clock: Literal["time", "step"]
    sense: Literal["each", "mean", "liminf"]
    relative: bool

    def __init__(
        self,
        name: str,
        assumptions: Iterable[Assumption],
        quantity: str = "",
        bound: SupportsFloat | None = None,
        *,
        results: Mapping[str, object] | None = None,
        facts: Mapping[str, object] | None = None,
        curve: Curve | None = None,
        observe: Curve | None = None,
        size: int | None = None,
        clock: Literal["time", "step"] = "time",
        sense: Literal["each", "mean", "liminf"] = "each",
        relative: bool = False,
    ) -> None:
        self.name, self.assumptions, self.quantity = name, tuple(assumptions), quantity
        applies = all_met(self.assumptions)
        self.bound = float(bound) if applies and bound is not None else None
        self.results = dict(results or {}) if applies else {}
        self.curve = curve if applies else None
        self.facts, self.observe, self.size = dict(facts or {}), observe, size
        self.clock, self.sense, self.relative = clock, sense, relative

    @property
    def applies(self) -> bool:
        """Whether every assumption is met."""
        return all_met(self.assumptions)

    @property
    def failed(self) -> tuple[Assumption, ...]:
        """The assumptions that are not met."""
        return tuple(assumption for assumption in self.assumptions if not assumption.met)

    @property
    def estimated(self) -> bool:
        """Whether it rests on samples, and so is an estimate, not a proof."""
        return any(assumption.estimated for assumption in self.assumptions)

    @overload
    def __getitem__(self, name: _Number) -> float: ...
    @overload
    def __getitem__(self, name: _Array) -> np.ndarray: ...
    @overload
    def __getitem__(self, name: _Function) -> Callable[[ArrayLike], np.ndarray]: ...
    @overload
    def __getitem__(self, name: Literal["alphas"]) -> tuple[ScalarFunction, ...]: ...
    @overload
    def __getitem__(self, name: Literal["averaged"]) -> bool: ...
    @overload
    def __getitem__(self, name: Literal["kind", "universal_inverse"]) -> str: ...
    @overload
    def __getitem__(self, name: Literal["options"]) -> SamplingOptions: ...
    @overload
    def __getitem__(self, name: Literal["rho"]) -> float | ScalarFunction: ...
    @overload
    def __getitem__(self, name: Literal["step_size"]) -> float | Schedule: ...
    @overload
    def __getitem__(self, name: str) -> object: ...
    def __getitem__(self, name: str) -> object:
        known = self.facts | self.results
        if name not in known:
            self._require_applies()
            raise KeyError(f"{self.name} gives {list(known)}, not {name!r}.")
        return known[name]

    def bound_at(self, times: ArrayLike) -> Float[np.ndarray, " time"]:
        """The bound on `quantity` at each time or step. It is NaN where nothing is promised."""
        self._require_applies()
        if self.curve is None:
            raise ValueError(f"{self.name} bounds nothing along a run: see its results.")
        times = real_numpy("times", times)
        return np.where(times < 0, np.nan, np.asarray(self.curve(np.maximum(times, 0)), float))

    def measure(self, theta: ArrayLike) -> Float[np.ndarray, "*start time"]:
        """`quantity` along trajectories θ [..., time, m]. It is NaN where θ is."""
        if self.observe is None:
            self._require_applies()
            raise ValueError(f"{self.name} measures nothing along a run: see its results.")
        theta = np.asarray(theta, float)
        if self.size is not None:
            fitting("theta", theta, self.size)
        if not theta.size:
            return np.zeros(theta.shape[:-1])
        return np.reshape(self.observe(np.atleast_2d(theta)), theta.shape[:-1])

    def _require_applies(self) -> None:
        if self.failed:
            reasons = "; ".join(map(repr, self.failed))
            raise ValueError(f"{self.name} does not apply, so it gives no number. {reasons}.")

    def __repr__(self) -> str:
        if not self.applies:
            head = "does not apply"
        else:
            head = "applies" + (", as estimated from samples (no proof)" if self.estimated else "")
        lines = [f"{self.name}: {head}", *map(repr, self.assumptions)]
        if self.bound is not None:
            lines.append(f"bound on {self.quantity}: {self.bound:.6g}")
        for name, value in (self.facts | self.results).items():
            lines.append(f"{name}: {_short(value)}")
        return "\n  ".join(lines)


def all_met(assumptions: Iterable[Assumption]) -> bool:
    """Whether a calculator may go on to numbers that exist only under these assumptions."""
    return all(assumption.met for assumption in assumptions)


def holds(statement: str, truth: object) -> Assumption:
    """An assumption that is simply true or false."""
    return Assumption(statement, bool(truth), "≥", 1)


def _short(value: object) -> str:
    if callable(value):
        return "a function"
    if isinstance(value, tuple) and all(map(callable, value)):
        return f"{len(value)} functions"
    array = np.asarray(value)
    if array.size > 6 or array.ndim > 1:
        return f"an array of shape {array.shape}"
    if array.dtype.kind not in "fc":
        return str(value)
    return np.array2string(array, formatter={"all": "{:.6g}".format})
