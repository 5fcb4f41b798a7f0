"""The [s, a, s′] table of a Markov decision process, as a list of its outcomes."""

from collections.abc import Iterable
from typing import NamedTuple, Self, TypeGuard

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from ..base.checks import real_numpy
from ..base.labelled import Labels, by_labels, is_pandas
from .inputs import differs_from_one, rounding_of, shape_of, size_of
from .moves import Moves

MAX_OUTCOMES = 50_000_000


class DecisionTable(NamedTuple):
    """Each outcome of each action in each state. `shape` counts the states and the actions.

    An outcome that `ends` pays its reward and adds no future value, whatever its target. Episodes
    begin from the weights `start`, or uniformly if that is None.
    """

    source: Int[np.ndarray, " outcomes"]
    action: Int[np.ndarray, " outcomes"]
    target: Int[np.ndarray, " outcomes"]
    probability: Float[np.ndarray, " outcomes"]
    reward: Float[np.ndarray, " outcomes"]
    ends: Bool[np.ndarray, " outcomes"]
    shape: tuple[int, int]
    start: Float[np.ndarray, " n"] | None = None

    @property
    def pair(self) -> Int[np.ndarray, " outcomes"]:
        """The index s·A + a of each outcome's state and action."""
        return self.source * self.shape[1] + self.action

    def by_pair(self, terms: np.ndarray) -> Float[np.ndarray, "n actions"]:
        """The sum of `terms` over the outcomes of each state and action."""
        return np.bincount(self.pair, terms, self.shape[0] * self.shape[1]).reshape(self.shape)

    def successors(self) -> csr_array:
        """The probabilities of the outcomes that do not end, at [s·A + a, s′]."""
        (size, actions), kept = self.shape, (self.probability > 0) & ~self.ends
        where = self.pair[kept], self.target[kept]
        return csr_array((self.probability[kept], where), (size * actions, size))

    def under(self, policy: Float[np.ndarray, "n actions"]) -> Moves:
        """One transition for each outcome, with the probability that `policy` gives it."""
        probability = policy[self.source, self.action] * self.probability
        source, target = self.source.astype(np.int32), self.target.astype(np.int32)
        return Moves(source, target, probability, self.ends, self.shape[0])

    def between_pairs(
        self, policy: Float[np.ndarray, "n actions"]
    ) -> tuple[Moves, Float[np.ndarray, " transitions"]]:
        """The possible transitions (s, a) → (s′, a′), with a′ from `policy`, and their rewards."""
        (size, actions), taken = self.shape, policy > 0
        possible = np.flatnonzero(self.probability > 0)
        if (total := taken.sum(axis=1)[self.target[possible]].sum()) > MAX_OUTCOMES:
            raise ValueError(
                f"The chain of state-action pairs has {total:,} transitions, and the limit is "
                f"{MAX_OUTCOMES:,}. Use fewer states or actions, or fewer successors for each."
            )
        following = csr_array(policy)[self.target[possible]].tocoo()
        outcome = possible[following.row]
        source = self.pair[outcome].astype(np.int32)
        target = (self.target[outcome] * actions + following.col).astype(np.int32)
        probability = self.probability[outcome] * following.data
        moves = Moves(source, target, probability, self.ends[outcome], size * actions)
        return moves, self.reward[outcome]

    def normalised(self, rounding: float, terminal: Bool[np.ndarray, " n"]) -> Self:
        """With each action's probabilities summing to 1, and episodes ending at `terminal`.

        Sums that differ from 1 by more than `rounding` explains are refused.
        """
        if (bad := np.flatnonzero(self.probability < 0)).size:
            where = [int(index[bad[0]]) for index in (self.source, self.action, self.target)]
            raise ValueError(
                f"transitions{where} is {self.probability[bad[0]]}: a probability can't be "
                "negative."
            )
        sums = np.where(terminal[:, None], 1, self.by_pair(self.probability))
        wrong = differs_from_one(sums, self.by_pair(self.probability > 0), rounding)
        if wrong.any():
            state, action = np.argwhere(wrong)[0].tolist()
            raise ValueError(
                f"transitions[{state}, {action}] sums to {sums[state, action]:.15g}, not 1. "
                f"{self._advice(float(sums[state, action]), rounding)}"
            )
        return self._replace(
            probability=self.probability * ~terminal[self.source] / sums.ravel()[self.pair],
            ends=self.ends | terminal[self.target],
        )

    def _advice(self, total: float, rounding: float) -> str:
        """The likely way to mend probabilities that sum to `total`."""
        for axis, other in enumerate(
            [self._replace(source=self.target), self._replace(action=self.target)]
        ):
            if axis == 0 or self.shape[0] == self.shape[1]:
                sums = other.by_pair(self.probability)
                if not differs_from_one(sums, self.shape[0], rounding).any():
                    return f"It sums to 1 along axis {axis}: put the axes in the order [s, a, s′]."
        if total == 0:
            return (
                "If this state ends an episode, name it in terminal. If the action is not "
                "available there, give it the outcomes of one that is."
            )
        return "If the table was rounded, divide each transitions[s, a] by its sum."


def stacked(name: str, value: object) -> tuple[csr_array, float]:
    """An [s, a, s′] table in any of `MDP`'s forms as a matrix [s·A + a, s′], and its rounding."""
    if is_pandas(value):
        raise TypeError(
            f"{name} is a pandas table, whose labels can't be matched to three axes. Pass an "
            "array with the axes [s, a, s′], and any labels in states."
        )
    if _is_sparse_list(value):
        value = _from_sparse_list(name, value)
    if scipy.sparse.issparse(value):
        table = scipy.sparse.coo_array(value)
        _require_axes(name, shape := shape_of(table))
        _require_few(name, table.nnz)
        where, entries = table.coords, table.data
        if (bad := np.flatnonzero(~np.isfinite(entries))).size:
            real_numpy(f"{name}{[int(index[bad[0]]) for index in where]}", entries[bad[0]])
        entries = real_numpy(name, entries)
    else:
        table = real_numpy(name, value)
        _require_axes(name, shape := table.shape)
        _require_few(name, int(np.count_nonzero(table)))
        where = np.nonzero(table)
        entries = table[where]
    *leading, size = shape
    rows = np.ravel_multi_index(where[:-1], leading)
    return csr_array((entries, (rows, where[-1])), (np.prod(leading), size)), rounding_of(value)


def table_from(transitions: csr_array, rewards: object, labels: Labels) -> DecisionTable:
    """The outcomes in a `stacked` matrix, each with its reward."""
    size, entries = len(labels), transitions.tocoo()
    actions = size_of(transitions) // size
    pair, target = (index.astype(np.int32) for index in entries.coords)
    source, action = np.divmod(pair, np.int32(actions))
    given = by_labels("rewards", rewards, labels, range(actions))
    if _is_sparse_list(given):
        given = _from_sparse_list("rewards", given)
    sparse = scipy.sparse.issparse(given)
    if not sparse:
        given = real_numpy("rewards", given)
    shape = shape_of(given)
    if shape in [(size, actions, size), (size * actions, size)]:
        paid = stacked("rewards", given)[0] if sparse else np.asarray(given).reshape(-1, size)
        reward = paid[pair, target] if pair.size else np.zeros(0)
    elif shape in [(size, actions), (size,)]:
        paid = real_numpy("rewards", scipy.sparse.coo_array(given).toarray() if sparse else given)
        reward = paid[source] if paid.ndim == 1 else paid[source, action]
    else:
        raise ValueError(
            f"rewards has shape {shape}, but transitions has {size} states and {actions} actions: "
            f"give shape {size, actions}, paid for an action, or {size, actions, size}, paid for "
            f"an outcome.{' Transpose it.' * (shape == (actions, size))}"
        )
    ends = np.zeros(pair.size, bool)
    return DecisionTable(source, action, target, entries.data, reward, ends, (size, actions))


def _is_sparse_list(value: object) -> TypeGuard[Iterable[object]]:
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        value = list(value)
    return isinstance(value, list | tuple) and any(map(scipy.sparse.issparse, value))


def _from_sparse_list(name: str, matrices: Iterable[object]) -> csr_array:
    """The matrix [s·A + a, s′], from one matrix [s, s′] for each action."""
    blocks = [csr_array(matrix) for matrix in matrices]
    actions, size = len(blocks), size_of(blocks[0])
    if {block.shape for block in blocks} != {(size, size)}:
        raise ValueError(
            f"{name} is a list of sparse matrices, so it must hold one [s, s′] matrix for each "
            f"action, all square and of one size. Their shapes are "
            f"{list(dict.fromkeys(block.shape for block in blocks))[:4]}. If there is one "
            f"[a, s′] matrix for each state, pass scipy.sparse.vstack({name})."
        )
    if actions == size > 1:
        raise ValueError(
            f"{name} is a list of {size} sparse {size}×{size} matrices, which could be one for "
            "each action or one for each state. Pass one array with the axes [s, a, s′]."
        )
    by_action = csr_array(scipy.sparse.vstack(blocks))
    return by_action[np.arange(actions * size).reshape(actions, size).T.ravel()]


def _require_axes(name: str, shape: tuple[int, ...]) -> None:
    advice = ""
    if len(shape) == 3 and all(shape):
        if shape[0] == shape[2]:
            return
        if shape[1] == shape[2]:
            advice = f" If its axes are [a, s, s′], pass np.transpose({name}, (1, 0, 2))."
        elif shape[0] == shape[1]:
            advice = f" If its axes are [s, s′, a], pass np.transpose({name}, (0, 2, 1))."
    elif len(shape) == 2 and all(shape):
        if shape[0] % shape[1] == 0:
            return
        if shape[1] % shape[0] == 0:
            advice = " Its transpose has such a shape."
    raise ValueError(
        f"{name} has shape {shape}, but with n states and A actions it must be [n, A, n], or "
        f"[n·A, n] with the row s·A + a for state s and action a.{advice}"
    )


def _require_few(name: str, outcomes: int) -> None:
    if outcomes > MAX_OUTCOMES:
        raise ValueError(
            f"{name} has {outcomes:,} entries that are not 0, and the limit is {MAX_OUTCOMES:,}. "
            "Merge states, or drop the least likely outcomes."
        )
