"""The [s, a, s′] table of a Markov decision process, as a list of its outcomes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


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
