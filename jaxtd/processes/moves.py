"""A Markov chain as an edge list, in which one pair of states can have several transitions.

Sampling needs each outcome with its own reward, which a transition matrix can't hold.
"""

from dataclasses import replace
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy.sparse import csr_array

from .inputs import differs_from_one, size_of, square_matrix


class Moves(eqx.Module):
    """Every one-step outcome, in no set order. A pair of states can appear more than once.

    A transition that `ends` pays its reward, adds no future value, and is followed by a restart.
    """

    source: Int[Array | np.ndarray, " transitions"]
    target: Int[Array | np.ndarray, " transitions"]
    probability: Float[Array | np.ndarray, " transitions"]
    ends: Bool[Array | np.ndarray, " transitions"]
    size: int = eqx.field(static=True)

    @classmethod
    def from_matrix(cls, transitions: object) -> Self:
        """A transition for each stored entry. Zeros stay, so shapes don't depend on numbers."""
        matrix = square_matrix("transitions", transitions)
        if isinstance(matrix, np.ndarray):
            where, probability = np.indices(matrix.shape, np.int32).reshape(2, -1), matrix.ravel()
        else:
            where, probability = np.array(matrix.tocoo().coords, np.int32), matrix.data
        ends = np.zeros(probability.size, bool)
        return cls(where[0], where[1], probability, ends, size_of(matrix))

    def by_source(self, terms: Float[ArrayLike, " transitions"]) -> Float[np.ndarray, " n"]:
        """The sum of `terms` over the transitions out of each state."""
        return np.bincount(self.source, terms, self.size)

    def matrix(self, chosen: Bool[ArrayLike, "#transitions"] = True) -> csr_array:
        """The probabilities of the `chosen` transitions, summed for each pair of states."""
        keep = (self.probability > 0) & np.asarray(chosen)
        where = self.source[keep], self.target[keep]
        return csr_array((self.probability[keep], where), shape=(self.size, self.size))

    def rates(self) -> tuple[csr_array, Float[np.ndarray, " n"]]:
        """The off-diagonal part of P, and the probability that each state ends the episode.

        The diagonal takes the rest. Leaving it implicit avoids the cancellation in 1 − P[i, i].
        """
        onward = self.matrix(~self.ends & (self.source != self.target))
        return onward, self.by_source(self.probability * self.ends)

    def absorbing(self) -> Bool[np.ndarray, " n"]:
        """Which states lead only to themselves."""
        return self.by_source((self.probability > 0) & (self.source != self.target)) == 0

    def normalised(self, rounding: float, terminal: np.ndarray) -> Self:
        """With each row scaled to sum to 1. Rows that `rounding` can't explain are refused."""
        if (bad := np.flatnonzero(self.probability < 0)).size:
            raise ValueError(
                f"transitions[{self.source[bad[0]]}, {self.target[bad[0]]}] is "
                f"{self.probability[bad[0]]}: a probability can't be negative."
            )
        sums = self.by_source(self.probability)
        wrong = differs_from_one(sums, self.by_source(self.probability > 0), rounding) & ~terminal
        if wrong.any():
            row = wrong.argmax()
            columns = np.bincount(self.target, self.probability, self.size)
            if not (differs_from_one(columns, self.size, rounding) & ~terminal).any():
                fix = "The rows do not sum to 1 but the columns do: transpose the matrix."
            elif sums[row] == 0:
                fix = "If this state ends an episode, name it in terminal."
            else:
                fix = "If the table was rounded, rescale the rows: P / P.sum(axis=1)[:, None]."
            raise ValueError(f"transitions row {row} sums to {sums[row]:.15g}, not 1. {fix}")
        return replace(
            self, probability=self.probability / np.where(terminal, 1, sums)[self.source]
        )

    def ending_at(self, terminal: np.ndarray) -> Self:
        """With each transition into a terminal state ending, and none out of one possible."""
        probability = self.probability * ~terminal[self.source]
        return replace(self, probability=probability, ends=self.ends | terminal[self.target])
