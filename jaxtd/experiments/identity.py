"""What makes two experiments the same, and what is recorded of the machine that ran one."""

import hashlib
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from .experiment import Experiment
from .user_code import source_file

_PACKAGES = ("jaxtd", "jax", "jaxlib", "diffrax", "equinox", "optax", "numpy", "gymnasium")


def identity(experiment: Experiment) -> dict[str, Any]:
    """The experiment with its defaults filled in, and the SHA-256 of each file that it names."""
    files = {c.function: source_file(c.function, experiment.home) for c in experiment.calls()}
    if path := getattr(experiment.process, "path", None):
        files[path] = experiment.home / path
    return {
        "experiment": experiment.model_dump(mode="json", exclude_none=True),
        "inputs": {name: file_digest(path) for name, path in files.items()},
    }


def fingerprint(identity: dict[str, Any]) -> str:
    """A digest of `identity` that ignores the order of keys."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """The dotted keys at which two nested dictionaries differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [key.removeprefix(".")]
    names = old | new
    return [x for name in names for x in differences(old.get(name), new.get(name), f"{key}.{name}")]


def provenance() -> dict[str, str]:
    """The versions and devices in use."""
    versions = [f"python {platform.python_version()}", *(f"{p} {version(p)}" for p in _PACKAGES)]
    device = f"{jax.device_count()} × {jax.devices()[0].device_kind} on {platform.machine()}"
    return {"versions": ", ".join(versions), "device": device}


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
