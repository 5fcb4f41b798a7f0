"""The TD dynamics of one process and one value function."""

import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.checks import count, is_traced, output_shapes, real_array, require_float64
from ..base.lapack import map_rows
from ..processes.algorithm import Algorithm
from ..processes.inputs import fraction
from ..processes.operator import Operator
from ..processes.process import Process
from ..values.value import Value
from . import bracket
from .bracket import Field
from .flow import Flow


class TD(eqx.Module):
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
                "Wrap an equinox module as Network(model, features)."
            )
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
        if checked_flow(name) == "gradient":
            return self._flow(self.symmetric)
        return self._flow(self.symmetric + self.rotation.scaled(self.h))

    def field(self, theta: Any) -> Float[Array, "*batch m"]:
        """θ̇ = −∇VᵀA(V − V*)."""
        return self._at_each(_field, theta)

    def gradient(self, theta: Any) -> Float[Array, "*batch m"]:
        """𝒮 = ∇VᵀS(V − V*), the gradient of the energy."""
        return self._at_each(_gradient, theta)

    def skew(self, theta: Any) -> Float[Array, "*batch m"]:
        """𝒜 = −∇VᵀhΩ(V − V*)."""
        return self._at_each(_skew, theta)

    def energy(self, theta: Any) -> Float[Array, "*batch"]:
        """E = ½‖V − V*‖²_S."""
        return self._at_each(_energy, theta)

    def residual(self, transform: Field, theta: Any) -> Float[Array, "*batch m"]:
        """L(T) − 𝒜, which is zero where T solves the PDE."""
        return self._at_each(_residual, theta, self.checked_transform(transform))

    def remainder(self, transform: Field, theta: Any) -> Float[Array, "*batch m"]:
        """The exact R^h in ż = −𝒮(z) + h²R^h, at z = θ + T(θ), with T's own defect included."""
        self._require_remainder()
        return self._at_each(_remainder, theta, self.checked_transform(transform))

    def leading_remainder(self, transform: Field, theta: Any) -> Float[Array, "*batch m"]:
        """R^h by equation (12), which is within O(h) of the exact one if T solves the PDE."""
        self._require_remainder()
        return self._at_each(_leading_remainder, theta, self.checked_transform(transform))

    def why_no_remainder(self) -> str | None:
        """The reason that R^h is undefined for this problem, or None where it is defined."""
        if self.value.smoothness < 3:
            return (
                "R^h needs three continuous derivatives of the value function, and this one has "
                f"{self.value.smoothness}: it has kinks, as ReLU does. Use a smooth activation, "
                "such as jax.nn.tanh, gelu or softplus."
            )
        if not is_traced(self.h) and float(self.h) == 0:
            return "R^h is the remainder divided by h², and h is 0: the process is reversible."
        return None

    def checked_transform(self, transform: Field) -> Field:
        """`transform`, refused unless it maps one θ to a vector of the same length."""
        if not callable(transform):
            raise TypeError(f"T must be a function of θ, not {type(transform).__name__}.")
        theta = jax.ShapeDtypeStruct((self.value.size,), np.float64)
        shift = output_shapes(transform, theta, f"T can't take a θ of shape {theta.shape}")
        if getattr(shift, "shape", None) != theta.shape:
            raise ValueError(f"T must return an array of θ's shape {theta.shape}, not {shift}.")
        if shift.dtype != np.float64:
            raise ValueError(f"T returns {shift.dtype}, but must compute and return float64.")
        return transform

    def _require_remainder(self) -> None:
        if reason := self.why_no_remainder():
            raise ValueError(reason)

    def _flow(self, operator: Operator) -> Flow:
        return Flow(self.value, operator, self.process.true_values)

    def _at_each(self, formula: Callable[..., Array], theta: Any, *extra: Field) -> Array:
        return _vectorised(formula, self, self.value.checked("theta", theta), *extra)


def checked_flow(name: str) -> str:
    """`name`, refused unless it names a flow."""
    if name not in ("td", "gradient"):
        raise ValueError(f'flow must be "td" or "gradient", not {name!r}.')
    return name


@eqx.filter_jit
def _vectorised(formula: Callable[..., Array], td: TD, theta: Array, *extra: Field) -> Array:
    def one(point: Array) -> Array:
        return formula(td, point, *extra)

    each: Callable[[Array], Array] = one
    for _ in theta.shape[:-1]:
        each = functools.partial(map_rows, each)
    return each(theta)


def _field(td: TD, theta: Array) -> Array:
    return td.flow("td")(theta)


def _gradient(td: TD, theta: Array) -> Array:
    return -td.flow("gradient")(theta)


def _skew(td: TD, theta: Array) -> Array:
    return td._flow(td.rotation.scaled(td.h))(theta)


def _energy(td: TD, theta: Array) -> Array:
    error = td.value(theta) - td.process.true_values
    return jnp.dot(error, td.symmetric @ error) / 2


def _residual(td: TD, theta: Array, transform: Field) -> Array:
    return bracket.bracket(td.gradient, transform, theta) - td.skew(theta)


def _remainder(td: TD, theta: Array, transform: Field) -> Array:
    return bracket.remainder(td.gradient, td.skew, transform, theta) / td.h**2


def _leading_remainder(td: TD, theta: Array, transform: Field) -> Array:
    return bracket.leading_remainder(td.gradient, td.skew, transform, theta) / td.h**2
