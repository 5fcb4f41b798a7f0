"""The settings of one piece: those parts of an experiment's tables that decide its numbers.

They form an experiment of their own, with one rule or transformation and no sweep. A piece is
computed from them alone, and is recognised by them in a folder. So it is the same piece in every
sweep that holds it.
"""

from typing import Literal

from .keys import Tables
from .schema import LearningSettings

Section = Literal["transforms", "rules"]

_PROBLEM = ("seed", "process", "value")
_FOR_EVERY_RULE = ("weights", "weight_decay")
_UNUSED_BY = {
    "flow": ("steps", "step_size", "optimizer", "batch", "sampling", "save", "average", "radius"),
    "mean-path": ("batch", "sampling"),
}
# Where one of these keys is left out, the Python function takes this value.
_RULE_DEFAULTS = {"steps": 1, "trace": 0, "weight_decay": 0}
_RUN_DEFAULTS = {"batch": 1, "save": 100, "average": False}
_OPTAX_DEFAULTS = {"b1": 0.9, "b2": 0.999, "eps": 1e-8, "decay": 0.9, "weight_decay": 1e-4}
_OPTAX_DEFAULTS |= {"nesterov": False, "centered": False}


def rules_of(tables: Tables) -> dict[str, Tables]:
    """The rules that are named, or else TD if there is a `[run]` or nothing else to compute."""
    implied = tables.get("run") is not None or not tables.get("transforms")
    return tables.get("rules") or ({"td": {"kind": "td"}} if implied else {})


def settings_of(tables: Tables, section: Section, name: str) -> Tables:
    """The settings of one rule or transformation, from tables with their defaults filled in."""
    settings = _only(tables, *_PROBLEM)
    starts = _without_defaults(tables["starts"], {"repeats": 1})
    if section == "rules":
        own = _rule(tables, rules_of(tables)[name])
        settings |= _only(tables, "times", "solver") if own["run"]["kind"] == "flow" else {}
        settings["keep"] = _without(tables["keep"], "remainder")
    else:
        own = _transform(tables["transforms"][name])
        settings |= _only(tables, "times", "solver")
        settings["td"] = _without_defaults(tables["td"], _RULE_DEFAULTS)
        settings["keep"] = _without(tables["keep"], "errors")
    trains = section == "transforms" and own["kind"] == "learned" and "box" not in own
    settings["starts"] = starts if trains else _without(starts, "training")
    return settings | {section: {name: own}}


def _transform(own: Tables) -> Tables:
    defaults = {key: field.default for key, field in LearningSettings.model_fields.items()}
    changed = _without_defaults(own.get("settings", {}), defaults)
    return _without(own, "settings") | ({"settings": changed} if changed else {})


def _rule(tables: Tables, own: Tables) -> Tables:
    """A rule's table, with what it takes from `[td]` and `[run]`."""
    shared = tables["td"] if own["kind"] == "td" else _only(tables["td"], *_FOR_EVERY_RULE)
    if own["kind"] in ("q-learning", "expected-sarsa"):  # Their weights are over pairs.
        shared = _without(shared, "weights")
    run = _run(tables.get("run") or {}, own.get("run") or {})
    return _without_defaults(shared | own, _RULE_DEFAULTS) | {"run": run}


def _run(shared: Tables, own: Tables) -> Tables:
    if "step_size" in own or "optimizer" in own:
        shared = _without(shared, "step_size", "optimizer")
    run: Tables = {"kind": "flow"} | shared | own
    if "optimizer" in run:
        run["optimizer"] = _without_defaults(run["optimizer"], _OPTAX_DEFAULTS)
    return _without_defaults(_without(run, *_UNUSED_BY.get(run["kind"], ())), _RUN_DEFAULTS)


def _only(table: Tables, *keys: str) -> Tables:
    return {key: table[key] for key in keys if key in table}


def _without(table: Tables, *keys: str) -> Tables:
    return {key: value for key, value in table.items() if key not in keys}


def _without_defaults(table: Tables, defaults: Tables) -> Tables:
    """A key that is left out and one at its default make the same piece."""
    return _without(table, *(key for key, value in defaults.items() if table.get(key) == value))
