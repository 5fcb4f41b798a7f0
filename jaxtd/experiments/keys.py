"""Dotted keys, such as `rules.tdc.ratio` or `process.rewards[0]`, into an experiment's tables."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

Tables = dict[str, Any]  # An experiment as TOML or JSON holds it, where each key has its own type.
Scalar = bool | int | float | str

# The keys that have a short name. Their axes come in this order, with the other keys before `seed`.
SHORT_NAMES = {
    "h": "td.h",
    "discount": "process.discount",
    "trace": "td.trace",
    "steps": "td.steps",
    "width": "value.width",
    "seed": "seed",
}
_KEY = re.compile(r"[\w-]+(\.[\w-]+|\[\d{1,7}\]){0,31}", re.ASCII)


def full_key(name: str) -> str:
    """The dotted key that a swept key's name stands for."""
    return SHORT_NAMES.get(name, name)


def value_at(tables: object, key: str) -> Any:
    """What `tables` holds at `key`, or None."""
    for part in _parts(key):
        if isinstance(part, int):
            tables = tables[part] if isinstance(tables, list) and part < len(tables) else None
        else:
            tables = tables.get(part) if isinstance(tables, dict) else None
    return tables


def replaced(tables: Tables, values: Mapping[str, object]) -> Tables:
    """A copy of `tables` with these values at their keys. Missing tables are added."""

    def put(node: object, parts: list[str | int], value: object, key: str) -> Any:
        if not parts:
            return value
        first, *rest = parts
        if isinstance(first, int):
            if not isinstance(node, list) or first >= len(node):
                raise ValueError(f"{key}: there is no list with an entry [{first}] there.")
            return [*node[:first], put(node[first], rest, value, key), *node[first + 1 :]]
        if not isinstance(table := {} if node is None else node, dict):
            raise ValueError(f"{key}: what comes before {first!r} is not a table.")
        return table | {first: put(table.get(first), rest, value, key)}

    for key, value in values.items():
        tables = put(tables, _parts(key), value, key)
    return tables


def leaves(tables: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each entry that is not a table, with its dotted key."""
    for name, value in tables.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def differences(old: object, new: object, key: str = "") -> list[str]:
    """The keys at which two sets of tables differ. A missing table counts as an empty one."""
    if old == new:
        return []
    old, new = ({} if x is None and isinstance(y, dict) else x for x, y in ((old, new), (new, old)))
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = {f"{key}.{name}": (old.get(name), new.get(name)) for name in old | new}
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = {f"{key}[{i}]": pair for i, pair in enumerate(zip(old, new, strict=True))}
    else:
        return [key.removeprefix(".")]
    return [found for inner, pair in pairs.items() for found in differences(*pair, inner)]


def _parts(key: str) -> list[str | int]:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key[:60]!r} is not a key such as times.horizon or process.rewards[0].")
    return [name or int(index) for index, name in re.findall(r"\[(\d+)\]|([\w-]+)", key)]
