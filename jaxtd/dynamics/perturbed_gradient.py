"""Any perturbed gradient flow, such as a controlled system or a game with a potential part."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.tracing import unless_traced
from ..base.checks import count, real_array
from ..values.formula import Formula
from .bracket import Field
from .flow import State
from .gradient_system import GradientSystem


class PerturbedGradient(GradientSystem):
    """ẋ = −∇energy(x) + h·perturbation(x), the flow of Lemma 2.2, with h = 1.

    It goes wherever a `TD` goes, sampling aside. `with_h` scales the perturbation.

    Args:
        energy: a JAX function from x to one number.
        perturbation: a JAX function from x to a vector like it.
        size: the length of x.
        smoothness: 3 if you know that the two functions are smooth where jaxtd can't show it.

    Example:
        >>> system = PerturbedGradient(lambda x: x @ x / 2, lambda x: 0.1 * x[::-1], 2)
        >>> system.field([1.0, 0.0]).tolist()
        [-1.0, 0.1]
    """

    h: Float[Array, ""]
    size: int = eqx.field(static=True)
    _energy: Formula
    _perturbation: Formula
    _smoothness: int = eqx.field(static=True)

    def __init__(
        self,
        energy: Callable[[State], Float[Array, ""]],
        perturbation: Field,
        size: int,
        *,
        smoothness: int | None = None,
    ) -> None:
        self.h, self.size = real_array("h", np.ones(())), count("size", size)
        self._energy = Formula.of_shape("energy", energy, self.size, (), smoothness)
        self._perturbation = Formula.of_shape(
            "perturbation", perturbation, size, (size,), smoothness
        )
        # The perturbation stands beside the energy's gradient, so it needs one derivative fewer.
        # Its kinks are solved as jumps are, since the count does not tell the two apart.
        rough = self._perturbation.smoothness
        self._smoothness = min(self._energy.smoothness, rough + 1 if rough else 0)

    @property
    def smoothness(self) -> int:
        return self._smoothness

    def __call__(self, state: State) -> State:
        return self.skew_at(state) - self.gradient_at(state)

    def energy_at(self, theta: State) -> Float[Array, ""]:
        return jnp.reshape(self._energy(theta), ())

    def gradient_at(self, theta: State) -> State:
        return jax.grad(lambda x: self.energy_at(x))(theta)

    def rotation_at(self, theta: State) -> State:
        return self._perturbation(theta)

    @unless_traced
    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self.size}, h={float(self.h):g})"

    def _why_not_smooth(self) -> str:
        return (
            "R^h needs three continuous derivatives of the energy and two of the perturbation, "
            "and these have kinks, or can't be shown to have none. Pass smoothness=3 if you know "
            "that they are smooth."
        )
