"""Time reversal. Mixing a chain with its reversal scales h, and keeps μ and S."""

import numpy as np

from .moves import Moves
from .splitting import NEGLIGIBLE


def mix_with_reversal(
    moves: Moves, stationary: np.ndarray, start: np.ndarray, terminal: np.ndarray, share: float
) -> tuple[Moves, np.ndarray]:
    """(1 − share)P + share·P*, with P*[j, i] = μᵢP[i, j]/μⱼ, and the start that keeps μ.

    Backwards in time, episodes end where they used to start and start where they used to end.
    States with μ = 0 have no reversal, so they keep their transitions.
    """
    states = np.arange(moves.size, dtype=np.int32)
    flow = stationary[moves.source] * moves.probability
    ended = moves.by_source(flow * moves.ends)
    started = ended.sum() * start
    supported = stationary > NEGLIGIBLE
    weight = np.divide(share, stationary, out=np.zeros(moves.size), where=supported)
    forward = moves.probability * (1 - share * supported[moves.source])
    exits = np.full_like(states, terminal.argmax()) if terminal.any() else states
    mixed = Moves(
        np.concatenate([moves.source, moves.target, states]),
        np.concatenate([moves.target, moves.source, exits]),
        np.concatenate([forward, flow * ~moves.ends * weight[moves.target], started * weight]),
        np.concatenate([moves.ends, np.zeros_like(moves.ends), np.ones(moves.size, bool)]),
        moves.size,
    )
    if ended.any():
        start = (1 - share) * start + share * ended / ended.sum()
    # Row sums differ from 1 by the error in μ, or by more beside an entry of μ that underflowed.
    return mixed.normalised(1.0, terminal), start
