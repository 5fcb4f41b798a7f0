"""The arguments that describe a chain, checked and put in one form."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import cast

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from ..base.checks import is_traced, real_numpy
from ..base.labelled import (
    Labels,
    by_label,
    by_labels,
    is_pandas,
    label_key,
    row_labels,
    square_labels,
)


def require_concrete(name: str, value: object) -> None:
    """Fail if `value` is being traced."""
    if is_traced(value):
        raise TypeError(
            f"{name} is being traced by jit, vmap or grad, but a process is set up in NumPy from "
            "its numbers. Do this outside the traced function and pass the process in. Only "
            "an MRP's rewards (or a RawProcess's true_values) may be traced."
        )


def square_matrix(name: str, value: object) -> np.ndarray | csr_array:
    """`value` as a new finite float64 n×n matrix, sparse if it was."""
    require_concrete(name, value)
    matrix = value if scipy.sparse.issparse(value) else real_numpy(name, value)
    shape = shape_of(matrix)
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ValueError(f"{name} must be square, of shape [n, n] with n ≥ 1, not {shape}.")
    if isinstance(matrix, np.ndarray):
        return matrix
    matrix = csr_array(matrix, copy=True)
    matrix.sum_duplicates()
    if (bad := np.flatnonzero(~np.isfinite(matrix.data))).size:
        row, column = (index[bad[0]] for index in matrix.tocoo().coords)
        real_numpy(f"{name}[{row}, {column}]", matrix.data[bad[0]])
    matrix.data = real_numpy(name, matrix.data)
    return matrix


def labelled_matrix(
    name: str, value: object, states: object = None
) -> tuple[object, Labels | None]:
    """A square matrix and its states. A DataFrame's labels give the states, or follow `states`."""
    own = square_labels(name, value)
    states = None if states is None else as_list(states)
    if own is None:
        if not is_pandas(value):
            return value, states
        numbered = range(size_of(value))
        return by_labels(name, value, numbered, numbered), states
    states = own if states is None else states
    states = check_labels(states, len(states))
    # If the table only numbers its states, in order, then `states` gives them names.
    rising = list(own) == sorted(label for label in own if isinstance(label, int))
    renamed = rising and not set(map(label_key, own)) & set(map(label_key, states))
    order = own if renamed else states
    return by_labels(name, value, order, order, absent=0.0), states


def shape_of(array: object) -> tuple[int, ...]:
    """The shape of a dense or sparse array. SciPy types that of a sparse one as optional."""
    return np.shape(cast(np.ndarray, array))


def size_of(matrix: object) -> int:
    """The number of rows of a dense or sparse matrix."""
    return shape_of(matrix)[0]


def rounding_of(value: object) -> float:
    """The relative rounding of the type that `value` came in."""
    if (dtype := getattr(value, "dtype", None)) is None:
        dtype = np.asarray(value).dtype
    return float(np.finfo(dtype if dtype in (np.float16, np.float32) else np.float64).eps)


def differs_from_one(sums: np.ndarray, terms: np.ndarray | int, rounding: float) -> np.ndarray:
    """Which sums are further from 1 than the rounding of their terms, and of adding, explains."""
    return np.abs(sums - 1) > rounding * (2 + np.sqrt(terms)) + np.finfo(float).eps * terms


def fraction(name: str, value: object) -> float:
    """`value` as a float, refused unless it is one number in [0, 1]."""
    require_concrete(name, value)
    number = real_numpy(name, value)
    if number.ndim or not 0 <= number <= 1:
        raise ValueError(f"{name} must be one number from 0 to 1, not {value!r}.")
    return float(number)


def check_labels(states: object, size: int) -> Labels:
    """One distinct label for each state, 0 to n − 1 by default."""
    if states is None:
        return range(size)
    labels = tuple(as_list(states))
    if len(labels) != size:
        raise ValueError(f"states has {len(labels)} labels, but the chain has {size} states.")
    label, uses = Counter(labels).most_common(1)[0]
    if uses > 1:
        raise ValueError(f"states holds {label!r} {uses} times: give each state its own label.")
    return labels


def terminal_mask(terminal: object, labels: Labels) -> np.ndarray:
    """Which states `terminal` names: by label, by a mask, or by index if no label is an integer."""
    require_concrete("terminal", terminal)
    mask = np.zeros(len(labels), bool)
    if _is_labelled_mask(terminal, labels):
        return np.asarray(by_label("terminal", terminal, labels, absent=0), bool)
    names = [] if terminal is None else as_list(terminal)
    if not names:
        return mask
    if all(isinstance(name, bool) for name in names):
        if len(names) != mask.size:
            raise ValueError(f"terminal is a mask of {len(names)} flags for {mask.size} states.")
        return np.array(names)
    index = {label: i for i, label in enumerate(labels)}
    if not any(isinstance(label, int) for label in labels):
        index |= {i: i for i in range(mask.size)}
    for name in names:
        if not isinstance(name, Hashable) or name not in index:
            raise ValueError(
                f"terminal names {name!r}, which is not one of the {mask.size} states "
                f"{listed(range(mask.size), labels)}."
            )
        mask[index[name]] = True
    return mask


def _is_labelled_mask(terminal: object, labels: Labels) -> bool:
    """Whether a Series or dict holds a flag for each of its labels, and not a list of states."""
    if (index := row_labels(terminal)) is None:
        return False
    values = as_list(terminal.values() if isinstance(terminal, dict) else terminal)
    if all(isinstance(value, bool) for value in values):
        return True
    named = any(isinstance(label, str) for label in index) and set(index) <= set(labels)
    return (named or len(values) == len(labels)) and all(value in (0, 1) for value in values)


def start_distribution(start: object, terminal: np.ndarray, labels: Labels) -> np.ndarray:
    """`start` scaled to sum to 1. By default, uniform over the states that are not terminal."""
    if terminal.all():
        raise ValueError(
            "Every state is terminal (named in terminal, or absorbing without reward), so no "
            "episode can start. Check transitions and terminal."
        )
    return distribution("start", ~terminal if start is None else start, terminal, labels)


def distribution(name: str, value: object, terminal: np.ndarray, labels: Labels) -> np.ndarray:
    """A weight for each state, scaled to sum to 1. Terminal states can have none."""
    require_concrete(name, value)
    weights = real_numpy(name, by_label(name, value, labels, absent=0.0))
    if weights.shape != terminal.shape:
        raise ValueError(
            f"{name} must hold one weight for each state, of shape {terminal.shape}, "
            f"not {weights.shape}."
        )
    if weights.min() < 0:
        raise ValueError(
            f"{name}[{weights.argmin()}] is {weights.min()}: no weight may be negative."
        )
    if (bad := np.flatnonzero(weights * terminal)).size:
        raise ValueError(
            f"{name} has weight on terminal states {listed(bad, labels)}: set it to 0."
        )
    if not weights.any():
        raise ValueError(f"{name} is 0 everywhere: give some state a positive weight.")
    return weights / weights.sum()


def require_ending(endless: np.ndarray, labels: Labels) -> None:
    """Fail, for discount 1, if any states are `endless`."""
    if endless.size:
        raise ValueError(
            f"With discount 1 every state must be able to end, but states "
            f"{listed(endless, labels)} cannot reach a terminal state. Lower the "
            "discount, or name the states that end an episode in terminal."
        )


def listed(indices: Sequence[int] | np.ndarray, labels: Labels) -> str:
    """Some states, for a message."""
    shown = ", ".join(repr(labels[i]) for i in indices[:8])
    return f"[{shown}]" if len(indices) <= 8 else f"[{shown}, … {len(indices)} in all]"


def as_list(value: object) -> list[Hashable]:
    """The items of `value` as Python objects. A lone label is one item."""
    if (tolist := getattr(value, "tolist", None)) is not None:
        value = tolist()
    items = [value] if isinstance(value, str | int | float) else cast(Iterable[Hashable], value)
    return [item.item() if isinstance(item, np.generic) else item for item in items]
