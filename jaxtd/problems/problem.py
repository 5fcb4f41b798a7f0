"""What each built-in problem returns."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float

from ..dynamics.bracket import Field
from ..processes.mdp import MDP
from ..processes.process import Process
from ..rules.td import TD
from .grid import Grid


class Problem(NamedTuple):
    """A `TD`, the θ₀ that its source starts from, and an exact T if it comes with one."""

    td: TD
    start: Float[np.ndarray, " m"]
    transform: Field | None = None

    @property
    def process(self) -> Process:
        """The process of `td`, to pair with another value function."""
        return self.td.process

    @property
    def features(self) -> Float[Array, "n features"] | None:
        """A row of features for each state, or None if the values are a formula."""
        return getattr(self.td.value, "features", None)


class ControlProblem(Problem):
    """A `Problem` that evaluates a policy of an `MDP`. It unpacks as any `Problem` does.

    Attributes:
        mdp: the decision process, with the environment's own rewards.
        mdp_features: a row of features for each state of `mdp`. They equal `features`, unless
            `td` leaves out states that its policy never visits.
        policy, behaviour: the target policy of `td`, and the policy that weights its states.
        grid: where `plots.values` draws each state, or None if the states form no grid.
    """

    mdp: MDP
    mdp_features: Float[np.ndarray, "n features"]
    policy: Float[np.ndarray, "n actions"]
    behaviour: Float[np.ndarray, "n actions"]
    grid: Grid | None = None

    @classmethod
    def of(
        cls,
        td: TD,
        start: Float[np.ndarray, " m"],
        mdp: MDP,
        features: Float[np.ndarray, "n features"],
        policy: Float[np.ndarray, "n actions"],
        behaviour: Float[np.ndarray, "n actions"],
    ) -> Self:
        self = cls(td, start)
        self.mdp, self.mdp_features, self.policy, self.behaviour = mdp, features, policy, behaviour
        return self
