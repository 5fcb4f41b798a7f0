"""pandas data and dicts, put in the order of a chain's states by their labels.

pandas is slow to import, so it is only looked for among the modules that the user has loaded.
"""

import sys
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeGuard, TypeVar

import numpy as np

if TYPE_CHECKING:
    import pandas

Labels = Sequence[Hashable]
Pandas: TypeAlias = "pandas.Series | pandas.DataFrame"
_Data = TypeVar("_Data")


def is_pandas(value: object) -> TypeGuard[Pandas]:
    """Whether `value` is a Series or a DataFrame."""
    loaded = sys.modules.get("pandas")
    return loaded is not None and isinstance(value, loaded.Series | loaded.DataFrame)


def is_frame(value: object) -> "TypeGuard[pandas.DataFrame]":
    """Whether `value` is a DataFrame."""
    return is_pandas(value) and value.ndim == 2


def row_labels(value: object) -> tuple[Hashable, ...] | None:
    """The index of a Series or DataFrame, the keys of a dict, or None for data without labels."""
    if is_pandas(value):
        return tuple(value.index.tolist())
    return tuple(value) if isinstance(value, Mapping) else None


def unlabelled(value: _Data) -> tuple[_Data | np.ndarray, Labels | None]:
    """The array and the index of a Series or DataFrame, or other data as it is and None."""
    return (entries(value), row_labels(value)) if is_pandas(value) else (value, None)


def by_label(
    name: str, value: _Data, states: Labels, absent: float | None = None
) -> _Data | np.ndarray:
    """`value` with a row for each of `states`, in order. Data without labels is left as it is.

    States that `value` lacks get `absent`, and are refused if that is None.
    """
    labels = row_labels(value) or ()
    if isinstance(value, Mapping):
        rows = np.array(list(value.values()))
        return _taken(rows, places(name, labels, states, absent is None, counts=False), absent)
    if is_pandas(value):
        return _taken(entries(value), places(name, labels, states, absent is None), absent)
    return value


def by_labels(
    name: str, value: _Data, rows: Labels, columns: Labels, absent: float | None = None
) -> _Data | np.ndarray:
    """As `by_label`, but a DataFrame's columns are matched too."""
    if not is_frame(value):
        return by_label(name, value, rows, absent)
    table, heads = np.asarray(by_label(name, value, rows, absent)), value.columns.tolist()
    # `pandas.read_csv` gives one value for each state as a table with one column.
    if absent is None and len(heads) == 1 < len(columns):
        return table[:, 0]
    found = places(f"{name}, in its columns,", heads, columns, absent is None)
    return _taken(table.T, found, absent).T


def square_labels(name: str, value: object) -> Labels | None:
    """The states of a square DataFrame, or None if it is not one or its sides are only numbered.

    As in a cross-tabulation, one side may lack states that the other has.
    """
    if not is_frame(value):
        return None
    rows, columns = value.index.tolist(), value.columns.tolist()
    left, reached = set(map(label_key, rows)), set(map(label_key, columns))
    if left == reached:
        return None if _counting(rows) else rows
    if len(rows) == len(columns) and _counting(rows) and not _any_number(columns):
        return columns
    if len(rows) == len(columns) and _counting(columns) and not _any_number(rows):
        return rows
    if not left & reached:
        raise ValueError(
            f"{name} has the rows {shown(rows)} and the columns {shown(columns)}. Give both the "
            f"same labels, or pass {name}.to_numpy() to take them by position."
        )
    return columns if left < reached else rows + [x for x in columns if label_key(x) not in left]


def places(
    name: str,
    labels: Labels,
    states: Labels,
    whole: bool = True,
    counts: bool = True,
    spare: bool = False,
) -> np.ndarray:
    """Where each of `states` is among `labels`, or −1 if it is absent and they need not be `whole`.

    With `counts`, pandas' default index 0, 1, 2, … goes by position if the states have names.
    A label that is no state's is refused. With `spare` it is ignored instead, unless no label fits
    or both sides are only numbered.
    """
    if counts and len(labels) == len(states) and _counting(labels) and not _any_number(states):
        return np.arange(len(states))
    # Labels are compared as text only if that keeps the states apart, as it does not 1 and "1".
    key = label_key if len(set(map(label_key, states))) == len(states) else lambda label: label
    given, wanted = list(map(key, labels)), list(map(key, states))
    index, known = {label: i for i, label in enumerate(given)}, set(wanted)
    if len(index) < len(given):
        label, uses = Counter(given).most_common(1)[0]
        raise ValueError(f"{name} has the label {label!r} {uses} times: give each once.")
    unknown = [x for x, label in zip(labels, given, strict=True) if label not in known]
    spare = spare and len(unknown) < len(labels) and not (_counting(labels) and _counting(states))
    if unknown and not spare:
        raise ValueError(
            f"{name} names {shown(unknown)}, but its labels must be among {shown(states)}. "
            "Give it those labels, or pass a plain array to go by position."
        )
    found = np.array([index.get(label, -1) for label in wanted])
    if whole and (lacking := [states[i] for i in np.flatnonzero(found < 0).tolist()]):
        raise ValueError(f"{name} has nothing for the states {shown(lacking)}: give each a value.")
    return found


def entries(value: Pandas) -> np.ndarray:
    """The array in a Series or DataFrame. Mixed or nullable numbers would come as objects."""
    array = value.to_numpy()
    kinds = {dtype.kind for dtype in (value.dtypes if is_frame(value) else [value.dtype])}
    if array.dtype == object and kinds <= set("biuf"):
        return value.astype(float).to_numpy()
    return array


def _taken(rows: np.ndarray, found: np.ndarray, absent: float | None) -> np.ndarray:
    if absent is not None and (found < 0).any():
        rows = np.concatenate([rows, np.full((1, *rows.shape[1:]), absent, rows.dtype)])
    return rows[found]


def label_key(label: Hashable) -> str:
    """1, 1.0 and "1" are one label, since `pandas.read_csv` makes text of every header."""
    text = " ".join(unicodedata.normalize("NFC", str(label)).split())
    whole = text.removesuffix(".0")
    return whole if whole.removeprefix("-").isdecimal() else text


def _counting(labels: Labels) -> bool:
    return all(type(label) is int and label == i for i, label in enumerate(labels))


def _any_number(labels: Labels) -> bool:
    return any(label_key(label).removeprefix("-").isdecimal() for label in labels)


def shown(labels: Iterable[Hashable]) -> str:
    """Some labels, for a message."""
    labels = list(labels)
    first = ", ".join(repr(label)[:60] for label in labels[:8])
    return first if len(labels) <= 8 else f"{first} and {len(labels) - 8:,} more"
