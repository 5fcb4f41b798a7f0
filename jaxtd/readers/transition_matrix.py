"""The matrix that a reader finds in a file, and making its rows sum to 1."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

_EXACT = 1e-6  # Misses below this, as from float32, are rescaled without a word.


@dataclass
class Chain:
    """A square matrix of weights, dense or sparse, with what else the file says of its states."""

    matrix: Any
    states: Sequence[Hashable]
    rewards: Any = None
    transposed: bool | None = None  # as labels such as "from dry" and "to dry" tell


def distance_from_one(sums: np.ndarray) -> np.ndarray:
    """How far sums are from 1, taken as percentages if most are nearer 100."""
    return np.abs(sums / _unit(sums) - 1)


def probabilities(
    chain: Chain, ended: np.ndarray, notes: list[str], counts: bool, may_be_transposed: bool = False
) -> Any:
    """The matrix with rows that sum to 1, but for empty ones of states where episodes have `ended`.

    Unless they are `counts`, rows may miss 1 or 100 only by what printing them would explain.
    """
    entries, states = csr_array(chain.matrix).tocoo(), chain.states
    if (bad := np.flatnonzero(~np.isfinite(entries.data) | (entries.data < 0))).size:
        source, target = (states[int(index[bad[0]])] for index in entries.coords)
        raise ValueError(
            f"the entry from {source!r} to {target!r} is {entries.data[bad[0]]:g}, but must be "
            "finite and 0 or more. For a matrix of rates Q, save scipy.linalg.expm(Q * step)."
        )
    sums, columns = entries.sum(axis=1), entries.sum(axis=0)
    unit = _unit(sums)
    misses = np.where(ended & (sums == 0), 0, sums == 0 if counts else distance_from_one(sums))
    allowed = _rounding(entries.data / unit, len(states))
    across = distance_from_one(columns)[~ended].max(initial=0)
    fits_better = across <= (allowed if misses.max() > allowed else _EXACT) < misses.max()
    if may_be_transposed and not counts and fits_better:
        raise ValueError(
            "its columns sum to 1 (or 100) and its rows do not. If each column holds the moves out "
            "of one state, pass transposed=True."
        )
    if misses[worst := int(misses.argmax())] > allowed:
        fix = "Correct the row or, if these are counts, say so with the option for counts."
        raise ValueError(
            f"the row of state {states[worst]!r} sums to {sums[worst]:.6g}, not 1 or 100, which "
            "rounding does not explain. "
            + (fix if sums[worst] else "If this state ends an episode, name it in terminal=.")
        )
    if unit == 100 and not counts:
        notes.append("read the probabilities as percentages.")
    if rounded := np.sum(misses > _EXACT):
        notes.append(
            f"rescaled {rounded:,} rounded rows to sum to 1. The furthest, of state "
            f"{states[worst]!r}, summed to {sums[worst]:.6g}."
        )
    return diags_array(1 / np.where(sums > 0, sums, 1)) @ chain.matrix


def _unit(sums: np.ndarray) -> int:
    return 100 if np.sum(sums > 10) > np.sum(sums > 0) / 2 else 1


def _rounding(values: np.ndarray, size: int) -> float:
    """Half a unit in the last printed place for each entry of a row, from 0.2% up to 3%."""
    places = (d for d in (2, 3, 4) if np.allclose(values, values.round(d), rtol=0, atol=1e-7))
    return float(np.clip(size * 0.5 * 10.0 ** -next(places, 16), 0.002, 0.03)) + 1e-9
