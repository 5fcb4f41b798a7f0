"""Termination and truncation flags, found under the column names that RL libraries use."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..sampling.ends import ends_and_cuts, flag
from .labels import among
from .table import Table

# Matched against a name's letters alone, after any prefix such as "next." or "infos/".
_PREFIX = "(?:next|infos?)?(?:is|episode|ep)?"
_KINDS = {
    "done": "dones?|gameover|(?<=episode)(?:ends?|ended|over|terminals)",
    "terminated": "terminals?|terminated?s?|terminations?",
    "not done": "not?dones?|no[nt]terminals?",
    "truncated": "(?:timelimit)?trunc(?:ated?s?|ations?)?|timeouts?|timedout|timelimit",
    "first": "(?<=is)first|(?<=episode)starts?",
    "last": "(?<=is)last",
}
_DOUBTFUL = (
    "end|ended|finished|last|stop|masks?|discounts?|steptype|donesfloat|dw?|term(?:inalstate)?"
)


@dataclass(frozen=True)
class Flags:
    """For each kind of column that the log has, the rows on which it is true."""

    kinds: dict[str, np.ndarray]
    ending: list[Table]  # the columns that mark ends and have explicit false cells
    size: int

    @property
    def mark_ends(self) -> bool:
        return bool(self.kinds.keys() - {"truncated"})

    def along(self, order: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ends and truncations among the rows `order`. `last` marks each sequence's end."""
        none = np.zeros(self.size, bool)
        done, terminated, truncated, first, final = (
            self.kinds.get(kind, none)[order]
            for kind in ("done", "terminated", "truncated", "first", "last")
        )
        if not self.kinds.keys() & {"done", "last"}:
            done = np.roll(first, -1) & ~last
        done = done | final
        if "terminated" in self.kinds and "truncated" not in self.kinds:
            truncated = done  # Whatever is done and has not terminated was truncated.
        return ends_and_cuts(done, terminated, truncated)


def read_flags(
    columns: Mapping[str, Table],
    others: Mapping[str, Table],
    missing: Collection[str],
    notes: list[str],
) -> Flags:
    """The flags in the columns that the user named, and in those of `others` with usual names."""
    found: defaultdict[str, list[np.ndarray]] = defaultdict(list)
    ending = []

    def add(kind: str, column: Table, values: np.ndarray) -> None:
        if kind not in ("truncated", "first") and (values == 0).any():
            ending.append(column)
        inverse = kind == "not done"
        found["done" if inverse else kind].append(values == (not inverse))

    for option in columns.keys() & {"done", "truncated"}:
        kind = _kind(columns[option].name) if option == "done" else None
        kind = kind if kind in ("terminated", "not done", "last") else option
        add(kind, columns[option], _checked(columns[option], *_values(columns[option], missing)))
    named = set(found)
    for name, column in others.items():
        kind = _kind(name)
        if kind is None or ("truncated" if kind == "truncated" else "done") in columns:
            continue
        values, wrong = _values(column, missing)
        # A column of x and blanks holds flags too, so refuse it and don't ignore it.
        marks = kind == "done" and wrong.any() and len(pd.unique(column.cells[:, 0])) <= 2
        if np.isnan(values).all() and not marks:
            if wrong.any():
                notes.append(f"ignored the column {name!r}, which holds no true or false.")
        else:
            add(kind, column, _checked(column, values, wrong))
    if "done" in named:
        # The named column says which rows are done. A terminated column may tell ends from
        # truncations among them.
        done, usual = found["done"][0], _kind(columns["done"].name) == "done"
        for column in (others[name] for name in others if _kind(name) == "terminated"):
            terminated = _values(column, missing)[0] == 1
            if "truncated" in found or (usual and terminated.any() and done[terminated].all()):
                found["terminated"].append(done & terminated)
    kinds = {kind: np.any(masks, axis=0) for kind, masks in found.items()}
    flags = Flags(kinds, ending, len(columns["state"].cells))
    for name in () if flags.mark_ends else others:
        if re.fullmatch(f"{_PREFIX}(?:{_DOUBTFUL})", _letters(name)):
            notes.append(f"ignored the column {name!r}. If it is true at ends, pass done={name!r}.")
    return flags


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.casefold())


def _kind(name: str) -> str | None:
    letters = re.sub("(?:flags?|bool)$", "", _letters(name))
    kinds = (kind for kind, form in _KINDS.items() if re.fullmatch(f"{_PREFIX}(?:{form})", letters))
    return next(kinds, None)


def _values(column: Table, missing: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
    """1, 0 or NaN for each cell, and which cells are neither a flag nor a gap."""
    codes, texts = pd.factorize(column.cells[:, 0])
    values = np.array([flag(text) for text in texts])
    return values[codes], (np.isnan(values) & ~among(texts, {"", *missing}))[codes]


def _checked(column: Table, values: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    if wrong.any():
        raise ValueError(
            f"{column.first(wrong)}, but {column.name!r} must hold true or false, 1 or 0, or yes "
            "or no. Correct the cell or, if the column is not about episodes, pass done=False."
        )
    return values
