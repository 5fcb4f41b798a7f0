"""GTD2 and TDC (Sutton et al. 2009; Maei et al. 2009), and TDRC (Ghiassian et al. 2020).

A second vector w, which starts at 0, learns to predict the TD error δ by u = ∇V·w.

    w ← w + α·ratio·((δ − u)∇V(s) − regularization·w)
    GTD2:  θ ← θ + α(u(∇V(s) − γ∇V(s′)) − c)
    TDC:   θ ← θ + α(δ∇V(s) − γu∇V(s′) − c)

The Hessian term c = (δ − u)∇²V(s)·w is 0 for linear values.
"""

import abc
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from ..dynamics.flow import State
from ..dynamics.stiff_part import Coupling, Product
from ..processes.experience import Transition
from ..processes.process import Process
from ..values.linearisation import Linearisation, linearise_with_derivative, values_and_derivative
from ..values.value import Value
from .direction import Direction
from .pointwise import Pointwise
from .rule import Rule, Update, rate


class GradientTD(Rule):
    """What GTD2 and TDC share. They differ only in the weight of ∇V(s) in θ's update."""

    ratio: Float[Array, ""]

    @abc.abstractmethod
    def leading(self, errors: Array, estimates: Array) -> Array:
        """The factor on ∇V(s) in θ's update, from the TD errors δ and their estimates u."""

    def mean_signal(self, values: Float[Array, "2 n"]) -> Float[Array, "2 n"]:
        errors, estimates = self.weights * self.td_errors(values[0]), self.weights * values[1]
        for_theta = self.leading(errors, estimates) - self.predecessors(estimates)
        return jnp.stack([for_theta, self.ratio * (errors - estimates)])

    def sampled_update(self, v: Pointwise, transition: Transition, w: PyTree = None) -> Direction:
        state = transition.state
        error, estimate = v.td_error(transition), v.derivative(state, w)
        onward = transition.discount * estimate * v.gradient(transition.next_state)
        hessian = (error - estimate) * v.curvature(state, w)
        return self.leading(error, estimate) * v.gradient(state) - onward - hessian

    def update(self, v: Pointwise, further: PyTree, transition: Transition, memory: None) -> Update:
        residual = v.td_error(transition) - v.derivative(transition.state, further)
        for_w = self.ratio * residual * v.gradient(transition.state)
        for_theta = self.sampled_update(v, transition, further)
        return (transition.importance * for_theta, transition.importance * for_w), memory

    @property
    def vectors(self) -> int:
        return 2

    @property
    def smoothness(self) -> int:
        """The field holds V's second derivatives, which jump if only the first are continuous."""
        return self.value.smoothness if self.value.smoothness > 1 else 0

    def _outputs(self, state: State) -> tuple[Array, Product]:
        """V and u. Pulling a signal back through u gives both ẇ and the Hessian term."""
        both, pull_back = jax.vjp(functools.partial(values_and_derivative, self.value), state)
        return both, self._ascending(lambda signal: pull_back(signal)[0])

    def _linearised(self, state: State, transposed: bool) -> Linearisation:
        here = linearise_with_derivative(self.value, *jnp.split(state, 2))
        if transposed:  # The adjoint needs the transpose of `_ascending`'s map, which is a push.
            return here._replace(
                push=lambda x: _scaled(here.push(_scaled(x, -self.ratio)), -1 / self.ratio)
            )
        return here._replace(
            gradient=self._ascending(here.gradient), pull=self._ascending(here.pull)
        )

    def _ascending(self, pull_back: Product) -> Product:
        """The map from both signals to (θ̇, ẇ), given the pull-back through (V, u).

        Pulling w's signal back gives ẇ, and ratio·c in θ's place, where θ̇ needs −c. So that signal
        is divided by −ratio first, and ẇ is multiplied by it afterwards.
        """
        return lambda signal: _scaled(pull_back(_scaled(signal, -1 / self.ratio)), -self.ratio)

    def _why_no_energy(self) -> str:
        return (
            "its state is (θ, w), which descends in θ and ascends in w towards a saddle point, "
            "even on a reversible chain."
        )


class GTD2(GradientTD):
    """GTD2, which descends the projected Bellman error. It takes the arguments of `Rule`, and:

    Args:
        ratio: the step size of w, over that of θ.
    """

    def __init__(
        self,
        process: Process,
        value: Value,
        *,
        ratio: ArrayLike = 1.0,
        weights: ArrayLike | None = None,
        weight_decay: ArrayLike = 0.0,
    ) -> None:
        Rule.__init__(self, process, value, weights=weights, weight_decay=weight_decay)
        self.ratio = rate("ratio", ratio, positive=True)

    def leading(self, errors: Array, estimates: Array) -> Array:
        return estimates


class TDC(GradientTD):
    """TD with gradient correction. It takes the arguments of `Rule`, and:

    Args:
        ratio: the step size of w, over that of θ.
        regularization: the decay of w. Above 0 the rule is TDRC, which becomes TD as it grows.
    """

    regularization: Float[Array, ""]

    def __init__(
        self,
        process: Process,
        value: Value,
        *,
        ratio: ArrayLike = 1.0,
        regularization: ArrayLike = 0.0,
        weights: ArrayLike | None = None,
        weight_decay: ArrayLike = 0.0,
    ) -> None:
        Rule.__init__(self, process, value, weights=weights, weight_decay=weight_decay)
        self.ratio = rate("ratio", ratio, positive=True)
        self.regularization = rate("regularization", regularization)

    def leading(self, errors: Array, estimates: Array) -> Array:
        return errors

    def coupling(self) -> Coupling:
        return super().coupling() | {(1, 1): -self.ratio * self.regularization}


def _scaled(both: Array, factor: Array) -> Array:
    """`both` with its second half multiplied by `factor`."""
    first, second = jnp.split(both, 2)
    return jnp.concatenate([first, factor * second])
