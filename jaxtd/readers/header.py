"""Header detection for a log: the header row, and the column for each of `read_log`'s options."""

import difflib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..base.labelled import shown
from .labels import find, is_total, name_index
from .table import PREAMBLE, Table

_SYNONYMS = {
    "next_state": ("next_states", "next_obs", "next_observation", "next_observations"),
    "episode": ("episode_id", "episode_index", "env_id", "ep", "trajectory", "trajectory_id"),
    "reward": ("rewards",),
}


def named_columns(
    table: Table, notes: list[str], names: Mapping[str, str]
) -> tuple[Table, dict[str, Table], dict[str, Table]]:
    """The rows below the header, the column for each option, and the other columns by name."""
    heads = [name_index(row) for row in table.cells[:PREAMBLE]]
    found = [sum(bool(find(name, head)) for name in names.values()) for head in heads]
    filled = (table.cells[:PREAMBLE] != "").sum(axis=1)
    # A title can repeat a column's name, but is shorter than the header.
    top = max(range(len(heads)), key=lambda row: (found[row], filled[row]))
    header, body, places = table.cells[top].tolist(), table.part(slice(top + 1, None)), {}
    for option, name in names.items():
        if len(matches := find(name, heads[top])) != 1:
            near = difflib.get_close_matches(name, header, 1) if not matches else []
            raise ValueError(
                f"{option}={name!r} must name one column, and names {len(matches)}. Row "
                f"{table.rows[top]} has {shown(header)}."
                + f" Did you mean {shown(near)}?"
                * len(near)
            )
        places[option] = matches[0]
    if places["state"] == places.get("next_state"):
        raise ValueError(f"state and next_state both name the column {names['state']!r}.")
    if not len(body.cells):
        raise ValueError(f"it has no rows below its header, row {table.rows[top]}.")

    beyond = body.part(columns=slice(np.flatnonzero(table.cells[top] != "")[-1] + 1, None))
    if (beyond.cells != "").any():
        raise ValueError(
            f"{beyond.first(beyond.cells != '')}, past the header's last column, so cells may have "
            "shifted. Put quotes around cells that hold the separator, or name every column."
        )
    used = list(places.values())
    if (again := (body.cells[:, used] == table.cells[top, used]).all(axis=1)).any():
        raise ValueError(
            f"row {body.rows[again.argmax()]} repeats the header. If files were joined, remove it "
            "and tell their sequences apart with episode=. If it is a state, rename the column."
        )
    last = [cell for cell in body.cells[-1] if cell]
    if len(body.cells) > 1 and is_total(last[0]) and np.sum(body.cells == last[0]) == 1:
        notes.append(f"ignored row {body.rows[-1]}, {last[0]!r}.")
        body = body.part(slice(-1))
    for option in ("next_state", "episode", "count", "probability", "reward"):
        usual = [i for name in (option, *_SYNONYMS.get(option, ())) for i in find(name, heads[top])]
        if option in names or not (unused := [i for i in usual if i not in used]):
            continue
        if unused[:1] == find(option, heads[top]) and _contradicts_sequence(
            option, body, places, unused[0]
        ):
            places[option] = unused[0]
        else:
            notes.append(f"ignored the column {header[unused[0]]!r}. To use it, pass {option}=.")
    each = [replace(body.part(columns=slice(i, i + 1)), name=name) for i, name in enumerate(header)]
    others = {name: each[i] for i, name in enumerate(header) if i not in places.values()}
    return body, {option: each[place] for option, place in places.items()}, others


def _contradicts_sequence(option: str, body: Table, places: Mapping[str, int], column: int) -> bool:
    """Whether reading each row as leading to the next would contradict this column."""
    cells = body.cells[:, column]
    if option == "next_state":
        return bool((cells[:-1] != body.cells[1:, places["state"]]).any())
    return option == "episode" and "next_state" not in places and bool((cells != cells[0]).any())
