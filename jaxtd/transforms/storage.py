"""The file of a saved transformation: a NumPy archive of arrays and one JSON description.

Only the classes in `_classes` are rebuilt from it, so loading runs no code from the file. Their
names and fields are part of the format. Version 2 only added some, so version 1 reads as it is.
"""

import dataclasses
import json
import os
import zipfile
import zlib
from tokenize import TokenError

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ..base.archives import require_small_archive
from ..base.checks import require_float64
from ..base.files import replacing
from ..values.network import Network
from ..values.value import Value
from . import shifts
from .neural import format_1, invariance, landmarks, layers, model, neurons
from .report import History, Report

FORMAT, VERSION = "jaxtd transform", 2
_PARTS = ("function", "factor", "report", "signature", "check")
_MAX_BYTES, _MAX_DESCRIPTION = 2**32, 2**20
# What zipfile, NumPy and json raise on a damaged file. RuntimeError covers deep nesting.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, OverflowError)
_DAMAGE += (OSError, ValueError, TypeError, KeyError, AttributeError, SyntaxError, TokenError)

Path = str | os.PathLike[str]


def write(path: Path, parts: dict[str, PyTree]) -> None:
    """Store `parts`, which may hold arrays, JSON values, jaxtd's forms of T and one of a user's."""
    arrays: dict[str, PyTree] = {}

    def describe(part: PyTree) -> PyTree:
        if eqx.is_array(part):
            name = f"array_{len(arrays)}"
            arrays[name] = np.asarray(part)
            return {"array": name}
        if isinstance(part, Value):
            return {"value": None}
        if type(part) in _classes().values():
            fields = {f.name: describe(getattr(part, f.name)) for f in dataclasses.fields(part)}
            return {"class": type(part).__name__, "fields": fields}
        if isinstance(part, tuple):
            return [describe(item) for item in part]
        if part is None or isinstance(part, str | int | float):
            return part
        return {"network": describe(tuple(jax.tree.leaves(eqx.filter(part, _is_numeric))))}

    described = {name: describe(part) for name, part in parts.items()}
    header = {"format": FORMAT, "version": VERSION, "dtype": "float64", "parts": described}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, description=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read(path: Path, value: Value | None, like: PyTree) -> dict[str, PyTree]:
    """The parts that `write` stored, around the value function `value` and the network `like`.

    The part "value" is `value`, or the same network with all its arrays in θ if T takes more.
    """
    require_float64()
    header, arrays = _contents(path)

    def build(part: PyTree) -> PyTree:
        match part:
            case {"array": name}:
                return arrays[name]
            case {"value": None}:
                return value
            case {"class": name, "fields": fields}:
                return _classes()[name](**{key: build(field) for key, field in fields.items()})
            case {"network": leaves}:
                return _filled(path, like, build(leaves))
            case list():
                return tuple(map(build, part))
        return part

    try:
        if isinstance(value, Network) and len(build(header["parts"]["check"])) > value.size:
            value = value._with_every_array()
        parts = {name: build(header["parts"][name]) for name in _PARTS} | {"value": value}
        _require_whole(parts)
    except MisfitError:
        raise
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    return parts


class MisfitError(ValueError):
    """The file is whole, but `like` does not fit it."""


def _require_whole(parts: dict[str, PyTree]) -> None:
    report, (size,) = parts["report"], parts["check"].shape
    numbers = parts["factor"], parts["signature"], parts["check"]
    if [(x.shape, x.dtype) for x in numbers] != [(s, float) for s in ((), (3, size), (size,))]:
        raise ValueError("its arrays have the wrong shapes")
    if not isinstance(report, Report) or not np.isfinite(parts["signature"]).all():
        raise ValueError("its report or signature is missing")
    repr(report)  # Reads every figure.


def _is_numeric(leaf: PyTree) -> bool:
    return eqx.is_array(leaf) and not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _classes() -> dict[str, type]:
    kinds = [Report, History, shifts.Zero, shifts.Affine, shifts.Chebyshev, layers.Gated]
    kinds += [format_1.ShiftNetwork, format_1.Scales, format_1.Weights, format_1.NeuronWeights]
    kinds += [format_1.Exchange, model.ShiftModel, model.ModelScales, model.ModelWeights]
    kinds += [model.Frame, landmarks.Landmarks, neurons.NeuronScales]
    kinds += [invariance.Corrected, invariance.Faded]
    return {kind.__name__: kind for kind in (*kinds, neurons.NeuronNetwork, neurons.Round)}


def _contents(path: Path) -> tuple[dict[str, PyTree], dict[str, jax.Array]]:
    try:
        require_small_archive(path, _MAX_BYTES)
        with np.load(path, allow_pickle=False) as archive:
            if archive.zip.getinfo("description.npy").file_size > _MAX_DESCRIPTION:
                raise ValueError("its description is longer than 1 MiB")
            # NumPy may stop reading a damaged array before its end, where the checksum is tested.
            if (name := archive.zip.testzip()) is not None:
                raise ValueError(f"{name} fails its checksum")
            header = json.loads(archive["description"].tobytes())
            kind, version = header["format"], header["version"]
            arrays = {name: jax.device_put(archive[name]) for name in archive}
    except (FileNotFoundError, PermissionError):
        raise
    except _DAMAGE as error:
        raise ValueError(f"{path} is not a saved transformation, or is damaged: {error}") from error
    if kind != FORMAT or version not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} holds a {kind!r} of format version {version}, and this jaxtd reads "
            f"{FORMAT!r} up to version {VERSION}. Upgrade jaxtd to open it."
        )
    return header, arrays


def _filled(path: Path, like: PyTree, leaves: tuple[jax.Array, ...]) -> PyTree:
    if like is None:
        raise MisfitError(f"{path} holds your own network's weights. Pass one like it as like=.")
    template, rest = eqx.partition(like, _is_numeric)
    found, stored = ([leaf.shape for leaf in jax.tree.leaves(tree)] for tree in (template, leaves))
    if found != stored:
        raise MisfitError(f"like has arrays of shapes {found}, but {path} holds {stored}.")
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(template), leaves), rest)
