"""The Markov chain on state-action pairs, with only what sampling it needs.

`MDP.pairs` gives the same chain as an `MRP`, which solves for its values and its μ. That
takes far longer than a sampled run does.
"""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
from jaxtyping import Float

from .mdp import MDP


class PairChain:
    """The pairs that `policy` visits, numbered s·A + a. Its attributes are those of an `MRP`.

    Args:
        visits: `stationary`, if it is already known.
    """

    def __init__(
        self,
        mdp: MDP,
        policy: Float[np.ndarray, "n actions"],
        visits: Float[np.ndarray, " pairs"] | None,
    ) -> None:
        self._mdp, self._policy, self._visits = mdp, policy, visits
        self.moves, self.move_rewards = mdp.outcomes().between_pairs(policy)
        self.discount, self.start = mdp.discount, (np.asarray(mdp.start)[:, None] * policy).ravel()

    @property
    def states(self) -> list[tuple[Hashable, int]]:
        """The label of each pair."""
        return self._mdp.pair_labels

    @cached_property
    def stationary(self) -> Float[np.ndarray, " pairs"]:
        """Each pair's long-run share of the visits."""
        return self._mdp.visits(self._policy).ravel() if self._visits is None else self._visits
