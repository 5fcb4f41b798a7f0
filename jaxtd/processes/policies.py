"""Policies: a user's table of action probabilities, and the greedy actions of action values."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csgraph

from ..base.checks import real_numpy
from ..base.labelled import Labels, by_labels
from .decisions import DecisionTable
from .inputs import differs_from_one, require_concrete, rounding_of
from .structure import never_ending, with_restarts


def policy_table(
    name: str, policy: object, labels: Labels, actions: int, terminal: Bool[np.ndarray, " n"]
) -> Float[np.ndarray, "n actions"]:
    """The probability of each action in each state, from such a table or one action a state.

    No action is taken in a terminal state, so a row there that is no policy becomes uniform.
    """
    require_concrete(name, policy)
    size, given = len(labels), by_labels(name, policy, labels, range(actions))
    table = real_numpy(name, given)
    if table.shape == (size,):
        if (bad := np.flatnonzero(~np.isin(table, np.arange(actions)))).size:
            raise ValueError(
                f"{name}[{bad[0]}] is {table[bad[0]]:g}, but the actions are 0 to {actions - 1}."
            )
        table = deterministic(table, actions)
    if table.shape != (size, actions):
        raise ValueError(
            f"{name} has shape {table.shape}. Give {size, actions}, the probability of each "
            f"action in each state, or ({size},), one action for each state."
        )
    wrong = differs_from_one(table.sum(axis=1), actions, rounding_of(given))
    wrong |= (table < 0).any(axis=1)
    if (bad := np.flatnonzero(wrong & ~terminal)).size:
        raise ValueError(
            f"{name} row {bad[0]} is {table[bad[0]].tolist()}: each row must hold "
            "probabilities that are not negative and sum to 1."
        )
    table[wrong] = 1
    return table / table.sum(axis=1, keepdims=True)


def deterministic(chosen: Int[np.ndarray, " n"], actions: int) -> Float[np.ndarray, "n actions"]:
    """The policy that takes the `chosen` action in each state."""
    return 1.0 * (chosen[:, None] == np.arange(actions))


def best_actions(
    action_values: Float[np.ndarray, "n actions"], discount: float
) -> Bool[np.ndarray, "n actions"]:
    """Which actions are within 1e-9 of the best, relative to the state's largest |Q|.

    So rounding decides no tie. A shortfall is lost again at each of about 1/(1 − γ) steps, so the
    margin narrows for discounts just below 1.
    """
    margin = 1e-9 if discount == 1 else np.clip(1e-5 * (1 - discount), 1e-15, 1e-9)
    shortfall = action_values.max(axis=1, keepdims=True) - action_values
    return shortfall <= margin * np.abs(action_values).max(axis=1, keepdims=True)


def endless_states(
    table: DecisionTable, policy: Float[np.ndarray, "n actions"]
) -> Int[np.ndarray, " states"]:
    """The states from which `policy` can't reach the end of an episode."""
    moves = table.under(policy)
    terminal = moves.by_source(moves.probability) == 0
    return never_ending(with_restarts(moves, np.zeros(moves.size)), terminal)


def made_proper(table: DecisionTable, chosen: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """The `chosen` actions, changed in the states from which they never end the episode.

    There the action is taken that is likeliest to come a step nearer to an end.
    """
    size, actions = table.shape
    if not (endless := endless_states(table, deterministic(chosen, actions))).size:
        return chosen
    graph = with_restarts(table.under(np.ones(table.shape)), np.zeros(size))
    steps = csgraph.dijkstra(graph.T, indices=size, unweighted=True)
    nearer = table.ends | (steps[table.target] < steps[table.source])
    changed = chosen.copy()
    changed[endless] = table.by_pair(table.probability * nearer)[endless].argmax(axis=1)
    return changed
