"""The TD dynamics of one process and one value function."""

import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from .._jax.frozen import frozen, is_frozen
from .._jax.lapack import map_points
from .._jax.wrapped import Jittable, Wrapped
from ..base.checks import count, is_traced, output_shapes, real_array, require_float64
from ..base.labelled import Labels, by_label, is_pandas, label_key
from ..processes.algorithm import Algorithm
from ..processes.inputs import fraction
from ..processes.operator import Operator
from ..processes.process import Process
from ..values.linear import Linear, Tabular
from ..values.rows import WithFeatures
from ..values.value import Value
from .bracket import Field
from .fields import Fields
from .flow import Flow

_ROUGHEST = 1e-3  # the most rounding that a field at a point may carry


class TD(Jittable):
    """θ̇ = −𝒮(θ) + 𝒜(θ), the mean flow of TD.

    It is on-policy TD(0) by default. With an `MRP`, `steps=n` gives n-step TD, `trace=λ` gives
    TD(λ), and `weights` [n] updates the states in those proportions instead of by μ (off-policy).

    Every method takes one θ, or any array of them with the parameters on its last axis.

    Attributes:
        process: the `MRP` or `RawProcess` it was made from. For another algorithm it is an
            `Algorithm`, which holds that algorithm's A, and the `MRP` as `chain`.
        value: the value function V.
        h: the size of the skew part. It is the process's, unless `with_h` changed it.

    Example:
        >>> td = TD(RawProcess([[2, 1.1], [0.9, 1]], [0, 0]), Tabular(2))
        >>> velocity = td.field([1.0, 0.0])
    """

    process: Process
    value: Value
    h: Float[Array, ""]
    symmetric: Operator
    rotation: Operator

    def __init__(
        self,
        process: Process,
        value: Value,
        steps: int = 1,
        trace: float = 0.0,
        weights: Any = None,
    ) -> None:
        require_float64()
        if not isinstance(process, Process):
            raise TypeError(f"process must be an MRP or RawProcess, not {type(process).__name__}.")
        if not isinstance(value, Value):
            raise TypeError(
                f"value must be Tabular, Linear, Formula or Network, not {type(value).__name__}. "
                "Wrap a model as Network(model, features)."
            )
        if value.actions is not None:
            raise ValueError(
                f"value gives action values for {value.actions} actions, but TD on a chain learns "
                "one value for each state."
            )
        if isinstance(value, WithFeatures) and value.labelled:
            value = value.for_states(_states(process))
        if value.state_count != len(process.true_values):
            raise ValueError(
                f"The value function gives values for {value.state_count} states, but the process "
                f"has {len(process.true_values)}. Features need one row for each state."
            )
        if count("steps", steps) > 1 or fraction("trace", trace) or weights is not None:
            process = Algorithm(process, steps, trace, weights)
        self.process, self.value = process, value
        self.symmetric, self.rotation, self.h = process.split()

    def with_h(self, h: Any) -> Self:
        """The flow of S + hΩ, with the same S, Ω and V*."""
        new = real_array("h", h)
        if new.ndim:
            raise ValueError(f"h must be one number, not an array of shape {new.shape}.")
        if not is_traced((new, self.rotation)):
            if float(new) < 0:
                raise ValueError(f"h is {h}, but it is a norm and can't be negative.")
            if float(new) > 0 and not np.any(np.asarray(self.rotation.entries)):
                raise ValueError("The process is reversible, so it has no skew part Ω to scale.")
        return eqx.tree_at(lambda td: td.h, self, new)

    def flow(self, name: str = "td") -> Flow:
        """The vector field θ -> θ̇ of `"td"` or `"gradient"`."""
        fields = self._fields()
        return fields.td_flow() if checked_flow(name) == "td" else fields.gradient_flow()

    def field(self, theta: Any) -> Float[Array, "*batch m"]:
        """θ̇ = −∇VᵀA(V − V*)."""
        return self._at_each(Fields.field, theta)

    def gradient(self, theta: Any) -> Float[Array, "*batch m"]:
        """𝒮 = ∇VᵀS(V − V*), the gradient of the energy."""
        return self._at_each(Fields.gradient, theta)

    def skew(self, theta: Any) -> Float[Array, "*batch m"]:
        """𝒜 = −∇VᵀhΩ(V − V*)."""
        return self._at_each(Fields.skew, theta)

    def energy(self, theta: Any) -> Float[Array, "*batch"]:
        """E = ½‖V − V*‖²_S."""
        return self._at_each(Fields.energy, theta)

    def residual(self, transform: Field, theta: Any) -> Float[Array, "*batch m"]:
        """L(T) − 𝒜, which is zero where T solves the PDE."""
        return self._at_each(Fields.residual, theta, transform)

    def remainder(self, transform: Field, theta: Any) -> Float[Array, "*batch m"]:
        """The exact R^h in ż = −𝒮(z) + h²R^h, at z = θ + T(θ), with T's own defect included."""
        self._require_remainder()
        return self._at_each(Fields.remainder, theta, transform)

    def leading_remainder(self, transform: Field, theta: Any) -> Float[Array, "*batch m"]:
        """R^h by equation (12), which is within O(h) of the exact one if T solves the PDE."""
        self._require_remainder()
        return self._at_each(Fields.leading_remainder, theta, transform)

    def why_no_remainder(self) -> str | None:
        """The reason that R^h is undefined for this problem, or None where it is defined."""
        if self.value.smoothness < 3:
            return (
                "R^h needs three continuous derivatives of the value function, and this one has "
                f"{self.value.smoothness}: it has kinks, as ReLU does, or can't be shown to have "
                "none. Use a smooth activation, such as jax.nn.tanh, gelu or softplus, or make it "
                "with smoothness=3 if you know that it is smooth."
            )
        if not is_traced(self.h) and float(self.h) == 0:
            return "R^h is the remainder divided by h², and h is 0: the process is reversible."
        return None

    def checked_transform(self, transform: Field) -> Field:
        """`transform` as it is now, refused unless it maps θ to a vector of the same length."""
        return frozen(_checked_transform(transform, self.value.size), (self.value.size,))

    def require_accuracy(self, error: float) -> None:
        """Fail if rounding in V*, which grows like 1/(1 − γ), costs the field more than `error`."""
        chain = self.process.chain
        if chain is None or is_traced(pair := (chain.true_values, chain.rewards)):
            return
        values, rewards = (np.abs(np.asarray(x)).max() for x in pair)
        if 1e-16 * values > error * rewards:
            raise ValueError(
                f"The true values are {values / rewards:.0e} times the rewards, so float64 holds "
                f"the field only to {1e-16 * values / rewards:.0e} of the rewards, where {error:g} "
                "is needed. Lower the discount, or subtract the mean reward from every reward."
            )

    def _require_remainder(self) -> None:
        if reason := self.why_no_remainder():
            raise ValueError(reason)

    def _fields(self) -> Fields:
        return Fields(self.value, self.symmetric, self.rotation, self.h, self.process.true_values)

    def _at_each(self, formula: Callable[..., Array], theta: Any, *transform: Field) -> Array:
        self.require_accuracy(_ROUGHEST)
        points = self.value.checked("theta", in_label_order(self, "theta", theta))
        held = (x if is_frozen(x) else self.checked_transform(x) for x in transform)
        return _vectorised(formula, self._fields(), points, *map(Wrapped, held))


def in_label_order(td: TD, name: str, theta: Any) -> Any:
    """A Series, or a DataFrame's columns, matched to a tabular θ's states or to named features."""
    if isinstance(td.value, Tabular | Linear) and is_pandas(theta):
        labels = td.value._columns or () if isinstance(td.value, Linear) else _states(td.process)
        if set(map(label_key, theta.T.index)) & set(map(label_key, labels)):
            return by_label(name, theta.T, labels).T
    return theta


def _states(process: Process) -> Labels:
    return getattr(process.chain or process, "states", range(len(process.true_values)))


def checked_flow(name: str) -> str:
    """`name`, refused unless it names a flow."""
    if name not in ("td", "gradient"):
        raise ValueError(f'flow must be "td" or "gradient", not {name!r}.')
    return name


def _checked_transform(transform: Field, size: int) -> Field:
    if not callable(transform):
        raise TypeError(f"T must be a function of θ, not {type(transform).__name__}.")
    theta = jax.ShapeDtypeStruct((size,), np.float64)
    shift = output_shapes(transform, theta, f"T can't take a θ of shape {theta.shape}")
    if getattr(shift, "shape", None) != theta.shape:
        raise ValueError(f"T must return an array of θ's shape {theta.shape}, not {shift}.")
    if shift.dtype != np.float64:
        raise ValueError(f"T returns {shift.dtype}, but must compute and return float64.")
    return transform


@functools.partial(jax.jit, static_argnums=0)
def _vectorised(
    formula: Callable[..., Array], fields: Fields, theta: Array, *held: Wrapped
) -> Array:
    # Checking T traces it, so jaxtd's own are checked here, once, and not on every call.
    transform = [_checked_transform(one.unwrap(), theta.shape[-1]) for one in held]
    each = functools.partial(formula, fields, *transform)
    return map_points(each, theta)
