"""Validation across an experiment's tables, and of the files and functions that they name."""

import re
from pathlib import Path

from ..readers import limits
from . import schema as s
from .experiment import SWEPT_TABLES, Experiment
from .schema import suggestion
from .sizes import check_sizes
from .user_code import require_function

MAX_PIECES = 10_000


def check(experiment: Experiment) -> None:
    """Raise `ValueError` for the first mistake that can be known without computing."""
    _check_sweep(experiment)
    _check_algorithm(experiment)
    _check_starts(experiment)
    for name in experiment.transforms:
        _check_transform(experiment, name)
    check_sizes(experiment)
    for call in experiment.calls():
        require_function(call.function, experiment.home)
    if isinstance(experiment.process, s.File):
        _require_file(experiment.process, experiment.home)
    if isinstance(experiment.process, s.Gymnasium):
        _require_environment(experiment.process.env)


def _check_sweep(experiment: Experiment) -> None:
    for key in experiment.sweep.arguments().keys() & SWEPT_TABLES.keys():
        table = getattr(experiment, SWEPT_TABLES[key])
        if key not in type(table).model_fields:
            raise ValueError(f"sweep.{key}: a {table.kind!r} {SWEPT_TABLES[key]} has no {key}.")
    if (count := experiment.piece_count()) > MAX_PIECES:
        raise ValueError(
            f"sweep: it has {count:,} pieces, and the limit is {MAX_PIECES:,}. Split it into "
            "several experiments."
        )


def _check_algorithm(experiment: Experiment) -> None:
    steps, trace = (max(experiment.values_of(key), default=0) for key in ("steps", "trace"))
    kind = experiment.process.kind
    if steps > 1 and trace:
        raise ValueError(
            f"steps = {steps} asks for n-step TD and trace = {trace:g} for TD(λ), and they "
            "would meet in one piece. Give each its own experiment."
        )
    if kind == "raw" and (steps > 1 or trace or experiment.td.weights):
        raise ValueError("steps, trace and weights need a Markov chain, not a 'raw' process.")
    if kind in ("garnet", "ring") and 1 in experiment.values_of("discount"):
        raise ValueError(f"discount: a {kind!r} process never ends, so it must be below 1.")


def _check_starts(experiment: Experiment) -> None:
    value, starts = experiment.value, experiment.starts
    if isinstance(value, s.Mlp | s.Network):
        return
    if isinstance(starts, s.Fresh | s.Nearby) and not getattr(starts, "centre", None):
        raise ValueError(
            f"starts: a {value.kind!r} value has no initialisation to draw from. Use "
            'kind = "uniform", or kind = "nearby" with a centre.'
        )


def _check_transform(experiment: Experiment, name: str) -> None:
    transform, value = experiment.transforms[name], experiment.value
    if not re.fullmatch("[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError(
            f"transforms: {name[:60]!r} names files, so it must start with a letter and hold at "
            "most 40 lower-case letters, digits, - and _."
        )
    if isinstance(transform, s.Affine) and not isinstance(value, s.Tabular | s.Linear):
        raise ValueError(
            f"transforms.{name}: an affine T needs a tabular or linear value. For "
            f'{value.kind!r}, use kind = "learned".'
        )
    if not isinstance(transform, s.Learned):
        return
    if transform.box is None and isinstance(experiment.starts, s.Given):
        raise ValueError(
            f"transforms.{name}: given starts are kept to judge T, so none are left to learn "
            "from. Add box = { low = ..., high = ... }, or use another kind of starts."
        )
    kinked = isinstance(value, s.Mlp) and value.depth and value.activation == "relu"
    if kinked and transform.objective in ("residual", "pde"):
        raise ValueError(
            f"transforms.{name}: objective {transform.objective!r} needs second derivatives, "
            'which ReLU lacks. Use a smooth activation, or objective = "trajectories".'
        )


def _require_file(process: s.File, home: Path) -> None:
    if not (path := home / process.path).is_file():
        beside = sorted(file.name for file in path.parent.glob("*") if file.suffix == path.suffix)
        hint = f" {suggestion(path.name, beside)}" if beside else ""
        raise ValueError(f"process.path: there is no file {path}.{hint}")
    try:
        limits.require_file(path, limits.TABLES + limits.ARRAYS * isinstance(process, s.MatrixFile))
    except ValueError as error:
        raise ValueError(f"process.path: {path}: {error}") from None


def _require_environment(name: str) -> None:
    from gymnasium import registry  # Last of all checks, since it brings NumPy.

    # "module:name" registers itself when it is made, and a name may leave out its version.
    if ":" not in name and not any(name in (key, key.rpartition("-v")[0]) for key in registry):
        raise ValueError(f"process.env: Gymnasium has no {name!r}. {suggestion(name, registry)}")
