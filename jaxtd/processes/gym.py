"""A Gymnasium environment and a policy, as a Markov reward process."""

import gymnasium
import numpy as np

from .mdp import MDP
from .mrp import MRP


def from_gymnasium(env: gymnasium.Env | str, discount: float = 0.99, policy: object = None) -> MRP:
    """The chain that `policy` makes of the table `env.unwrapped.P`, with its state numbers.

    `env` is an environment or its id. `policy` is [states, actions] probabilities, or one action
    for each state, and uniform by default. A transition marked done pays its reward and ends the
    episode, whichever state it enters. A time limit is no part of the chain. A wrapper that could
    change transitions or rewards is refused, as is a `step` that is seen to depart from the table.

    >>> round(float(from_gymnasium("FrozenLake-v1").true_values[0]), 6)
    0.012356
    """
    mdp = MDP.from_gymnasium(env, discount)
    uniform = np.full(mdp.rewards.shape, 1 / mdp.action_count)
    return mdp.under(uniform if policy is None else policy)
