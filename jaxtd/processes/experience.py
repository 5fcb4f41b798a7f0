"""Where a rule's transitions come from: the chain that is walked, and each state's weight."""

from typing import TYPE_CHECKING, NamedTuple, Optional, Self

import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from . import inputs

if TYPE_CHECKING:
    from .mrp import MRP


class Transition(NamedTuple):
    """One sampled transition. For action values its states are pairs, numbered s·A + a.

    Attributes:
        state, reward, next_state: s, r and s′.
        discount: γ, or 0 if the transition ends its episode.
        linked: whether the next transition continues this one, so that a trace is kept.
        weight: the importance weight of s, where it is visited more or less often than updated.
        ratio: the importance ratio ρ = π(a|s)/b(a|s) under a behaviour policy b, or else 1.
        second: another transition out of s, drawn independently, if the rule asks for one.
    """

    state: Int[Array, "..."]
    reward: Float[Array, "..."]
    discount: Float[Array, "..."]
    next_state: Int[Array, "..."]
    linked: Bool[Array, "..."]
    weight: Float[Array, "..."] | float = 1.0
    ratio: Float[Array, "..."] | float = 1.0
    second: Optional["Transition"] = None

    @property
    def importance(self) -> Float[Array, "..."] | float:
        """The factor on its update."""
        return self.weight * self.ratio


class Experience(NamedTuple):
    """What must be sampled for a rule's updates to have its mean.

    Attributes:
        target: the chain whose values are learned.
        chain: the chain that is walked, which is another under a behaviour policy.
        ratios: ρ for each of `chain.moves`, or None if it is always 1.
        weights: each state's share of the updates, or None if that is its share of the visits.
        steps, trace: n and λ, or None for TD(0).
        valid: whether this is all true, where tracing hides the answer.
    """

    target: "MRP"
    chain: "MRP"
    ratios: Float[Array, " transitions"] | None = None
    weights: Float[Array | np.ndarray, " n"] | None = None
    steps: Int[Array, ""] | None = None
    trace: Float[Array, ""] | None = None
    valid: Bool[Array, ""] | None = None

    @property
    def shares(self) -> Float[Array | np.ndarray, " n"]:
        """d, each state's share of the updates."""
        return self.chain.stationary if self.weights is None else self.weights

    @property
    def on_policy(self) -> bool:
        """Whether d is the target chain's own stationary distribution, by construction."""
        return self.weights is None and self.ratios is None

    def weighted(self, weights: ArrayLike | None) -> Self:
        """With a user's weights, if any are given."""
        if weights is None:
            return self
        terminal, labels = np.asarray(self.target.terminal), self.target.states
        return self._replace(weights=inputs.distribution("weights", weights, terminal, labels))
