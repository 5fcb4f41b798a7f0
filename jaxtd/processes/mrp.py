"""A Markov reward process, continuing or episodic."""

from collections.abc import Hashable
from typing import Self

import equinox as eqx
import jax
import numpy as np
import scipy.sparse
from jaxtyping import Array, ArrayLike, Bool, Float
from scipy.sparse import csr_array

from .._jax.tracing import on_device
from .._linalg import m_matrix
from ..base.checks import is_traced, real_array, real_numpy, require_float64
from ..base.labelled import Labels, by_labels
from . import inputs, structure
from .bellman import bellman_system, traced_values_for, values_for
from .experience import Experience
from .moves import Moves
from .operator import Dense
from .process import Process
from .reversal import mix_with_reversal
from .splitting import Split, split_matrix
from .stationary import stationary


class MRP(Process):
    """A Markov chain with rewards: A = D_μ(I − γP) and V* = (I − γP)⁻¹R.

    `transitions` is [n, n], dense or SciPy sparse, and its rows sum to 1. `rewards` is [n], paid
    on leaving a state, or [n, n], paid on a transition.
    An episode ends at the states in `terminal` and at absorbing states without reward, and
    restarts from the weights `start`. P then leaves out the transitions that end, and μ is the
    share of visits. `states` gives the states labels, which by default are a DataFrame's own. Any
    Series, DataFrame or dict is matched to them by label. `transitions` can also be `Moves`, which
    say themselves where episodes end, with one reward for each.

    >>> MRP([[0.5, 0.5], [0, 1]], [-1, 0], discount=1).true_values.tolist()
    [-2.0, 0.0]
    """

    true_values: Float[Array, " n"]
    rewards: Float[Array, " n"]
    discount: Float[Array, ""]
    terminal: Bool[Array, " n"]
    start: Float[Array, " n"]
    moves: Moves
    move_rewards: Float[Array, " transitions"]
    _stationary: Float[Array, " n"]
    _split: Split
    _labels: Labels = eqx.field(static=True)

    def __init__(
        self,
        transitions: object,
        rewards: object,
        discount: Float[ArrayLike, ""],
        terminal: object = None,
        start: object = None,
        states: object = None,
    ) -> None:
        require_float64()
        discount = inputs.fraction("discount", discount)
        traced, edge_list = is_traced(rewards), isinstance(transitions, Moves)
        transitions, states = inputs.labelled_matrix("transitions", transitions, states)
        moves = transitions if isinstance(transitions, Moves) else Moves.from_matrix(transitions)
        labels = inputs.check_labels(states, moves.size)
        ended = inputs.terminal_mask(terminal, labels)
        rounding = inputs.rounding_of(moves.probability if edge_list else transitions)
        moves = moves.normalised(rounding, ended)
        if edge_list:
            paid = _listed_rewards(moves, rewards, traced)
        else:
            paid = _tabled_rewards(moves, by_labels("rewards", rewards, labels, labels), traced)
            if not traced:
                unpaid = moves.by_source((moves.probability > 0) & (paid != 0)) == 0
                ended |= moves.absorbing() & unpaid
            elif terminal is None:
                _require_no_absorbing(moves, labels)
        moves = moves.ending_at(ended)
        start = inputs.start_distribution(start, ended, labels)

        graph = structure.with_restarts(moves, start)
        if discount == 1:
            inputs.require_ending(structure.never_ending(graph, ended), labels)
        rates, slack = bellman_system(moves, discount, ended)
        if traced:
            expected = jax.ops.segment_sum(paid * moves.probability, moves.source, moves.size)
            values = traced_values_for(rates, slack, expected)
        else:
            expected = moves.by_source(paid * moves.probability)
            values = values_for(rates, slack, expected)

        full = 4 * rates.nnz > moves.size**2
        dense = full if edge_list else not scipy.sparse.issparse(transitions)
        shares, split = _stationary_and_split(graph, m_matrix.assembled(rates, slack), dense)

        self._labels = labels
        self._stationary, self._split = on_device((shares, split))
        self.discount, self.terminal, self.start = on_device((np.float64(discount), ended, start))
        self.moves = on_device(moves)
        self.true_values, self.rewards, self.move_rewards = on_device((values, expected, paid))

    @property
    def chain(self) -> Self:
        """Itself, as the chain behind this `Process`."""
        return self

    @property
    def states(self) -> tuple[Hashable, ...]:
        """The label of each state."""
        return tuple(self._labels)

    @property
    def stationary(self) -> Float[Array, " n"]:
        """μ, the long-run share of visits. It is 0 on terminal and transient states."""
        self._require_one_class()
        return self._stationary

    def experience(self) -> Experience | None:
        return Experience(self, self) if type(self).split is MRP.split else None

    def split(self) -> Split:
        self._require_one_class()
        return self._split

    @property
    def transitions(self) -> np.ndarray | csr_array:
        """The probability of each next state, with terminal states absorbing. Rows sum to 1."""
        loops = scipy.sparse.diags_array(np.asarray(self.terminal, float))
        return self._in_own_form(self.host_moves().matrix() + loops)

    @property
    def continuing(self) -> np.ndarray | csr_array:
        """The P of A and V*: `transitions` without the transitions that end an episode."""
        moves = self.host_moves()
        return self._in_own_form(moves.matrix(~moves.ends))

    @property
    def closed_classes(self) -> list[list[Hashable]]:
        """The groups of states that the chain, with its restarts, never leaves once inside."""
        return [[self._labels[i] for i in states] for states in self._classes()]

    @property
    def transient_states(self) -> list[Hashable]:
        """The states that are neither terminal nor in a closed class."""
        transient = ~np.asarray(self.terminal)
        transient[np.concatenate(self._classes())] = False
        return [self._labels[i] for i in np.flatnonzero(transient).tolist()]

    @property
    def period(self) -> int:
        """The period of the closed class, restarts included. It is 1 for an aperiodic chain."""
        self._require_one_class()
        graph = self._graph()
        return structure.period(graph, structure.closed_classes(graph)[0])

    def with_h(self, h: Float[ArrayLike, ""]) -> Self:
        """The chain with the same μ, S, Ω and V* and irreversibility `h`, from 0 up to its own.

        Its transitions are Pₛ = ½(P + P*) + ½s(P − P*), with P* the time reversal and s the ratio
        of the new h to the old. Its rewards are (I − γPₛ)V*, paid on leaving a state.
        """
        inputs.require_concrete("with_h's chain or h", (self, h))
        symmetric, skew, own = self.split()
        h, own = real_numpy("h", h), float(own)
        if h.ndim or not 0 <= h <= own * (1 + 1e-12):
            raise ValueError(
                f"h must be one number from 0 to this chain's own h = {own:.15g}, not {h}: beyond "
                "that, probabilities can turn negative. For the flow alone, use TD.with_h."
            )
        terminal, share = (
            np.asarray(self.terminal),
            max(0.5 - 0.5 * float(h) / own, 0) if own else 0.0,
        )
        moves, start = mix_with_reversal(
            self.host_moves(), np.asarray(self.stationary), np.asarray(self.start), terminal, share
        )
        system = bellman_system(moves, float(self.discount), terminal)
        rewards = m_matrix.product(*system, np.asarray(self.true_values))
        if not h:
            skew = eqx.tree_at(lambda part: part.entries, skew, np.zeros(skew.entries.shape))
        return eqx.tree_at(
            lambda mrp: (mrp.moves, mrp.start, mrp.rewards, mrp.move_rewards, mrp._split),
            self,
            on_device((moves, start, rewards, rewards[moves.source], (symmetric, skew, h))),
        )

    def __repr__(self) -> str:
        size = f"{self.moves.size} states"
        if is_traced(self):
            return f"MRP({size}, traced)"
        kind = "episodic" if self.host_moves().rates()[1].any() else "continuing"
        h = float(self._split[2])
        last = f"{len(self._classes())} closed classes" if np.isnan(h) else f"h={h:.3g}"
        return f"MRP({size}, {kind}, discount={float(self.discount):.12g}, {last})"

    def host_moves(self) -> Moves:
        """`moves` as NumPy arrays."""
        inputs.require_concrete("This MRP", self.moves)
        return jax.tree.map(np.asarray, self.moves)

    def _graph(self) -> csr_array:
        return structure.with_restarts(self.host_moves(), np.asarray(self.start))

    def _classes(self) -> list[np.ndarray]:
        classes = structure.closed_classes(self._graph())
        return [states[states < self.moves.size] for states in classes]

    def _in_own_form(self, matrix: csr_array) -> np.ndarray | csr_array:
        return matrix.toarray() if isinstance(self._split[0], Dense) else matrix

    def _require_one_class(self) -> None:
        if not is_traced(self._split[2]) and np.isnan(np.asarray(self._split[2])):
            classes = self._classes()
            shown = " and ".join(inputs.listed(states, self._labels) for states in classes[:5])
            raise ValueError(
                f"The stationary distribution is not unique: transitions has {len(classes)} closed "
                f"classes, {'among them ' * (len(classes) > 5)}{shown}. true_values is still "
                "defined. For μ, A or h, build an MRP from one class, or link the classes."
            )


def _listed_rewards(moves: Moves, rewards: object, traced: bool) -> Array | np.ndarray:
    """The reward of each transition, from just such a list."""
    paid = (real_array if traced else real_numpy)("rewards", rewards)
    if paid.shape != moves.source.shape:
        raise ValueError(
            f"rewards has shape {paid.shape}, but transitions lists {moves.source.size} "
            "transitions: give one reward for each."
        )
    return paid


def _tabled_rewards(moves: Moves, rewards: object, traced: bool) -> Array | np.ndarray:
    """The reward of each transition, from one for each state left or each pair of states."""
    if scipy.sparse.issparse(rewards):
        table = inputs.square_matrix("rewards", rewards)
    else:
        table = (real_array if traced else real_numpy)("rewards", rewards)
    if table.shape == (moves.size,):
        return table[moves.source]
    if table.shape == (moves.size, moves.size):
        return table[moves.source, moves.target] if moves.source.size else np.zeros(0)
    raise ValueError(
        f"rewards has shape {table.shape}, but the chain has {moves.size} states: give shape "
        f"({moves.size},), paid on leaving a state, or {moves.size, moves.size}, paid on a "
        "transition."
    )


def _require_no_absorbing(moves: Moves, labels: Labels) -> None:
    if (absorbing := np.flatnonzero(moves.absorbing())).size:
        raise ValueError(
            f"States {inputs.listed(absorbing, labels)} are absorbing, so they end an "
            "episode if they pay nothing, but rewards is traced and can't be read. Name those "
            "that end one in terminal, or pass terminal=[] if none does."
        )


def _stationary_and_split(
    graph: csr_array, bellman: csr_array, dense: bool
) -> tuple[np.ndarray, Split]:
    """μ, and the parts of A = D_μ(I − γP). They are NaN if there are several closed classes.

    NaN, not a static flag, keeps the structure of the pytree the same whatever the numbers.
    """
    states, *others = structure.closed_classes(graph)
    shares = np.zeros(inputs.size_of(graph))
    if others:
        undefined = jax.tree.map(
            lambda leaf: np.full(leaf.shape, np.nan) if leaf.dtype == float else leaf,
            split_matrix(bellman, 1.0, dense),
        )
        return shares[:-1] * np.nan, undefined
    shares[states], noise = stationary(graph[states][:, states])
    shares = shares[:-1] / shares[:-1].sum()
    return shares, split_matrix(csr_array(bellman * shares[:, None]), noise, dense)
