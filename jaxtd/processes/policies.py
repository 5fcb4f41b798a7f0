"""From a decision process to a chain: value iteration, ε-greedy policies, and their transitions."""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from .decisions import DecisionTable
from .moves import Moves

_MAX_SWEEPS = 100_000
_SETTLED = 1e-14
_TIED = 1e-9  # far above the error of value iteration, so that rounding decides no tie


def optimal_action_values(table: DecisionTable, discount: float) -> Float[np.ndarray, "n actions"]:
    """Q*, by value iteration, until each state's value has settled relative to its own size."""
    states, actions = table.shape
    pair = table.action * states + table.source
    rewards = np.bincount(pair, table.probability * table.reward, actions * states)
    onward = discount * table.probability * ~table.ends
    successors = csr_array((onward, (pair, table.target)), (actions * states, states))
    values = np.zeros(states)
    for _ in range(_MAX_SWEEPS):
        action_values = (rewards + successors @ values).reshape(actions, states)
        previous, values = values, action_values.max(axis=0)
        if (np.abs(values - previous) <= _SETTLED * np.abs(action_values).max(axis=0)).all():
            return action_values.T
    raise ValueError(
        f"Value iteration did not settle in {_MAX_SWEEPS:,} sweeps with discount {discount}: some "
        "episodes hardly ever end. Lower the discount."
    )


def epsilon_greedy(
    action_values: Float[np.ndarray, "n actions"], epsilon: float
) -> Float[np.ndarray, "n actions"]:
    """The policy that acts uniformly at random with probability `epsilon`, and otherwise greedily.

    Actions within 1e-9 of the best, relative to the state's largest |Q|, tie. The first one wins.
    """
    shortfall = action_values.max(axis=1, keepdims=True) - action_values
    tied = shortfall <= _TIED * np.abs(action_values).max(axis=1, keepdims=True)
    actions = action_values.shape[1]
    return epsilon / actions + (1 - epsilon) * np.eye(actions)[tied.argmax(axis=1)]


def moves_under(table: DecisionTable, policy: Float[np.ndarray, "n actions"]) -> Moves:
    """One transition for each outcome of `table`, with the probability that `policy` gives it."""
    probability = policy[table.source, table.action] * table.probability
    source, target = table.source.astype(np.int32), table.target.astype(np.int32)
    return Moves(source, target, probability, table.ends, table.shape[0])
