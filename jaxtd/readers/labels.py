"""State labels and column names: which texts are the same, and which only look it."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from . import limits

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0+)?")
_SAVED_FLOAT = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+0?[0-9]")


def tidy(text: str) -> str:
    """`text` without the differences that can't be seen: spacing and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def loose(text: str) -> str:
    """`text` without case, letter width, a final full stop, or the difference of _ and a space."""
    return tidy(unicodedata.normalize("NFKC", text).casefold().replace("_", " ")).removesuffix(".")


def typed(texts: Iterable[str]) -> list[Hashable]:
    """Labels for `texts`: integers if all are written as integers, and otherwise text."""
    texts = list(texts)
    if len(longest := max(texts, key=len, default="")) > limits.LABEL:
        raise ValueError(f"the label {longest[:60]!r}… has over {limits.LABEL:,} characters.")
    texts = [tidy(text) for text in texts]
    whole = list(itertools.takewhile(lambda number: number is not None, map(_whole, texts)))
    return list(whole if len(whole) == len(texts) else texts)


def _whole(text: str) -> int | None:
    """The integer in 1, or in 1.0 or 1.00e+00 as a float column saves it. 1.000 may be 1000."""
    if _SAVED_FLOAT.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match and text[-4:] not in (".000", ",000") else None


def distinct(labels: Sequence[Hashable]) -> Sequence[Hashable]:
    label, uses = Counter(labels).most_common(1)[0]
    if uses > 1:
        raise ValueError(f"the label {label!r} stands for {uses} states. Give each its own.")
    return labels


def finder(names: Sequence[str]) -> dict[str, list[int]]:
    """The places of each of `names`, under its tidy and its loose form, for `find`."""
    places = defaultdict(list)
    for i, name in enumerate(names):
        places["=" + tidy(name)].append(i)
        places["~" + loose(name)].append(i)
    return dict(places)


def find(name: str, places: dict[str, list[int]]) -> list[int]:
    """Where `name` is as it is written or, failing that, loosely."""
    return places.get("=" + tidy(name)) or places.get("~" + loose(name), [])


def is_total(text: str) -> bool:
    return loose(text).rstrip(":") in ("total", "totals", "grand total", "sum", "row sum", "all")


def shown(labels: Iterable[Hashable]) -> str:
    """Some labels, for a message."""
    labels = list(labels)
    first = ", ".join(repr(label)[:60] for label in labels[:8])
    return first if len(labels) <= 8 else f"{first} and {len(labels) - 8:,} more"
