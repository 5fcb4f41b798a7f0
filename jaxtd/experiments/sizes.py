"""Shape and memory checks on an experiment's tables, made before anything is computed.

A size is None where only a data file, Gymnasium or the user's function can tell.
"""

import math
from collections.abc import Mapping

from ..base.machine import require_memory
from . import schema as s
from .experiment import Experiment


def check_sizes(experiment: Experiment) -> None:
    """Refuse a list that lacks an entry for each state, or for each parameter."""
    process, starts = experiment.process, experiment.starts
    features = getattr(experiment.value, "features", None)
    if isinstance(features, s.BuiltIn) and not isinstance(process, s.Environment):
        raise ValueError(
            f'value.features.kind is "built-in", but a "{process.kind}" process has no features of '
            "its own. Only four-rooms, taxi and mountain-car have: choose another kind."
        )
    n = _state_count(process)
    lists = {f"process.{key}": getattr(process, key, None) for key in ("rewards", "start")}
    lists |= {f"process.{key}": getattr(process, key, None) for key in ("states", "true_values")}
    lists |= {"value.features.rows": getattr(features, "rows", None)}
    _require_lengths(lists | {"td.weights": experiment.td.weights}, n, "states")
    if n and isinstance(features, s.Grid):
        require_grid_fits(features, n)

    lists = {f"starts.{key}": getattr(starts, key, None) for key in ("centre", "low", "high")}
    lists["starts.rows[0]"] = starts.rows[0] if isinstance(starts, s.Given) else None
    for name, transform in experiment.transforms.items():
        if box := getattr(transform, "box", None):
            lists |= {f"transforms.{name}.box.{key}": side for key, side in box}
    widths = _widths(experiment)
    for width in {min(widths), max(widths)}:
        _require_lengths(lists, _parameter_count(experiment, width), "parameters")


def require_memory_for(experiment: Experiment, m: int | None = None) -> None:
    """Refuse starts or results too large for this machine, with `m` parameters if that is known."""
    m = m or _parameter_count(experiment, max(_widths(experiment))) or 1
    starts, keep = experiment.starts, experiment.keep
    count = len(starts.rows) if isinstance(starts, s.Given) else starts.count
    tables = experiment.transforms.values()
    trained = any(isinstance(table, s.Learned) and not table.box for table in tables)
    drawn = count + trained * getattr(starts, "training", 0)
    require_memory("The starts", 8 * drawn * m, "Use fewer, or a smaller value function.")
    numbers = experiment.times.count * (3 + keep.trajectories * m * (4 + 3 * keep.remainder))
    require_memory(
        "results.nc",
        8 * count * numbers * experiment.piece_count(),
        "Use fewer starts or times, or set trajectories = false under [keep].",
    )
    require_memory_for_features(experiment, _state_count(experiment.process) or 1)


def require_grid_fits(grid: s.Grid, n: int) -> None:
    """Refuse a grid of features that does not have one cell for each of the n states."""
    if math.prod(grid.shape) != n:
        raise ValueError(f"value.features.shape is {grid.shape}, but there are {n:,} states.")


def require_memory_for_features(experiment: Experiment, n: int) -> None:
    """Refuse features of `n` states, or a network on them, too large for this machine."""
    value = experiment.value
    inputs = _feature_count(getattr(value, "features", None), n) or 1
    require_memory("The features", 8 * n * inputs, "Use fewer states or features.")
    if isinstance(value, s.Mlp):
        weights = _weight_count(inputs, max(_widths(experiment)), value.depth)
        require_memory("The network", 8 * weights, "Lower its width or depth.")


def _widths(experiment: Experiment) -> list[int]:
    """The widths of the network, or 0 alone if the value function has none."""
    return [int(width) for width in experiment.values_of("width")] or [0]


def _require_lengths(lists: Mapping[str, object], size: int | None, things: str) -> None:
    for key, entries in lists.items():
        if size and isinstance(entries, list) and len(entries) != size:
            raise ValueError(f"{key} has length {len(entries):,}, but there are {size:,} {things}.")


def _state_count(process: s.Process) -> int | None:
    match process.kind:
        case "garnet" | "ring":
            return process.n
        case "random-walk":
            return process.n + 2
        case "mountain-car":
            return process.bins**2
        case "chain":
            return len(process.transitions)
        case "raw":
            return len(process.matrix)
    return None


def _feature_count(features: s.Features | None, n: int | None) -> int | None:
    match features:
        case s.OneHot():
            return n
        case s.Random():
            return features.size
        case s.Grid():
            return len(features.shape)
        case s.Given():
            return len(features.rows[0])
    return None


def _parameter_count(experiment: Experiment, width: int) -> int | None:
    value, n = experiment.value, _state_count(experiment.process)
    inputs = _feature_count(getattr(value, "features", None), n)
    match value:
        case s.Tabular():
            return n
        case s.Linear():
            return inputs
        case s.Formula():
            return value.size
        case s.Mlp() if inputs:
            return _weight_count(inputs, width, value.depth)
    return None


def _weight_count(inputs: int, width: int, depth: int) -> int:
    return width * (inputs + 1 + (depth - 1) * (width + 1) + 1) + 1 if depth else inputs + 1
