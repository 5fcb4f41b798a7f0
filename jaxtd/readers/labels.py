"""Normalisation and matching of state labels and column names.

`normalised` removes differences that can't be seen. `folded` also removes those of letter case and
spelling, and is used only where no label matches exactly.
"""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from ..processes import inputs
from . import limits

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0+)?")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_SAVED_FLOAT = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+0?[0-9]")


def normalised(text: str) -> str:
    """`text` without the differences that can't be seen: spacing and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    """`text` without case, letter width, a final full stop or .0, and with a space for each _."""
    text = normalised(unicodedata.normalize("NFKC", text).casefold().replace("_", " "))
    return _plain(text.removesuffix("."))


def among(cells: np.ndarray | pd.Index, spellings: Collection[str]) -> np.ndarray:
    """Which cells hold one of `spellings`. A number may be written -1 or -1.0."""
    found = pd.Index(cells, object).isin([spelling.strip() for spelling in spellings])
    if numeric := [float(text) for text in spellings if _DECIMAL.fullmatch(text)]:
        found |= np.isin(np.asarray(pd.to_numeric(cells, errors="coerce")), numeric)
    if "nan" in spellings:  # the text of `float("nan")`
        found |= pd.Index(cells, object).isin(["NaN", "NAN"])
    return found


def terminal_names(terminal: object) -> list[Hashable]:
    """The entries of `terminal=`, with text as a file's labels have it."""
    names = [] if terminal is None else inputs.as_list(terminal)
    return [normalised(name) if isinstance(name, str) else name for name in names]


def named_terminal(terminal: object, states: Sequence[Hashable]) -> np.ndarray:
    """Which `states` are named in `terminal=`. The command gives a numbered state as text."""
    if terminal is None or isinstance(terminal, pd.Series | dict):
        return inputs.terminal_mask(terminal, states)
    own = {str(label): label for label in states}
    names = (own.get(x, x) if isinstance(x, str) else x for x in terminal_names(terminal))
    return inputs.terminal_mask(list(names), states)


def typed_labels(texts: Iterable[str]) -> list[Hashable]:
    """Labels for `texts`: integers if all are written as integers, and otherwise text."""
    texts = list(texts)
    if len(longest := max(texts, key=len, default="")) > limits.LABEL:
        raise ValueError(f"the label {longest[:60]!r}… has over {limits.LABEL:,} characters.")
    texts = [normalised(text) for text in texts]
    whole = list(itertools.takewhile(lambda number: number is not None, map(_whole, texts)))
    return list(whole if len(whole) == len(texts) else texts)


def _plain(text: str) -> str:
    """A number without the zeros that end its decimals. Other text is unchanged."""
    if (number := _whole(text)) is not None:
        return str(number)
    return text.rstrip("0") if "." in text and _DECIMAL.fullmatch(text) else text


def _whole(text: str) -> int | None:
    """The integer in 1, or in 1.0 or 1.00e+00 as a float column saves it. 1.000 may be 1000."""
    if _SAVED_FLOAT.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match and text[-4:] not in (".000", ",000") else None


def distinct(labels: Sequence[Hashable]) -> Sequence[Hashable]:
    """Return `labels`, or raise `ValueError` if one is repeated."""
    label, uses = Counter(labels).most_common(1)[0]
    if uses > 1:
        raise ValueError(f"the label {label!r} stands for {uses} states. Give each its own.")
    return labels


def name_index(names: Sequence[str]) -> dict[str, list[int]]:
    """The positions of each of `names`, by its normalised and its folded form, for `find`."""
    places = defaultdict(list)
    for i, name in enumerate(names):
        places["=" + normalised(name)].append(i)
        places["~" + folded(name)].append(i)
    return dict(places)


def find(name: str, places: dict[str, list[int]]) -> list[int]:
    """The positions that match `name` exactly or, if there are none, after folding."""
    return places.get("=" + normalised(name)) or places.get("~" + folded(name), [])


def is_total(text: str) -> bool:
    """Whether `text` is a usual label for a row or column of totals."""
    return folded(text).rstrip(":") in ("total", "totals", "grand total", "sum", "row sum", "all")
