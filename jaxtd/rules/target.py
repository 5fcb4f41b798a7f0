"""Target networks (Mnih et al. 2015; Zhang, Yao and Whiteson 2021; Fellows et al. 2023).

    θ ← θ + α(r + γV(s′; θ̄) − V(s; θ))∇V(s; θ),    θ̇ = ∇V(θ)ᵀD(r + γPV(θ̄) − V(θ))

The target's weights θ̄ start at θ. They follow it as an average, or are copied from it at times.
"""

import abc
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree
from numpy.typing import ArrayLike

from .._jax.tracing import known, on_device
from ..base.checks import count, is_traced
from ..dynamics.flow import Flow, Points, State
from ..dynamics.stiff_part import Coupling, Product
from ..processes.experience import Transition
from ..processes.process import Process
from ..values.value import Value
from .direction import Direction
from .pointwise import Pointwise
from .rule import Rule, Update
from .rule import rate as checked_rate


class Target(NamedTuple):
    """How θ̄ follows θ. One of the three is given."""

    rate: Float[Array, ""] | None
    polyak: Float[Array, ""] | None
    period: Int[Array, ""] | None

    @classmethod
    def of(
        cls, rate: ArrayLike | None, polyak: ArrayLike | None, period: int | None
    ) -> Self | None:
        """From a rule's arguments, or None if they ask for no target network."""
        arguments = {"rate": rate, "polyak": polyak, "period": period}
        given = [name for name, number in arguments.items() if number is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each say how the target moves: give only one.")
        if period is not None:
            return cls(
                None,
                None,
                on_device(period if is_traced(period) else np.int64(count("period", period))),
            )
        if polyak is None:
            return None if rate is None else cls(checked_rate("rate", rate), None, None)
        share = checked_rate("polyak", polyak)
        if known(share) > 1:
            raise ValueError(f"polyak is {polyak}, but it is a share of θ − θ̄: at most 1.")
        return cls(None, share, None)


class Bootstrapping(Rule):
    """A semi-gradient rule whose next values may come from a target network.

    Attributes:
        target: the `rate`, `polyak` or `period` of the target network, or None if it has none.
    """

    target: Target | None

    @abc.abstractmethod
    def next_value(self, v: Pointwise, transition: Transition) -> Float[Array, ""]:
        """The value of the state that a transition reaches."""

    def mean_signal(self, values: Float[Array, "*vector n"]) -> Float[Array, " n"]:
        return self.weights * (self.td_errors(*values) if self.target else self.td_errors(values))

    def sampled_update(
        self, v: Pointwise, transition: Transition, target: Pointwise | None = None
    ) -> Direction:
        onward = transition.discount * self.next_value(target or v, transition)
        return (transition.reward + onward - v(transition.state)) * v.gradient(transition.state)

    def update(self, v: Pointwise, further: PyTree, transition: Transition, memory: None) -> Update:
        target = v.at(further) if self.target else v
        return (transition.importance * self.sampled_update(v, transition, target),), memory

    def coupling(self) -> Coupling:
        if self.target is None or self.target.rate is None:
            return super().coupling()
        return super().coupling() | {(1, 0): self.target.rate, (1, 1): -self.target.rate}

    def after_update(
        self, count: Array, old: tuple[PyTree, ...], new: tuple[PyTree, ...]
    ) -> tuple[PyTree, ...]:
        _, polyak, period = self.target or (None, None, None)
        if polyak is not None:
            return new[0], jax.tree.map(lambda x, y: y + polyak * (x - y), *old)
        if period is not None:
            return new[0], jax.tree.map(lambda x, y: jnp.where(count % period == 0, x, y), *new)
        return new

    @property
    def vectors(self) -> int:
        return 2 if self.target else 1

    @property
    def optimised_vectors(self) -> int:
        return 1

    def initial_auxiliary(self, theta: Points) -> Points | None:
        return theta if self.target else None

    def ode(self, name: str) -> Flow:
        if name == "td" and self.target and self.target.rate is None:
            given = "period" if self.target.polyak is None else "polyak"
            raise ValueError(
                f"{given} counts in updates, and a flow has none. Use mean_path or sample, or give "
                "rate=, for the flow dθ̄/dt = rate·(θ − θ̄)."
            )
        return super().ode(name)

    def require_optimiser(self) -> None:
        if self.target and self.target.rate is not None:
            raise ValueError(
                "rate moves the target by step size × rate, and an optimiser has no step size to "
                "multiply. Give polyak=, the share for each update, or period=."
            )

    def _numbers(self) -> dict[str, Array]:
        target = self.target._asdict() if self.target else {}
        return super()._numbers() | {name: x for name, x in target.items() if x is not None}

    def _outputs(self, state: State) -> tuple[Array, Product]:
        theta, frozen = self.split(state)
        values, velocity = super()._outputs(theta)
        if frozen is None:
            return values, velocity
        outputs = jnp.concatenate([values, self.value(frozen)])
        return outputs, lambda signal: jnp.concatenate([velocity(signal), jnp.zeros_like(frozen)])

    def _why_no_energy(self) -> str:
        if self.target is None:
            return super()._why_no_energy()
        return (
            "with a target network the state is (θ, θ̄), whose flow is no gradient flow even on a "
            "reversible chain."
        )


class TargetTD(Bootstrapping):
    """TD(0) whose next values come from a target network.

    It takes the arguments of `Rule`, and one of these three.

    Args:
        rate: dθ̄/dt = rate·(θ − θ̄). A discrete step moves θ̄ by step size × rate of the gap.
        polyak: the share of the gap θ − θ̄ that each update closes.
        period: θ̄ ← θ after every so many updates.

    Only `rate` gives a flow for `simulate`, and only the other two go with an optimiser.
    """

    def __init__(
        self,
        process: Process,
        value: Value,
        *,
        rate: ArrayLike | None = None,
        polyak: ArrayLike | None = None,
        period: int | None = None,
        weights: ArrayLike | None = None,
        weight_decay: ArrayLike = 0.0,
    ) -> None:
        Rule.__init__(self, process, value, weights=weights, weight_decay=weight_decay)
        self.target = Target.of(rate, polyak, period)
        if self.target is None:
            raise ValueError(
                "TargetTD needs to know how its target moves: give rate, polyak or period."
            )

    def next_value(self, v: Pointwise, transition: Transition) -> Float[Array, ""]:
        return v(transition.next_state)
