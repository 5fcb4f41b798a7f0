"""Off-policy evaluation: a target policy's values, learned on a behaviour policy's transitions."""

from collections.abc import Hashable

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..base.checks import is_traced, real_array
from .algorithm import Algorithm
from .experience import Experience
from .mrp import MRP
from .process import Process
from .splitting import Split


class OffPolicy(Process):
    """A target policy π evaluated under a behaviour policy b. `MDP.under` makes one.

    A = D(I − γP), where P is the chain of π and D holds the stationary distribution of b.

    Attributes:
        behaviour: the `MRP` of b, which gives the weights and the sampled paths.
        ratios: the importance ratio ρ = π(a|s)/b(a|s) of each entry of `behaviour.moves`.
        true_values: V^π.
    """

    _chain: MRP
    behaviour: MRP
    ratios: Float[Array, " transitions"]
    true_values: Float[Array, " n"]
    _split: Split

    def __init__(
        self, chain: MRP, behaviour: MRP, ratios: Float[ArrayLike, " transitions"]
    ) -> None:
        self.ratios = real_array("ratios", ratios)
        if self.ratios.shape != behaviour.moves.source.shape:
            raise ValueError(
                f"ratios has shape {self.ratios.shape}, but behaviour has "
                f"{len(behaviour.moves.source)} transitions: give one ratio for each."
            )
        try:
            weights = np.asarray(behaviour.stationary)
        except ValueError as error:
            raise ValueError(f"behaviour gives no single weight to each state. {error}") from None
        self._split = Algorithm(chain, weights=weights).split()
        self._chain, self.behaviour, self.true_values = chain, behaviour, chain.true_values

    @property
    def chain(self) -> MRP:
        """The `MRP` of the target policy."""
        return self._chain

    @property
    def states(self) -> tuple[Hashable, ...]:
        """The label of each state."""
        return self._chain.states

    def experience(self) -> Experience | None:
        own = type(self).split is OffPolicy.split
        return Experience(self._chain, self.behaviour, self.ratios) if own else None

    def split(self) -> Split:
        return self._split

    def __repr__(self) -> str:
        size = f"{self._chain.moves.size} states"
        if is_traced(self):
            return f"OffPolicy({size}, traced)"
        return (
            f"OffPolicy({size}, discount={float(self._chain.discount):.12g}, ratios up to "
            f"{np.asarray(self.ratios).max():.3g}, h={float(self.irreversibility):.3g})"
        )
