"""Geometric mixing: constants m and q with maxₛ TV(Pᵗ(s, ·), μ) ≤ mqᵗ for every t."""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from ..processes.mrp import MRP

MAX_STATES = 2048
_DOUBLINGS = 40
_ROUNDING = 1e-12


def mixing_constants(chain: MRP) -> Float[np.ndarray, "choice 2"]:
    """Pairs (m, q) that hold on μ's support. There are none if the chain mixes too slowly.

    If any two rows of Pᵏ are within d < 1 of each other, those of Pᵗ are within d^⌊t/k⌋. So
    q = d^(1/k) and m = q^(1 − k) do, for each k = 1, 2, 4, … with such a d.
    """
    stationary = np.asarray(chain.stationary)
    support = np.flatnonzero(stationary)
    if support.size > MAX_STATES:
        raise ValueError(
            f"The mixing time comes from full powers of P, so it takes up to {MAX_STATES} states, "
            f'not {support.size}. Use sampling="independent", or merge states.'
        )
    power, pairs = csr_array(chain.transitions)[support][:, support].toarray(), []
    for span in 2.0 ** np.arange(_DOUBLINGS):
        distance = np.abs(power - stationary[support]).sum(axis=1).max() + _ROUNDING
        if distance < 0.99:
            pairs.append((distance ** (1 / span - 1), distance ** (1 / span)))
        if distance < 1e-6:
            break
        power = power @ power
        power /= power.sum(axis=1, keepdims=True)
    return np.reshape(pairs, (-1, 2))


def mixing_time(pairs: np.ndarray, level: np.ndarray | float) -> np.ndarray:
    """τ: the least whole t ≥ 0 with mqᵗ ≤ level, for the best of the pairs."""
    times = np.log(np.asarray(level)[..., None] / pairs[:, 0]) / np.log(pairs[:, 1])
    return np.maximum(np.ceil(times.min(axis=-1)), 0)
