"""Content hashing of an experiment, which tells whether a folder belongs to it, and provenance."""

import hashlib
import json
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import TypedDict

import jax
from pydantic import JsonValue

from .experiment import Experiment
from .input_files import read_inputs
from .schema import Table

_PACKAGES = ("jaxtd", "jax", "jaxlib", "diffrax", "equinox", "optax", "numpy", "gymnasium")
# The defaults that a folder may hold from an earlier release, by the last part of their key.
_EARLIER_DEFAULTS: dict[str, list[object]] = {
    "rtol": [1e-8],
    "atol": [1e-10],
    "method": ["auto"],
    "max_steps": [200_000],
    "state": ["state"],
    "counts": [False],
    "scale": [0.1],
    "training": [1024],
    "effort": [1.0],
}
# Keys that give back the first release's reading of a log or a model.
_RESTORING = {
    "process": ("done", "truncated", "time", "missing", "reward_on", "start", "terminal"),
    "value": ("trainable",),
}


class Identity(TypedDict):
    """What experiment.json records: the tables, and the SHA-256 of each input by its name."""

    experiment: dict[str, JsonValue]
    inputs: dict[str, str]


def identity(experiment: Experiment) -> Identity:
    """The experiment with its defaults filled in, and the SHA-256 of each file that it names."""
    return {
        "experiment": experiment.model_dump(mode="json", exclude_none=True),
        "inputs": {name: file.digest for name, file in read_inputs(experiment).items()},
    }


def as_recorded(table: Table, recorded: object) -> dict[str, JsonValue]:
    """The keys of `table`, as the release that wrote `recorded` would have filled them in.

    A key at its default is left out if that release did not know it, and one that the user has
    not set keeps that release's default, so that all pieces of a sweep are made in one way.
    """
    old = recorded if isinstance(recorded, dict) else {}
    keys = table.model_dump(mode="json", exclude_none=True)
    for key, field in type(table).model_fields.items():
        value = getattr(table, key)
        if isinstance(value, Table):
            keys[key] = as_recorded(value, old.get(key))
            if key not in old and not keys[key]:
                del keys[key]
        elif key == "transforms":
            each = old[key] if isinstance(old.get(key), dict) else {}
            keys[key] = {name: as_recorded(one, each.get(name)) for name, one in value.items()}
        elif key not in old:
            if value == field.get_default(call_default_factory=True):
                keys.pop(key, None)
        elif key not in table.model_fields_set and old[key] in _EARLIER_DEFAULTS.get(key, ()):
            keys[key] = old[key]
    return keys


def only_restores(key: str, recorded: Mapping[str, JsonValue]) -> bool:
    """Whether the dotted `key` is new, and is one that can restore the first release's problem.

    `resuming` checks that it does, by comparing the saved pieces with the problem.
    """
    table, _, name = key.partition(".")
    old = recorded.get(table)
    return name in _RESTORING.get(table, ()) and not (isinstance(old, dict) and name in old)


def fingerprint(identity: Identity) -> str:
    """A digest of `identity` that ignores the order of keys."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def differences(old: object, new: object, key: str = "") -> list[str]:
    """The dotted keys at which two nested dictionaries differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [key.removeprefix(".")]
    names = old | new
    return [x for name in names for x in differences(old.get(name), new.get(name), f"{key}.{name}")]


def changed_inputs(old: Identity, new: Identity) -> list[str]:
    """The names of the user's files and functions whose contents differ.

    jaxtd's own modules, such as that of a bundled experiment, change with a release, so they are
    left to `resuming`, which compares the problem itself.
    """
    names = differences(old["inputs"], new["inputs"])
    return [name for name in names if not re.fullmatch(r"jaxtd(\.\w+)*:\w+", name)]


def provenance() -> dict[str, str]:
    """The versions and devices in use."""
    versions = [f"python {platform.python_version()}", *(f"{p} {version(p)}" for p in _PACKAGES)]
    device = f"{jax.device_count()} × {jax.devices()[0].device_kind} on {platform.machine()}"
    return {"versions": ", ".join(versions), "device": device}
