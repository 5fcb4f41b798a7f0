"""Q-learning (Watkins 1989) and expected SARSA (van Seijen et al. 2009), on action values Q.

    θ ← θ + α(r + γv(s′) − Q(s, a))∇Q(s, a),    θ̇ = ∇QᵀD(r + γPv − Q)

The next state's value v is maxₐQ(s′, a) in Q-learning, and Σₐπ(a|s′)Q(s′, a) in expected SARSA.
With a target network, v is that of Q(θ̄). Q-learning is then the expected update of DQN.
"""

import abc
import functools
from collections.abc import Callable
from typing import Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from .._jax.indexing import entry
from .._jax.tracing import on_device
from ..base.checks import is_traced, real_numpy, require_float64
from ..base.labelled import Labels, by_label, by_labels, is_frame, row_labels
from ..processes.experience import Experience, Transition
from ..processes.inputs import require_concrete
from ..processes.mdp import MDP
from ..processes.mrp import MRP
from ..processes.operator import operator_of
from ..processes.pair_chain import PairChain
from ..values.formula import Formula
from ..values.pairs import over_pairs
from ..values.value import Value
from .expected_update import Bellman
from .pointwise import Pointwise
from .target import Bootstrapping, Target
from .td import TD

_WRITTEN_OUT = 32  # actions, up to which a sampled update reduces over them without a loop
Row = Float[Array, " actions"]


class Control(Bootstrapping):
    """What Q-learning and expected SARSA share. Vectors over pairs have (s, a) at s·A + a."""

    process: MDP  # pyright: ignore[reportIncompatibleVariableOverride]
    actions: int = eqx.field(static=True)
    _behaviour: Float[np.ndarray, "n actions"]
    _given_weights: bool = eqx.field(static=True)

    @abc.abstractmethod
    def state_value(self, row: Row, state: Int[Array, ""]) -> Float[Array, ""]:
        """v(s), from the values of its actions."""

    def next_value(self, v: Pointwise, transition: Transition) -> Float[Array, ""]:
        state = transition.next_state // self.actions
        return self.state_value(v.action_values(state, self.actions), state)

    def experience(self) -> Experience:
        if is_traced(self._behaviour):
            raise TypeError(
                f"A {type(self).__name__} is sampled from tables that are set up in NumPy, so it "
                "can't be an argument of a traced function. Let the function close over the rule, "
                "or make the rule inside it from the MDP and the traced numbers."
            )
        visits = None if self._given_weights else np.asarray(self.weights)
        # It has each attribute of an `MRP` that a sampler reads. Only a log would need more.
        pairs = cast(MRP, PairChain(self.process, self._behaviour, visits))
        return Experience(pairs, pairs, weights=self.weights if self._given_weights else None)

    def why_no_log(self) -> str:
        return f"{type(self).__name__} needs each transition's action, and a log holds none."

    def suits_kernel(self, runs: int, projected: bool) -> bool:
        # Each run reads the values of all the next state's actions.
        reads_suit = super().suits_kernel(runs * self.actions, False)
        return self.actions <= _WRITTEN_OUT and reads_suit and super().suits_kernel(runs, projected)

    def _set_up(
        self,
        mdp: MDP,
        value: Value,
        true_values: Callable[[], Array | np.ndarray],
        weights: ArrayLike | None,
        behaviour: ArrayLike | None,
        weight_decay: ArrayLike,
    ) -> None:
        self.actions, self._given_weights = mdp.action_count, weights is not None
        value = over_pairs(value, mdp.states, self.actions)
        if weights is None and behaviour is None:
            raise ValueError(
                f"{type(self).__name__} needs to know how often each pair is updated: give "
                "weights=[s, a], or a behaviour=[s, a] policy whose visits are the weights."
            )
        shares = None if weights is None else _pair_weights(mdp, weights)
        if behaviour is None and shares is not None:  # The actions keep their proportions.
            totals = shares.sum(axis=1, keepdims=True)
            behaviour = np.where(totals > 0, shares / np.where(totals, totals, 1), 1 / self.actions)
        self._behaviour = mdp.checked_policy("behaviour", behaviour)
        if shares is None:
            shares = mdp.visits(self._behaviour)
        flat = on_device([np.ravel(np.asarray(x)) for x in (true_values(), shares, mdp.rewards)])
        self._begin(mdp, value, flat[0], weight_decay)  # pyright: ignore[reportArgumentType]
        self._bellman = Bellman(
            flat[1], flat[2], operator_of(float(mdp.discount) * mdp.successors())
        )

    def _backup(self, values: Float[Array, " pairs"]) -> Float[Array, " n"]:
        rows = values.reshape(-1, self.actions)
        return jax.vmap(self.state_value)(rows, jnp.arange(len(rows)))

    def _influence(self) -> Float[Array, " pairs"]:
        arriving = self.bellman.discounted.transposed_times(
            self.weights, len(self.weights) // self.actions
        )
        return self.weights + jnp.repeat(arriving / self.actions, self.actions)

    def _labels(self) -> Labels:
        return self.process.pair_labels

    def _without_extras(self) -> Self:
        return super()._without_extras()._replaced(_behaviour=None, _given_weights=False)

    def _for_sampling(self, independent: bool) -> Self:
        return super()._for_sampling(independent)._without_extras()


class QLearning(Control):
    """Q-learning, whose values approach Q*. The max is a kink, so a run has an `error`.

    Args:
        mdp: the `MDP`.
        value: action values: `Network(model, features, actions=A)`, or any value function with an
            entry for each pair, at s·A + a.
        weights: [s, a], the share of the updates that each pair gets.
        behaviour: [s, a], the policy that sampled paths follow. Its visits are the default weights.
            One of `weights` and `behaviour` is needed.
        rate, polyak, period: one of these adds a target network, as in `TargetTD`.
        weight_decay: λ, which adds −λθ to θ̇.
    """

    def __init__(
        self,
        mdp: MDP,
        value: Value,
        *,
        weights: ArrayLike | None = None,
        behaviour: ArrayLike | None = None,
        rate: ArrayLike | None = None,
        polyak: ArrayLike | None = None,
        period: int | None = None,
        weight_decay: ArrayLike = 0.0,
    ) -> None:
        _require_mdp(mdp)
        self.target = Target.of(rate, polyak, period)
        self._set_up(mdp, value, lambda: mdp.optimal_values, weights, behaviour, weight_decay)

    def state_value(self, row: Row, state: Int[Array, ""]) -> Float[Array, ""]:
        return row.max() if len(row) > _WRITTEN_OUT else functools.reduce(jnp.maximum, row)

    @property
    def smoothness(self) -> int:
        return 0 if self.actions > 1 else self.value.smoothness

    @property
    def is_continuous(self) -> bool:
        """No gradient passes through the max, so it bends the field and does not make it jump."""
        return self._built_in and self.value.smoothness > 0

    @property
    def is_affine(self) -> bool:
        return self.actions == 1 and super().is_affine

    def _why_no_energy(self) -> str:
        return (
            "the max makes its matrix A change with θ, so no one energy stands behind it. Under a "
            "fixed policy, ExpectedSARSA has a T."
        )


class ExpectedSARSA(Control):
    """Expected SARSA. It takes the arguments of `QLearning`, and is on policy by default.

    Args:
        policy: π as [s, a] probabilities, whose values Q^π are learned. Without a target network
            the rule is then TD on the chain of pairs, and has a T. Or a JAX function from one
            state's action values to their probabilities, such as `jax.nn.softmax`. No gradient
            passes through it, `weights` or `behaviour` is needed, and `value_error` is from Q*.
    """

    policy: Float[Array, "n actions"] | Formula

    def __init__(
        self,
        mdp: MDP,
        value: Value,
        policy: ArrayLike | Callable[[Row], Row],
        *,
        weights: ArrayLike | None = None,
        behaviour: ArrayLike | None = None,
        rate: ArrayLike | None = None,
        polyak: ArrayLike | None = None,
        period: int | None = None,
        weight_decay: ArrayLike = 0.0,
    ) -> None:
        _require_mdp(mdp)
        self.target = Target.of(rate, polyak, period)
        if callable(policy):
            self.policy = _policy_function(policy, mdp.action_count)
            self._set_up(mdp, value, lambda: mdp.optimal_values, weights, behaviour, weight_decay)
            return
        table = mdp.checked_policy("policy", policy)
        self.policy = on_device(table)
        if weights is None and behaviour is None:
            behaviour = table
        self._set_up(mdp, value, lambda: _values_of(mdp, table), weights, behaviour, weight_decay)

    def state_value(self, row: Row, state: Int[Array, ""]) -> Float[Array, ""]:
        policy = self.policy(row) if isinstance(self.policy, Formula) else entry(self.policy, state)
        return policy @ row if len(row) > _WRITTEN_OUT else functools.reduce(jnp.add, policy * row)

    @property
    def smoothness(self) -> int:
        policy = self.policy.smoothness if isinstance(self.policy, Formula) else 3
        return min(self.value.smoothness, policy)

    @property
    def is_affine(self) -> bool:
        return not isinstance(self.policy, Formula) and super().is_affine

    def suits_kernel(self, runs: int, projected: bool) -> bool:
        return not isinstance(self.policy, Formula) and super().suits_kernel(runs, projected)

    @property
    def has_energy(self) -> bool:
        return self._built_in and not (self.target or isinstance(self.policy, Formula))

    def gradient_system(self) -> TD:
        """The same flow, as TD on the chain of pairs."""
        if not self.has_energy:
            super().gradient_system()
        pairs = self.process.pairs(self.policy)
        on_policy = not self._given_weights and np.array_equal(
            np.asarray(self.policy), self._behaviour
        )
        weights = None if on_policy else self.weights
        return TD(pairs, self.value, weights=weights, weight_decay=self.weight_decay)

    def _why_no_energy(self) -> str:
        if not isinstance(self.policy, Formula):
            return super()._why_no_energy()
        return "its policy changes with θ, and so does its matrix A. Give a fixed [s, a] policy."


def _require_mdp(mdp: object) -> None:
    require_float64()
    if not isinstance(mdp, MDP):
        raise TypeError(f"mdp must be an MDP, which has actions, not {type(mdp).__name__}.")


def _pair_weights(mdp: MDP, weights: ArrayLike) -> Float[np.ndarray, "n actions"]:
    """`weights` scaled to sum to 1, less the pairs of terminal states, which have no update."""
    require_concrete("weights", weights)
    shape = mdp.state_count, mdp.action_count
    if is_frame(weights):
        ordered = by_labels("weights", weights, mdp.states, range(shape[1]), absent=0.0)
    elif row_labels(weights):
        ordered = by_label("weights", weights, mdp.pair_labels, absent=0.0)
    else:
        ordered = weights
    table = real_numpy("weights", ordered)
    if table.shape not in (shape, (shape[0] * shape[1],)):
        raise ValueError(
            f"weights has shape {table.shape}, but must be {shape}: one for each state and action."
        )
    table = table.reshape(shape) * ~np.asarray(mdp.terminal)[:, None]
    if table.min() < 0:
        state, action = np.argwhere(table < 0)[0].tolist()
        raise ValueError(
            f"weights is {table[state, action]:g} for action {action} in state "
            f"{mdp.states[state]!r}: no weight may be negative."
        )
    if not table.any():
        raise ValueError("weights is 0 in every state that is not terminal: give some pair weight.")
    return table / table.sum()


def _values_of(mdp: MDP, policy: np.ndarray) -> Float[np.ndarray, " pairs"]:
    """Q^π = r + γPV^π."""
    onward = mdp.successors() @ np.asarray(mdp.under(policy).true_values)
    return np.ravel(np.asarray(mdp.rewards)) + float(mdp.discount) * onward


def _policy_function(policy: Callable[[Row], Row], actions: int) -> Formula:
    formula = Formula.of_shape("policy", policy, actions, (actions,), None)
    with jax.ensure_compile_time_eval():
        tried = np.asarray(policy(jnp.asarray(np.cos(np.arange(actions)))))
    if not (tried.min() >= 0 and abs(tried.sum() - 1) < 1e-6):
        raise ValueError(f"policy must return probabilities that sum to 1, not {tried}.")
    return formula
