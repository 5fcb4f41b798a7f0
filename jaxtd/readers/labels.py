"""State labels and column names: which texts are the same, and which only look it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0+)?")


def tidy(text: str) -> str:
    """`text` without the differences that can't be seen: spacing and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def loose(text: str) -> str:
    """`text` without case, letter width, a final full stop, or the difference of _ and a space."""
    return tidy(unicodedata.normalize("NFKC", text).casefold().replace("_", " ")).removesuffix(".")


def typed(texts: Iterable[str]) -> list[Hashable]:
    """Labels for `texts`: integers if all are written as integers, and otherwise text."""
    texts = [tidy(text) for text in texts]
    matches = [_WHOLE.fullmatch(text) for text in texts]
    whole = [int(match[1]) for match in matches if match]
    # 1.0 is how a float column saves 1, but 1.000 may be a thousand.
    plain = len(whole) == len(texts) and not any(text[-4:] in (".000", ",000") for text in texts)
    return list(whole if plain else texts)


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
