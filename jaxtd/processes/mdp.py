"""A finite Markov decision process, and the chains that its policies make."""

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Self, overload

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.sparse import csr_array

from .._jax.tracing import on_device
from ..base.checks import is_traced, positive_number, real_numpy, require_float64
from ..base.labelled import Labels
from . import inputs, policies
from .decisions import DecisionTable, stacked, table_from
from .mrp import MRP
from .off_policy import OffPolicy
from .policy_iteration import Optimum, optimum

if TYPE_CHECKING:
    import gymnasium


class MDP(eqx.Module):
    """A Markov decision process with n states and A actions.

    `transitions` is [s, a, s′], dense or a SciPy COO array. It can also be a matrix
    [s·A + a, s′], or a list of one sparse [s, s′] matrix for each action. `rewards` is [s, a], or
    [s, a, s′] in any of those forms. An episode ends only at the states in `terminal`, and
    restarts from the weights `start`. `states` gives the states labels.

    A policy is [s, a] probabilities, or one action for each state.

    >>> stay, leave = [[1, 0], [0, 1]], [[0, 1], [0, 1]]
    >>> mdp = MDP(np.stack([stay, leave], axis=1), [[1, 3], [0, 0]], 0.5, terminal=[1])
    >>> mdp.optimal_values.tolist()
    [[2.5, 3.0], [0.0, 0.0]]

    Attributes:
        state_count, action_count: n and A.
        rewards: the expected reward of each state and action.
        terminal, start: a mask, and the distribution of the first state.
    """

    rewards: Float[Array, "n actions"]
    discount: Float[Array, ""]
    terminal: Bool[Array, " n"]
    start: Float[Array, " n"]
    state_count: int = eqx.field(static=True)
    action_count: int = eqx.field(static=True)
    _columns: tuple[Array, ...]
    _labels: Labels = eqx.field(static=True)

    def __init__(
        self,
        transitions: object,
        rewards: object,
        discount: float,
        terminal: object = (),
        start: object = None,
        states: object = None,
    ) -> None:
        require_float64()
        discount = inputs.fraction("discount", discount)
        inputs.require_concrete("An MDP's transitions or rewards", (transitions, rewards))
        if isinstance(transitions, DecisionTable):
            labels = inputs.check_labels(states, transitions.shape[0])
            rounding = inputs.rounding_of(transitions.probability)
            table = transitions._replace(
                probability=real_numpy("transitions", transitions.probability),
                reward=real_numpy("rewards", rewards),
            )
        else:
            matrix, rounding = stacked("transitions", transitions)
            labels = inputs.check_labels(states, inputs.size_of(matrix.T))
            table = table_from(matrix, rewards, labels)
        ended = inputs.terminal_mask(terminal, labels)
        if ended.all():
            raise ValueError("terminal names every state, so no episode can start.")
        table = table.normalised(rounding, ended)
        if discount == 1:
            inputs.require_ending(policies.endless_states(table, np.ones(table.shape)), labels)
        first = inputs.start_distribution(start, ended, labels)
        expected = table.by_pair(table.probability * table.reward)

        (self.state_count, self.action_count), self._labels = table.shape, labels
        self.rewards, self.discount, self.terminal, self.start, self._columns = on_device(
            (expected, np.float64(discount), ended, first, table[:6])
        )

    @classmethod
    def from_gymnasium(cls, env: "gymnasium.Env | str", discount: float = 0.99) -> Self:
        """The MDP in the table `env.unwrapped.P`, with its state numbers and start distribution.

        `env` is an environment or its id. A transition marked done pays its reward and ends the
        episode, whichever state it enters. A time limit is no part of the MDP. A wrapper that could
        change transitions or rewards is refused, as is a `step` that departs from the table.
        """
        from .gym_table import decision_table  # Other MDPs need not wait for Gymnasium to load.

        table = decision_table(env)
        # A state is terminal if all its outcomes are done, unpaid self-loops.
        active = (table.source != table.target) | (table.reward != 0) | ~table.ends
        return cls(table, table.reward, discount, ~table.by_pair(active).any(axis=1), table.start)

    @property
    def states(self) -> tuple[Hashable, ...]:
        """The label of each state."""
        return tuple(self._labels)

    @property
    def pair_labels(self) -> list[tuple[Hashable, int]]:
        """The label (state, action) of each pair, in the order s·A + a."""
        return [(state, action) for state in self._labels for action in range(self.action_count)]

    @property
    def optimal_values(self) -> Float[Array, "n actions"]:
        """Q*, [s, a]. With discount 1, it is the best that policies which end episodes can do."""
        return on_device(self._optimum.action_values)

    def greedy_policy(self, epsilon: float = 0.0) -> Float[np.ndarray, "n actions"]:
        """The policy that acts uniformly at random with probability `epsilon`, or else optimally.

        Of several optimal actions it takes the first. With discount 1 those can together go round
        in circles, and it then takes others that do reach the optimal values.
        """
        epsilon, actions = inputs.fraction("epsilon", epsilon), self.action_count
        greedy = policies.deterministic(self._optimum.actions, actions)
        return epsilon / actions + (1 - epsilon) * greedy

    def softmax_policy(self, temperature: float) -> Float[np.ndarray, "n actions"]:
        """The policy with π(a|s) proportional to exp(Q*(s, a)/`temperature`)."""
        temperature = positive_number("temperature", temperature)
        values = self._optimum.action_values
        with np.errstate(over="ignore"):
            weights = np.exp((values - values.max(axis=1, keepdims=True)) / temperature)
        return weights / weights.sum(axis=1, keepdims=True)

    @overload
    def under(self, policy: object, behaviour: None = None) -> MRP: ...
    @overload
    def under(self, policy: object, behaviour: object) -> OffPolicy: ...
    def under(self, policy: object, behaviour: object = None) -> MRP | OffPolicy:
        """The `MRP` that `policy` makes, with one transition for each outcome (s, a, s′).

        With a `behaviour` policy it is an `OffPolicy` process: the values are those of `policy`,
        while `behaviour` gives the states their weights and the sampled paths.
        """
        table, target = self.outcomes(), self.checked_policy("policy", policy)
        if behaviour is None:
            return self._chain("policy", table, target)
        acting = self.checked_policy("behaviour", behaviour)
        uncovered = (target > 0) & (acting == 0) & ~np.asarray(self.terminal)[:, None]
        if uncovered.any():
            state, action = np.argwhere(uncovered)[0].tolist()
            raise ValueError(
                f"behaviour never takes action {action} in state {self._labels[state]!r}, but "
                f"policy takes it with probability {target[state, action]:.3g}, so there is no "
                "importance ratio. Give behaviour some probability of every action of policy."
            )
        ratios = np.divide(target, acting, out=np.zeros(table.shape), where=acting > 0)
        return OffPolicy(
            self._chain("policy", table, target),
            self._chain("behaviour", table, acting),
            ratios[table.source, table.action] * (table.probability > 0),
        )

    def pairs(self, policy: object) -> MRP:
        """The `MRP` that `policy` makes on the state-action pairs, which are numbered s·A + a.

        Its `true_values` are Q^π, and its `stationary` is the share of visits to each pair.
        """
        table, acting = self.outcomes(), self.checked_policy("policy", policy)
        self._require_proper("policy", table, acting)
        terminal = np.asarray(self.terminal).repeat(self.action_count)
        start = (np.asarray(self.start)[:, None] * acting).ravel()
        return MRP(*table.between_pairs(acting), self.discount, terminal, start)

    def visits(self, behaviour: object) -> Float[np.ndarray, "n actions"]:
        """Each pair's long-run share of the steps that the policy `behaviour` takes."""
        acting = self.checked_policy("behaviour", behaviour)
        chain = self._chain("behaviour", self.outcomes(), acting)
        try:
            return np.asarray(chain.stationary)[:, None] * acting
        except ValueError as error:
            raise ValueError(
                "The policy that acts gives no single share of the visits to each pair, so let it "
                f"explore, or draw pairs independently from weights=[s, a]. {error}"
            ) from None

    def checked_policy(self, name: str, policy: object) -> Float[np.ndarray, "n actions"]:
        """`policy` as [s, a] probabilities whose rows sum to 1. Errors call it `name`."""
        inputs.require_concrete("This MDP", self.terminal)
        terminal = np.asarray(self.terminal)
        return policies.policy_table(name, policy, self._labels, self.action_count, terminal)

    def successors(self) -> csr_array:
        """The probabilities of the outcomes that do not end the episode, at [s·A + a, s′]."""
        return self.outcomes().successors()

    def outcomes(self) -> DecisionTable:
        """Each outcome's `source`, `action`, `target`, `probability`, `reward` and `ends`."""
        inputs.require_concrete("This MDP", self)
        source, action, target, probability, reward, ends = map(np.asarray, self._columns)
        shape, start = (self.state_count, self.action_count), np.asarray(self.start)
        return DecisionTable(source, action, target, probability, reward, ends, shape, start)

    def __repr__(self) -> str:
        size = f"{self.state_count} states, {self.action_count} actions"
        if is_traced(self):
            return f"MDP({size}, traced)"
        table = self.outcomes()
        kind = "episodic" if table.probability[table.ends].any() else "continuing"
        return f"MDP({size}, {kind}, discount={float(self.discount):.12g})"

    @cached_property
    def _optimum(self) -> Optimum:
        return optimum(self.outcomes(), float(self.discount))

    def _chain(self, name: str, table: DecisionTable, policy: np.ndarray) -> MRP:
        self._require_proper(name, table, policy)
        labels = None if isinstance(self._labels, range) else self._labels
        moves = table.under(policy)
        return MRP(moves, table.reward, self.discount, self.terminal, table.start, labels)

    def _require_proper(self, name: str, table: DecisionTable, policy: np.ndarray) -> None:
        if float(self.discount) == 1 and (endless := policies.endless_states(table, policy)).size:
            raise ValueError(
                f"With discount 1 every state must be able to end, but under {name} states "
                f"{inputs.listed(endless, self._labels)} cannot reach a terminal state. Lower the "
                f"discount, or give {name} some probability of an action that leads to an end."
            )
