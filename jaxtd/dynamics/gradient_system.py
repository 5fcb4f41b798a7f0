"""A gradient flow plus a perturbation of size h, the setting of the paper's Lemma 2.2."""

import abc
import functools
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._jax.frozen import frozen, is_frozen
from .._jax.jaxprs import without_stops
from .._jax.tracing import known
from .._jax.wrapped import Wrapped
from ..base.checks import output_shapes, real_array
from . import bracket
from .bracket import Field
from .flow import Flow, State


class GradientSystem(Flow):
    """θ̇ = −𝒮(θ) + 𝒜(θ), where 𝒮 = ∇E is the gradient of an energy and 𝒜 is of size h.

    `TD` and `PerturbedGradient` are its kinds. The methods that end in `_at` take one θ and check
    nothing. The others take one θ, or any array of them with the parameters on its last axis.
    """

    h: eqx.AbstractVar[Float[Array, ""]]

    @abc.abstractmethod
    def energy_at(self, theta: State) -> Float[Array, ""]:
        """E."""

    @abc.abstractmethod
    def gradient_at(self, theta: State) -> State:
        """𝒮."""

    @abc.abstractmethod
    def rotation_at(self, theta: State) -> State:
        """𝒜/h, which does not depend on h."""

    def skew_at(self, theta: State) -> State:
        """𝒜."""
        return self.h * self.rotation_at(theta)

    def residual_at(self, transform: Field, theta: State) -> State:
        """L(T) − 𝒜."""
        # A `stop_gradient` that would falsify D𝒮 makes the smoothness 0.
        gradient = self.gradient_at if self.smoothness else without_stops(self.gradient_at, theta)
        return bracket.bracket(gradient, transform, theta) - self.skew_at(theta)

    def remainder_at(self, transform: Field, theta: State) -> State:
        """The exact R^h."""
        return bracket.remainder(self.gradient_at, self.skew_at, transform, theta) / self.h**2

    def leading_remainder_at(self, transform: Field, theta: State) -> State:
        """R^h by equation (12)."""
        fields = self.gradient_at, self.skew_at
        return bracket.leading_remainder(*fields, transform, theta) / self.h**2

    @property
    def has_energy(self) -> bool:
        return True

    def gradient_system(self) -> Self:
        return self

    def gradient_flow(self) -> Self:
        """The `bare` flow with h = 0."""
        return self.bare()._with_h(np.zeros(()))

    def with_h(self, h: ArrayLike) -> Self:
        """The flow with the same 𝒮 and 𝒜/h, and this h."""
        new = real_array("h", h)
        if new.ndim:
            raise ValueError(f"h must be one number, not an array of shape {new.shape}.")
        if known(new) < 0:
            raise ValueError(f"h is {h}, but it is a norm and can't be negative.")
        self._require_skew_part(new)
        return self._with_h(new)

    def gradient(self, theta: ArrayLike) -> Float[Array, "*batch m"]:
        """𝒮, the gradient of the energy."""
        return self._at_each(type(self).gradient_at, self.checked("theta", theta))

    def skew(self, theta: ArrayLike) -> Float[Array, "*batch m"]:
        """𝒜, the skew part or perturbation, so that the field is −𝒮 + 𝒜."""
        return self._at_each(type(self).skew_at, self.checked("theta", theta))

    def energy(self, theta: ArrayLike) -> Float[Array, "*batch"]:
        """The energy E, which for TD is ½‖V − V*‖²_S + ½λ‖θ‖²."""
        return self._at_each(type(self).energy_at, self.checked("theta", theta))

    def residual(self, transform: Field, theta: ArrayLike) -> Float[Array, "*batch m"]:
        """L(T) − 𝒜, which is zero where T solves the PDE."""
        return self._with_transform(GradientSystem.residual_at, transform, theta)

    def remainder(self, transform: Field, theta: ArrayLike) -> Float[Array, "*batch m"]:
        """The exact R^h in ż = −𝒮(z) + h²R^h, at z = θ + T(θ), with T's own defect included."""
        self._require_remainder()
        return self._with_transform(GradientSystem.remainder_at, transform, theta)

    def leading_remainder(self, transform: Field, theta: ArrayLike) -> Float[Array, "*batch m"]:
        """R^h by equation (12), which is within O(h) of the exact one if T solves the PDE."""
        self._require_remainder()
        return self._with_transform(GradientSystem.leading_remainder_at, transform, theta)

    def why_no_remainder(self) -> str | None:
        """The reason that R^h is undefined for this problem, or None where it is defined."""
        if self.smoothness < 3:
            return self._why_not_smooth()
        if known(self.h) == 0:
            return "R^h is the remainder divided by h², and h is 0: the process is reversible."
        return None

    def checked_transform(self, transform: Field) -> Field:
        """`transform` as it is now, refused unless it maps θ to a vector of the same length."""
        return frozen(_checked_transform(transform, self.size), (self.size,))

    @abc.abstractmethod
    def _why_not_smooth(self) -> str: ...

    def _require_skew_part(self, h: Array) -> None:
        """Fail if `h` would scale a perturbation that does not exist."""

    def _with_h(self, h: Array | np.ndarray) -> Self:
        return self._replaced(h=h)

    def _require_remainder(self) -> None:
        if reason := self.why_no_remainder():
            raise ValueError(reason)

    def _with_transform(self, method: Callable[..., Array], T: Field, theta: ArrayLike) -> Array:
        points = self.checked("theta", theta)
        held = Wrapped(T if is_frozen(T) else self.checked_transform(T))
        return self._at_each(_unwrapping(method), points, held)


@functools.cache
def _unwrapping(method: Callable[..., Array]) -> Callable[..., Array]:
    # Checking T traces it, so jaxtd's own are checked here, once, and not on every call.
    return lambda system, held, theta: method(
        system, _checked_transform(held.unwrap(), system.size), theta
    )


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
