"""The residual gradient algorithm (Baird 1995): gradient descent on ½‖δ‖²_D.

    θ ← θ + αδ(∇V(s) − γ∇V(s″)),    θ̇ = ∇Vᵀ(I − γP)ᵀDδ

The TD error δ is that of one successor s′ of s, and s″ is another, drawn independently.
"""

from typing import ClassVar

from jaxtyping import Array, Float

from ..processes.experience import Transition
from .direction import Direction
from .pointwise import Pointwise
from .rule import Rule


class ResidualGradient(Rule):
    """Gradient descent on the mean squared Bellman error. It takes the arguments of `Rule`.

    Sampling draws two independent successors of each state, so it can't replay a log.
    """

    successors: ClassVar[int] = 2

    __init__ = Rule.__init__

    def mean_signal(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        errors = self.weights * self.td_errors(values)
        return errors - self.predecessors(errors)

    def sampled_update(self, v: Pointwise, transition: Transition) -> Direction:
        other = transition.second
        assert other is not None
        onward = other.ratio * other.discount * v.gradient(other.next_state)
        return v.td_error(transition) * (v.gradient(transition.state) - onward)

    def _why_no_energy(self) -> str:
        return "it is the gradient flow of the Bellman error itself, with no skew part to remove."
