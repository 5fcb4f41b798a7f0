"""Shape and memory checks on an experiment's tables, made before anything is computed.

A size is None where only a data file, Gymnasium or the user's function can tell.
"""

import itertools
import math
from collections.abc import Mapping

from ..base.machine import require_memory
from . import schema as s
from .experiment import AXES, Experiment
from .settings import Section

_WITH_FURTHER_STATE = ("gtd2", "tdc", "tdrc")
_ACTIONS = {"baird": 2, "four-rooms": 4, "taxi": 6, "mountain-car": 3}
_STATES = {"baird": 7, "boyan": 13, "spiral": 3}
_BUILT_IN_FEATURES = {"baird": 8, "boyan": 4, "four-rooms": 2, "taxi": 19, "mountain-car": 2}


def check_sizes(one: Experiment) -> None:
    """Refuse a piece with a list that lacks an entry for each state, or for each parameter."""
    process, starts = one.process, one.starts
    features, n = getattr(one.value, "features", None), _state_count(process)
    keys = ("rewards", "start", "states", "true_values", "policy", "behaviour")
    lists = {f"process.{key}": getattr(process, key, None) for key in keys}
    lists |= {"value.features.rows": getattr(features, "rows", None)}
    if not one.has_action_values():
        lists |= {"td.weights": one.td.weights}
        lists |= {f"rules.{name}: weights": x.weights for name, x in (one.rules or {}).items()}
    _require_lengths(lists, n, "states")
    if n and isinstance(features, s.Grid):
        require_grid_fits(features, n)

    lists = {f"starts.{key}": getattr(starts, key, None) for key in ("centre", "low", "high")}
    lists["starts.rows[0]"] = starts.rows[0] if isinstance(starts, s.Given) else None
    for name, transform in one.transforms.items():
        if box := getattr(transform, "box", None):
            lists |= {f"transforms.{name}.box.{key}": side for key, side in box}
    _require_lengths(lists, parameter_count(one), "parameters")


def require_memory_for(experiment: Experiment) -> None:
    """Refuse starts or results too large for this machine, as far as the tables tell."""
    cells = {section: cell_count(experiment, section) for section in AXES}
    for piece in experiment.pieces_of_first_seed():
        one = experiment.of(piece)
        require_memory_for_piece(one, parameter_count(one) or 1, cells[piece.section])
        require_memory_for_features(one, _state_count(one.process) or 1)


def require_memory_for_piece(one: Experiment, m: int, cells: int) -> None:
    """Refuse a piece with `m` parameters if `cells` such pieces would be too large."""
    trained = any(isinstance(x, s.Learned) and not x.box for x in one.transforms.values())
    drawn = _start_count(one.starts) + trained * getattr(one.starts, "training", 0)
    require_memory("The starts", 8 * drawn * m, "Use fewer, or a smaller value function.")
    require_memory(
        "results.nc",
        piece_bytes(one, m) * cells,
        "Use fewer starts or times, or set trajectories = false under [keep].",
    )


def cell_count(experiment: Experiment, section: Section) -> int:
    """How many places the results have for the rules, or for the transformations."""
    return math.prod(map(len, experiment.axes(section).values()))


def piece_bytes(one: Experiment, m: int) -> int:
    """The size of the arrays of a piece with `m` parameters."""
    times, vectors = one.times.count if one.times else 0, 4 + 3 * one.keep.remainder
    if one.rules:
        rule, run = one.rule()
        target = any(getattr(rule, key, None) is not None for key in ("rate", "polyak", "period"))
        vectors = 1 + (target or rule.kind in _WITH_FURTHER_STATE) + bool(run.average)
        if run.steps:
            save = len(run.save) if isinstance(run.save, list) else run.save or 100
            times = min(save, run.steps) + 1
    return (
        8
        * _start_count(one.starts)
        * (3 * times + one.keep.trajectories * m * (vectors * times + 1))
    )


def require_grid_fits(grid: s.Grid, n: int) -> None:
    """Refuse a grid of features that does not have one cell for each of the n states."""
    if math.prod(grid.shape) != n:
        raise ValueError(f"value.features.shape is {grid.shape}, but there are {n:,} states.")


def require_memory_for_features(one: Experiment, n: int) -> None:
    """Refuse features of `n` states, or a network on them, too large for this machine."""
    inputs = _feature_count(one, n) or 1
    require_memory("The features", 8 * n * inputs, "Use fewer states or features.")
    if isinstance(one.value, s.Mlp):
        weights = _weight_count(inputs, one.value, 1)
        require_memory("The network", 8 * weights, "Lower its width or depth.")


def parameter_count(one: Experiment) -> int | None:
    """The length of θ in one piece."""
    value, n = one.value, _state_count(one.process)
    inputs, outputs = _feature_count(one, n), _action_count(one) if one.has_action_values() else 1
    match value:
        case s.Formula():
            return value.size
        case s.Tabular() if n and outputs:
            return n * outputs
        case s.Linear() | s.BuiltIn() if inputs and outputs:
            return inputs * outputs
        case s.Mlp() if inputs and outputs:
            return _weight_count(inputs, value, outputs)
    return None


def _start_count(starts: s.Starts) -> int:
    if isinstance(starts, s.Fixed):
        return (len(starts.rows) if isinstance(starts, s.Given) else 1) * (starts.repeats or 1)
    return starts.count


def _action_count(one: Experiment) -> int | None:
    process = one.process
    return len(process.transitions[0]) if process.kind == "mdp" else _ACTIONS.get(process.kind)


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
        case "chain" | "mdp":
            return len(process.transitions)
        case "raw":
            return len(process.matrix)
    return _STATES.get(process.kind)


def _feature_count(one: Experiment, n: int | None) -> int | None:
    match features := getattr(one.value, "features", one.value):
        case s.BuiltIn():
            return _BUILT_IN_FEATURES.get(one.process.kind)
        case s.OneHot():
            return n
        case s.Random():
            return features.size
        case s.Grid():
            return len(features.shape)
        case s.Given():
            return len(features.rows[0])
    return None


def _weight_count(inputs: int, mlp: s.Mlp, outputs: int) -> int:
    sizes = [inputs, *[mlp.width] * mlp.depth, outputs]
    return sum((before + 1) * after for before, after in itertools.pairwise(sizes))
