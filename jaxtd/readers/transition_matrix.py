"""Row normalisation: from probabilities, percentages or counts in a file to a stochastic matrix."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array

Matrix = np.ndarray | csr_array | coo_array

_EXACT = 1e-6  # Rows whose sum is this close to 1, as in float32, are rescaled without a note.


@dataclass
class LabelledMatrix:
    """A square matrix of weights as a file has it, with the file's state labels and rewards."""

    matrix: Matrix
    states: Sequence[Hashable]
    rewards: np.ndarray | None = None
    transposed: bool | None = None  # known only from labels such as "from dry" and "to dry"


def distance_from_one(sums: np.ndarray) -> np.ndarray:
    """How far sums are from 1, taken as percentages if most are nearer 100."""
    return np.abs(sums / _row_total(sums) - 1)


def probabilities(
    chain: LabelledMatrix,
    ended: np.ndarray,
    notes: list[str],
    counts: bool,
    may_be_transposed: bool = False,
) -> Matrix:
    """Scale each row to sum to 1. The row of a terminal state, marked in `ended`, may be empty.

    Unless the entries are `counts`, a row's sum may differ from 1 or 100 only by as much as
    rounding for print explains.
    """
    entries, states = csr_array(chain.matrix).tocoo(), chain.states
    if (bad := np.flatnonzero(~np.isfinite(entries.data) | (entries.data < 0))).size:
        source, target = (states[int(index[bad[0]])] for index in entries.coords)
        raise ValueError(
            f"the entry from {source!r} to {target!r} is {entries.data[bad[0]]:g}, but must be "
            "finite and 0 or more. For a matrix of rates Q, save scipy.linalg.expm(Q * step)."
        )
    sums, columns = entries.sum(axis=1), entries.sum(axis=0)
    total = _row_total(sums)
    errors = np.where(ended & (sums == 0), 0, sums == 0 if counts else distance_from_one(sums))
    tolerance = _rounding_tolerance(entries.data / total, len(states))
    column_error = distance_from_one(columns)[~ended].max(initial=0)
    threshold = tolerance if errors.max() > tolerance else _EXACT
    fits_better = column_error <= threshold < errors.max()
    if may_be_transposed and not counts and fits_better:
        raise ValueError(
            "its columns sum to 1 (or 100) and its rows do not. If each column holds the "
            "transitions out of one state, pass transposed=True."
        )
    if errors[worst := int(errors.argmax())] > tolerance:
        fix = "Correct the row or, if these are counts, say so with the option for counts."
        raise ValueError(
            f"the row of state {states[worst]!r} sums to {sums[worst]:.6g}, not 1 or 100, which "
            "rounding does not explain. "
            + (fix if sums[worst] else "If this state ends an episode, name it in terminal=.")
        )
    if total == 100 and not counts:
        notes.append("read the probabilities as percentages.")
    if rounded := np.sum(errors > _EXACT):
        notes.append(
            f"rescaled {rounded:,} rounded rows to sum to 1. The furthest, of state "
            f"{states[worst]!r}, summed to {sums[worst]:.6g}."
        )
    return diags_array(1 / np.where(sums > 0, sums, 1)) @ chain.matrix


def _row_total(sums: np.ndarray) -> int:
    """What each row should sum to: 100 if most rows look like percentages, and otherwise 1."""
    return 100 if np.sum(sums > 10) > np.sum(sums > 0) / 2 else 1


def _rounding_tolerance(values: np.ndarray, size: int) -> float:
    """The error allowed in a row's sum, between 0.2% and 3%.

    It is half a unit in the last printed decimal place, for each entry of the row.
    """
    places = (d for d in (2, 3, 4) if np.allclose(values, values.round(d), rtol=0, atol=1e-7))
    return float(np.clip(size * 0.5 * 10.0 ** -next(places, 16), 0.002, 0.03)) + 1e-9
