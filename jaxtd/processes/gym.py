"""A Gymnasium environment and a policy, as a Markov reward process."""

import contextlib
from typing import Any

import gymnasium
import numpy as np

from ..base.checks import real_numpy
from ..base.labelled import by_labels
from .decisions import DecisionTable
from .gym_checks import tried, without_wrappers
from .inputs import misses_one, require_concrete, rounding_of
from .mrp import MRP
from .policies import moves_under


def from_gymnasium(env: gymnasium.Env | str, discount: float = 0.99, policy: Any = None) -> MRP:
    """The chain that `policy` makes of the table `env.unwrapped.P`, with its state numbers.

    `env` is an environment or its id. `policy` is [states, actions] probabilities, or one action
    for each state, and uniform by default. A transition marked done pays its reward and ends the
    episode, whichever state it enters. A time limit is no part of the chain. A wrapper that could
    change transitions or rewards is refused, as is a `step` that is seen to depart from the table.

    >>> round(float(from_gymnasium("FrozenLake-v1").true_values[0]), 6)
    0.012356
    """
    if isinstance(env, str):
        with contextlib.closing(gymnasium.make(env)) as made:
            return from_gymnasium(made, discount, policy)
    table = decision_table(env)
    moves = moves_under(table, _policy_table(policy, *table.shape))
    # A policy that only bumps into a wall has not finished: the table says which states have.
    active = (table.source != table.target) | (table.reward != 0) | ~table.ends
    return MRP(moves, table.reward, discount, moves.by_source(active) == 0, table.start)


def decision_table(env: gymnasium.Env) -> DecisionTable:
    """The outcomes in `env.unwrapped.P`, refused if `env` does something else."""
    base = without_wrappers(env)
    table = getattr(base, "P", None)
    if not isinstance(table, dict | list) or not table:
        raise ValueError(
            f"env {type(base).__name__} has no transition table (env.unwrapped.P). Use one that "
            "has, such as FrozenLake-v1, CliffWalking-v1 or Taxi, or build an MRP from a matrix."
        )
    if getattr(base, "fickle_passenger", False):
        raise ValueError(
            "env has fickle_passenger=True, which acts in step() and is missing from its "
            "transition table. Make it with fickle_passenger=False."
        )
    size, actions = len(table), len(table[0])
    outcomes = [
        (state, action, *outcome)
        for state, action in np.ndindex(size, actions)
        for outcome in table[state][action]
    ]
    source, action, chance, target, rewards, done = map(np.array, zip(*outcomes, strict=True))
    if (bad := np.flatnonzero((target < 0) | (target >= size))).size:
        raise ValueError(
            f"env.unwrapped.P[{source[bad[0]]}][{action[bad[0]]}] leads to state {target[bad[0]]}, "
            f"but the states are 0 to {size - 1}."
        )
    chance = real_numpy("env's probabilities", chance)
    start = getattr(base, "initial_state_distrib", None)
    columns = source, action, target, chance, rewards, done != 0
    return tried(base, DecisionTable(*columns, (size, actions), start))


def _policy_table(policy: Any, states: int, actions: int) -> np.ndarray:
    """The chance of each action in each state."""
    if policy is None:
        return np.full((states, actions), 1 / actions)
    require_concrete("policy", policy)
    table = real_numpy("policy", by_labels("policy", policy, range(states), range(actions)))
    if table.shape == (states,):
        if (bad := np.flatnonzero(~np.isin(table, np.arange(actions)))).size:
            raise ValueError(
                f"policy[{bad[0]}] is {table[bad[0]]:g}, but the actions are 0 to {actions - 1}."
            )
        return np.eye(actions)[table.astype(int)]
    if table.shape != (states, actions):
        raise ValueError(
            f"policy has shape {table.shape}. Give {states, actions}, the probability of each "
            f"action in each state, or ({states},), one action for each state."
        )
    sums = table.sum(axis=1)
    wrong = misses_one(sums, actions, rounding_of(policy)) | (table < 0).any(axis=1)
    if wrong.any():
        raise ValueError(
            f"policy row {wrong.argmax()} is {table[wrong.argmax()].tolist()}: each row must hold "
            "probabilities that are not negative and sum to 1."
        )
    return table / sums[:, None]
