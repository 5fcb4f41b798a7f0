"""The base class of an experiment's tables, and plain messages for pydantic's errors."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

_SHOWN = 8  # mistakes in one message
# The papers' symbols, which look nothing like the keys that set them.
_SYMBOLS = {"gamma": "discount", "γ": "discount", "lambda": "trace", "λ": "trace", "n": "steps"}


class Table(BaseModel):
    """A table that takes no unknown key, no NaN and no number written as text."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, data: object) -> object:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key[:60]!r}. {suggestion(key, cls.model_fields)}")
        return data

    def arguments(self, *without: str) -> dict[str, Any]:
        """The keys that have a value, for the Python function that this table mirrors.

        Each has its own type, so pydantic gives them as `Any`.
        """
        return self.model_dump(exclude={"kind", *without}, exclude_none=True)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The choice nearest to `word`, if one is near, and the list of all, if it is short."""
    names = list(choices)
    word = word[:100].lower()
    word = _SYMBOLS[word] if _SYMBOLS.get(word) in names else word
    near = difflib.get_close_matches(word, names, n=1, cutoff=0.5)
    hints = [f"Did you mean {name!r}?" for name in near]
    return " ".join(hints + [f"Choose from: {', '.join(names)}."] * (0 < len(names) <= 24))


def mistakes(error: ValidationError, data: object) -> str:
    """One line for each key of `data` that `error` reports."""
    found: dict[str, str] = {}
    details = error.errors(include_url=False)
    # Where a key takes several forms, a value with an error inside also fails as each other form.
    keys = [(_key(detail, data), detail) for detail in details]
    inner = [key for key, detail in keys if not _is_other_form(detail)]
    for key, detail in keys:
        related = any(other.startswith(key) or key.startswith(f"{other}[") for other in inner)
        if not (_is_other_form(detail) and related):
            found.setdefault(key, _message(detail))
    lines = [f"{key}: {message}" if key else message for key, message in found.items()]
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return "\n  ".join(lines[:_SHOWN] + more)


def _is_other_form(detail: ErrorDetails) -> bool:
    return detail["type"].endswith("_type")


def _key(detail: ErrorDetails, data: object) -> str:
    """The dotted key of an error. pydantic's location also names the members of unions."""
    key = ""
    for part in detail["loc"]:
        if isinstance(data, list) and isinstance(part, int):
            key, data = f"{key}[{part}]", data[part]
        elif isinstance(data, dict) and part in data and not _is_tag(part, data, detail):
            key, data = f"{key}.{str(part)[:60]}", data[part]
    missing = f".{detail['loc'][-1]}" if detail["type"] == "missing" else ""
    return (key + missing).removeprefix(".")


def _is_tag(part: str | int, table: Mapping[str, object], detail: ErrorDetails) -> bool:
    # A kind may share its name with a key, as in kind = "function", function = "...".
    return part == table.get("kind") and detail["loc"].count(part) == 1


def _message(detail: ErrorDetails) -> str:
    context, given = detail.get("ctx", {}), detail["input"]
    match detail["type"]:
        case "value_error":
            return str(context["error"])
        case "missing":
            return "this key is required."
        case "union_tag_not_found":
            return 'this table needs a key kind = "...".'
        case "union_tag_invalid":
            kinds = re.findall("'(.*?)'", context["expected_tags"])
            return f"unknown kind {context['tag'][:60]!r}. {suggestion(context['tag'], kinds)}"
        case "literal_error":
            choices = re.findall("'(.*?)'", context["expected"])
            return f"{reprlib.repr(given)} is unknown. {suggestion(str(given), choices)}"
        case "model_type" | "model_attributes_type" | "dict_type":
            return f"must be a table, not {reprlib.repr(given)}."
        case "int_type" if isinstance(given, float) and given.is_integer():
            return f"must be a whole number, written as {int(given):_}, not {given!r}."
    return f"{detail['msg'].removeprefix('Input ')}, not {reprlib.repr(given)}."
