"""Reading `[sweep]` and the overrides of `--set`, before the tables are checked."""

import re
import reprlib
from collections.abc import Mapping

from .keys import SHORT_NAMES, Scalar, Tables, full_key, leaves, replaced, value_at
from .schema import suggestion
from .settings import rules_of

MAX_PIECES = 10_000
_TEXT = re.compile(r"[\w.+-]{1,40}", re.ASCII)


def with_overrides(tables: Tables, overrides: Mapping[str, object]) -> Tables:
    """`tables` with a new value at each dotted key. A swept key then takes that value alone."""
    for given, value in overrides.items():
        sweep = _flattened(tables)
        name = _axis_name(tables, given.removeprefix("sweep."), "override")
        if given.startswith("sweep.") or name in sweep:
            values = value if isinstance(value, list) else [value]
            tables = tables | {"sweep": sweep | {name: values}}
        else:
            tables = replaced(tables, {full_key(name): value})
    return tables


def with_plain_sweep(tables: Tables) -> Tables:
    """`tables` with a list for each swept key, under the name and in the order of its axis.

    A key that only the sweep gives takes its first value in its own table, where it may be needed.
    """
    sweep = {name: _values(name, values) for name, values in _flattened(tables).items()}
    for name, values in sweep.items():
        _require_sweepable(tables, name)
        if name not in SHORT_NAMES and value_at(tables, name) is None:
            tables = replaced(tables, {name: values[0]})
    first = [name for name in SHORT_NAMES if name != "seed"]
    order = [*first, *sorted(sweep.keys() - SHORT_NAMES.keys()), "seed"]
    return tables | {"sweep": {name: sweep[name] for name in order if name in sweep}}


def _flattened(tables: Tables) -> dict[str, object]:
    """TOML reads a dotted key without quotes as nested tables."""
    if not isinstance(given := tables.get("sweep", {}), dict):
        raise ValueError(f"sweep: must be a table, not {reprlib.repr(given)}.")
    sweep: dict[str, object] = {}
    for key, values in leaves(given):
        if (name := _axis_name(tables, key, "sweep")) in sweep:
            raise ValueError(f"sweep: {name} is given twice, once as {full_key(name)}.")
        if values is not None:
            sweep[name] = values
    return sweep


def _axis_name(tables: Tables, key: str, where: str) -> str:
    """The short name of `key` if it has one, and otherwise the key itself."""
    rules = tables["rules"] if isinstance(tables.get("rules"), dict) else {}
    runs = [tables.get("run"), *(value_at(rule, "run") for rule in rules.values())]
    short = dict(SHORT_NAMES)
    if any(value_at(run, "kind") in ("mean-path", "sample") for run in runs):
        del short["steps"]
        if key == "steps":
            raise ValueError(
                f"{where}: write run.steps for the number of updates, or td.steps for n-step TD."
            )
    if key in short or "." in key:
        return next((name for name, full in short.items() if full == key), key)
    own = (found.removeprefix("sweep.") for found, _ in leaves(tables))
    if found := next((found for found in own if found.endswith(f".{key}")), None):
        raise ValueError(f"{where}: unknown key {key[:60]!r}. Did you mean {found!r}?")
    raise ValueError(
        f"{where}: unknown key {key[:60]!r}. {suggestion(key, short)} Write any other key with its "
        "tables, as in times.horizon or rules.NAME.ratio."
    )


def _values(name: str, values: object) -> list[Scalar]:
    if not isinstance(values, list):
        raise ValueError(f"sweep.{name}: must be a list of values, not {reprlib.repr(values)}.")
    if len(values) > MAX_PIECES:
        raise ValueError(f"sweep.{name}: it has {len(values):,} values, above {MAX_PIECES:,}.")
    for i, value in enumerate(values):
        if not isinstance(value, int | float) and not _TEXT.fullmatch(str(value)):
            raise ValueError(
                f"sweep.{name}[{i}]: must be a number, true or false, or a word that can be part "
                f"of a file's name, not {reprlib.repr(value)}. For one entry of a list, sweep a "
                'key such as "process.rewards[0]".'
            )
    if not values or len(set(values)) < len(values):
        raise ValueError(f"sweep: {name} must list one value or more, and none of them twice.")
    if len({(isinstance(value, str), isinstance(value, bool)) for value in values}) > 1:
        raise ValueError(f"sweep.{name}: its values must be of one type.")
    return values


def _require_sweepable(tables: Tables, name: str) -> None:
    section, _, rest = name.partition(".")
    if section in ("rules", "transforms"):
        named = tables.get(section) if isinstance(tables.get(section), dict) else {}
        if (owner := rest.partition(".")[0]) not in (named or {}):
            implied = section == "rules" and not named and owner in rules_of(tables)
            hint = "Write that table out." if implied else suggestion(owner, named or {})
            raise ValueError(f"sweep.{name}: there is no table [{section}.{owner}]. {hint}")
    chooses = name.endswith((".kind", ".path", ".function")) and ".options." not in name
    if section == "sweep" or (chooses and not name.endswith(".optimizer.kind")):
        raise ValueError(
            f"sweep.{name}: this key can't be swept. Give each choice a [rules.NAME] or "
            "[transforms.NAME] table of its own, or an experiment of its own."
        )
