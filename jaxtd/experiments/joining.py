"""Concatenation of the pieces of a sweep into one dataset, with an axis for each swept key."""

from collections.abc import Hashable, Mapping, Sequence, Sized

import numpy as np
import xarray as xr

from ..solvers.outcome import Outcome
from .experiment import AXES, Experiment, Piece
from .results import RULE_PREFIX
from .settings import Section

_MISSING = {"f": np.nan, "i": -1, "b": False}  # by dtype kind; missing text is empty

_Place = tuple[int | slice, ...]


def join(
    experiment: Experiment, stored: Mapping[str, xr.Dataset], failures: Mapping[str, str]
) -> xr.Dataset:
    """The pieces on the axes of the sweep. Failed pieces and shorter arrays leave gaps.

    A piece is repeated along the axis of a key that it does not depend on.
    """
    parts = [_section(experiment, x, stored, failures) for x in AXES if experiment.axes(x)]
    if len(parts) > 1:
        rules, axes = parts[1], experiment.axes()
        names = [x for x in (*rules.dims, *rules.variables) if x not in axes]
        own = [x for x in names if not str(x).startswith(("rule_", "rules."))]
        parts[1] = rules.rename({name: f"{RULE_PREFIX}{name}" for name in own})
    joined = xr.merge(parts, compat="equals", join="exact")
    if "rule" in joined.dims and not experiment.rules:  # TD is implied, and so gets no axis.
        joined = joined.squeeze("rule")
    keys = next(iter(stored.values())).attrs
    return joined.assign_attrs({key: _distinct(stored, key) for key in keys})


def _section(
    experiment: Experiment,
    section: Section,
    stored: Mapping[str, xr.Dataset],
    failures: Mapping[str, str],
) -> xr.Dataset:
    axes = experiment.axes(section)
    pieces = [piece for piece in experiment.pieces() if piece.section == section]
    index = {key: {x: i for i, x in enumerate(labels)} for key, labels in axes.items()}
    datasets = {piece.name: stored[piece.name] for piece in pieces if piece.name in stored}
    shared = _shared_coordinates(list(datasets.values()))
    parts: dict[Hashable, list[tuple[_Place, xr.Variable]]] = {}
    for piece in pieces:
        labels, dataset = piece.labels, datasets.get(piece.name, xr.Dataset())
        place = tuple(index[key][labels[key]] if key in labels else slice(None) for key in axes)
        texts = {"piece": piece.name, "failure": failures.get(piece.name, "")}
        texts["version"] = dataset.attrs.get("versions", "")
        variables = {key: xr.Variable((), text) for key, text in texts.items()}
        variables |= {key: x for key, x in dataset.variables.items() if key not in shared}
        if "state" in variables:  # The pieces have different states.
            variables["state_label"] = variables.pop("state").to_base_variable().astype(str)
        for key, variable in variables.items():
            parts.setdefault(key, []).append((place, variable))
    sizes: dict[Hashable, int] = {}
    for dataset in datasets.values():
        sizes |= {axis: max(size, sizes.get(axis, 0)) for axis, size in dataset.sizes.items()}
    joined = xr.Dataset(
        {key: _stacked(axes, sizes, each) for key, each in parts.items() if key not in axes},
        {**axes, **shared, **(_rule_coordinates(pieces) if section == "rules" else {})},
    )
    if "outcome" in joined:
        joined["outcome"].attrs = {
            "flag_values": np.array([-1, *Outcome], np.int32),
            "flag_meanings": " ".join(["piece_failed", *(x.name.lower() for x in Outcome)]),
        }
    return joined


def _shared_coordinates(datasets: Sequence[xr.Dataset]) -> dict[Hashable, xr.Variable]:
    """The coordinates that are the same in every piece."""
    return {
        key: first.variables[key]
        for first in datasets[:1]
        for key in first.coords
        if all(first.variables[key].equals(other.variables[key]) for other in datasets)
    }


def _rule_coordinates(pieces: Sequence[Piece]) -> dict[str, tuple[str, list[object]]]:
    """For each label on the axis `rule`, its table and the values of that table's swept keys."""
    each = {piece.labels["rule"]: piece for piece in pieces}
    tables = dict.fromkeys(piece.table for piece in pieces)
    ordered = [piece for table in tables for piece in each.values() if piece.table == table]
    coordinates: dict[str, list[object]] = {"rule_name": [piece.table for piece in ordered]}
    for key, value in {key: x for piece in ordered for key, x in piece.point.items()}.items():
        if key.startswith("rules."):
            missing = "" if isinstance(value, str) else np.nan
            coordinates[key] = [piece.point.get(key, missing) for piece in ordered]
    return {key: ("rule", values) for key, values in coordinates.items()}


def _stacked(
    axes: Mapping[str, Sized],
    sizes: Mapping[Hashable, int],
    parts: Sequence[tuple[_Place, xr.Variable]],
) -> xr.Variable:
    like = parts[0][1]
    missing = _MISSING.get(like.dtype.kind, "")
    shape = (*map(len, axes.values()), *(sizes[axis] for axis in like.dims))
    whole = np.full(shape, missing, like.dtype if missing != "" else object)
    for place, part in parts:
        whole[(*place, *map(slice, part.shape))] = part.values if part.ndim else part.values.item()
    return xr.Variable((*axes, *like.dims), whole)


def _distinct(stored: Mapping[str, xr.Dataset], key: Hashable) -> str:
    """An attribute of the pieces, which differs if a sweep resumed on another machine."""
    return "; ".join(dict.fromkeys(str(dataset.attrs[key]) for dataset in stored.values()))
