"""Termination and truncation: which rows of a log end an episode, and which cut it short."""

import re
from typing import TypeVar, cast

import numpy as np
from jaxtyping import Array

Mask = TypeVar("Mask", bound=np.ndarray | Array)

_WORDS = {
    1.0: ("true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "vero"),
    0.0: ("false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso"),
}
_MEANINGS = {word: value for value, words in _WORDS.items() for word in words}
# As an array of one entry prints: [True], tensor(1.), np.True_.
_WRAPPING = re.compile(r"^(?:np\.|tensor|array)?[(\[ ]*|[)\]_ ]*$")


def flag(text: str) -> float:
    """1 or 0 for any usual spelling of true or false, and NaN for other text."""
    text = _WRAPPING.sub("", text[:60].strip().casefold())
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return _MEANINGS.get(text, np.nan)
    return number if number in (0, 1) else np.nan


def ends_and_cuts(done: Mask, terminated: Mask, truncated: Mask) -> tuple[Mask, Mask]:
    """The rows that end an episode, and those after which it was cut off without ending.

    `done` is set for either reason, so it is an end only where `truncated` is not.
    """
    ends = terminated | (done & ~truncated)
    return cast(Mask, ends), cast(Mask, truncated & ~ends)
