"""A chain as the list of its moves, which is what sampling needs and a matrix can't hold."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
import scipy.sparse
from jaxtyping import Array, Bool, Float, Int
from scipy.sparse import csr_array

from ..base.checks import is_traced, real_array, real_numpy
from .inputs import Labels, differs_from_one, listed, size_of, square_matrix


class Moves(eqx.Module):
    """Every one-step outcome, in no set order. A pair of states can appear more than once.

    A move that `ends` pays its reward, adds no future value, and is followed by a restart.
    """

    source: Int[Array | np.ndarray, " moves"]
    target: Int[Array | np.ndarray, " moves"]
    probability: Float[Array | np.ndarray, " moves"]
    ends: Bool[Array | np.ndarray, " moves"]
    size: int = eqx.field(static=True)

    @classmethod
    def from_matrix(cls, transitions: Any) -> Self:
        """A move for each stored entry. Zeros stay, so that shapes don't depend on the numbers."""
        matrix = square_matrix("transitions", transitions)
        if isinstance(matrix, np.ndarray):
            where, probability = np.indices(matrix.shape, np.int32).reshape(2, -1), matrix.ravel()
        else:
            where, probability = np.array(matrix.tocoo().coords, np.int32), matrix.data
        ends = np.zeros(probability.size, bool)
        return cls(where[0], where[1], probability, ends, size_of(matrix))

    def by_source(self, terms: Any) -> Any:
        """The sum of `terms` over the moves out of each state."""
        if is_traced(terms):
            return jax.ops.segment_sum(terms, self.source, self.size)
        return np.bincount(self.source, terms, self.size)

    def matrix(self, chosen: Any = True) -> csr_array:
        """The probabilities of the `chosen` moves, summed for each pair of states."""
        keep = (self.probability > 0) & chosen
        where = self.source[keep], self.target[keep]
        return csr_array((self.probability[keep], where), shape=(self.size, self.size))

    def rates(self) -> tuple[csr_array, np.ndarray]:
        """P off its diagonal, without the moves that end, and each state's chance to end.

        The diagonal takes the rest. Leaving it implicit is what avoids forming 1 − P[i, i].
        """
        onward = self.matrix(~self.ends & (self.source != self.target))
        return onward, self.by_source(self.probability * self.ends)

    def rewards_from(self, rewards: Any) -> Any:
        """The reward of each move, from one for each state left or each pair of states."""
        if scipy.sparse.issparse(rewards):
            table = square_matrix("rewards", rewards)
        else:
            table = (real_array if is_traced(rewards) else real_numpy)("rewards", rewards)
        if table.shape == (self.size,):
            return table[self.source]
        if table.shape == (self.size, self.size):
            return table[self.source, self.target] if self.source.size else np.zeros(0)
        raise ValueError(
            f"rewards has shape {table.shape}, but the chain has {self.size} states: give shape "
            f"({self.size},), paid on leaving a state, or {self.size, self.size}, paid on a move."
        )

    def normalised(self, rounding: float, terminal: np.ndarray) -> Self:
        """With the last rounding taken out of each row's sum. Refuses rows that miss by more."""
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
        """With each move into a terminal state ending, and none out of one possible."""
        probability = self.probability * ~terminal[self.source]
        return replace(self, probability=probability, ends=self.ends | terminal[self.target])

    def resting(self, paid: Any, named: bool, labels: Labels) -> np.ndarray:
        """Which states are absorbing and pay nothing. Traced rewards need them `named` instead."""
        possible = self.probability > 0
        absorbing = self.by_source(possible & (self.source != self.target)) == 0
        if not is_traced(paid):
            return absorbing & (self.by_source(possible & (paid != 0)) == 0)
        if absorbing.any() and not named:
            raise ValueError(
                f"States {listed(np.flatnonzero(absorbing), labels)} are absorbing, so they end an "
                "episode if they pay nothing, but rewards is traced and can't be read. Name those "
                "that end one in terminal, or pass terminal=[] if none does."
            )
        return np.zeros(self.size, bool)
