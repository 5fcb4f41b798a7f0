"""Content hashing of an experiment and of its pieces, by which a folder knows them."""

import hashlib
import json
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import NamedTuple, TypedDict

import jax

from .experiment import Experiment, Piece
from .input_files import read_inputs
from .keys import Tables, differences, leaves, replaced, value_at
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
_NO_TRAINING = {"starts.training": None}
# Keys that give back the first release's reading of a log or a model.
_RESTORING = {
    "process": ("done", "truncated", "time", "missing", "reward_on", "start", "terminal"),
    "value": ("trainable",),
}


class Identity(TypedDict):
    """What experiment.json records: the tables, and the SHA-256 of each input by its name."""

    experiment: Tables
    inputs: dict[str, str]


class Origin(NamedTuple):
    """What a piece is made from.

    Attributes:
        settings: its own tables, as `Experiment.settings` gives them.
        inputs: the SHA-256 of each file that those name.
        swept: those keys of `settings` that its experiment swept.
    """

    settings: Tables
    inputs: dict[str, str]
    swept: list[str]

    @property
    def table(self) -> str:
        """The key of its rule or transformation, such as `rules.tdc`."""
        section = "rules" if self.settings.get("rules") else "transforms"
        return f"{section}.{next(iter(self.settings[section]))}"


def identity(experiment: Experiment) -> Identity:
    """The experiment with its defaults filled in, and the SHA-256 of each file that it names."""
    return {
        "experiment": experiment.tables(),
        "inputs": {name: file.digest for name, file in read_inputs(experiment).items()},
    }


def origins(experiment: Experiment, digests: Mapping[str, str]) -> dict[str, Origin]:
    """The origin of each piece of an experiment whose files have these `digests`, by its name."""
    shared: dict[str, tuple[dict[str, str], list[str]]] = {}

    def origin(piece: Piece) -> Origin:
        if piece.table not in shared:
            swept = experiment.swept_settings(piece.section, piece.table).values()
            inputs = {name: digests[name] for name in experiment.of(piece).input_names()}
            shared[piece.table] = inputs, [key for keys in swept for key in keys]
        return Origin(experiment.settings(piece), *shared[piece.table])

    return {piece.name: origin(piece) for piece in experiment.pieces()}


def changes(saved: Origin, now: Origin) -> list[str]:
    """The keys and files that were edited since a piece was saved. Swept keys may have any value.

    `now` may be of another rule or transformation, and then only the problems are compared.
    """
    old, new = saved.settings, now.settings
    if saved.table != now.table:
        old, new = (
            replaced({key: x[key] for key in ("seed", "process", "value", "starts")}, _NO_TRAINING)
            for x in (old, new)
        )
    swept = {*saved.swept, *now.swept}
    keys = [key for key in differences(old, new) if key not in swept]
    return keys or changed_inputs(saved.inputs, now.inputs)


def changed_inputs(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """The user's files and functions that both name, but whose contents differ.

    jaxtd's own modules, such as that of a bundled experiment, change with a release, so they are
    left to `resuming`, which compares the problem itself.
    """
    names = [name for name in old if old[name] != new.get(name, old[name])]
    own = re.compile(r"jaxtd(\.\w+)*:\w+")
    return [f"the contents of {name}" for name in names if not own.fullmatch(name)]


def with_earlier_defaults(table: Table, recorded: Tables) -> Tables:
    """The keys of `table`, where those that the user has not set keep the defaults in `recorded`.

    So all pieces of a sweep are made in one way, even if a release changes a default.
    """
    given = table.model_dump(mode="json", exclude_unset=True)
    filled = table.model_dump(mode="json", exclude_none=True)
    earlier = {
        key: old
        for key, _ in leaves(filled)
        if (defaults := _EARLIER_DEFAULTS.get(key.rpartition(".")[2]))
        and (old := value_at(recorded, key)) in defaults
        and value_at(given, key) is None
    }
    return replaced(filled, earlier)


def with_restoring_keys(recorded: Tables, now: Tables) -> Tables:
    """Tables of the first release, with those new keys of `now` that can restore its problem.

    `resuming` checks that they do, by comparing the saved pieces with the problem.
    """
    added = {
        f"{table}.{key}": now[table][key]
        for table, keys in _RESTORING.items()
        for key in keys
        if recorded[table]["kind"] == now[table]["kind"]
        and key in now[table].keys() - recorded[table].keys()
    }
    return replaced(recorded, added)


def fingerprint(tables: Mapping[str, object]) -> str:
    """A digest of an `Identity` or of settings, which ignores the order of keys."""
    return hashlib.sha256(json.dumps(tables, sort_keys=True).encode()).hexdigest()


def provenance() -> dict[str, str]:
    """The versions and devices in use."""
    versions = [f"python {platform.python_version()}", *(f"{p} {version(p)}" for p in _PACKAGES)]
    device = f"{jax.device_count()} × {jax.devices()[0].device_kind} on {platform.machine()}"
    return {"versions": ", ".join(versions), "device": device}
