"""Validation across an experiment's tables, and of the files and functions that they name."""

import re
from pathlib import Path

from pydantic import ValidationError

from ..readers import limits
from . import schema as s
from .experiment import Experiment, Piece
from .keys import full_key
from .schema import mistakes, suggestion
from .settings import rules_of
from .sizes import check_sizes
from .sweep import MAX_PIECES
from .user_code import require_function

_MAX_NAME = 240  # File systems take 255 bytes.
_CHANGING_THE_PATH = ("optimizer", "radius", "average")  # No flow is the limit of these.


def check(experiment: Experiment) -> None:
    """Raise `ValueError` for the first mistake that can be known without computing."""
    _check_names(experiment)
    _check_sweep(experiment)
    for piece in experiment.pieces_of_first_seed():
        try:
            one = experiment.of(piece)
        except ValidationError as error:
            found = mistakes(error, experiment.settings(piece))
            raise ValueError(f"in the piece {piece.name}, {found}") from None
        if piece.section == "rules":
            _check_kind_of_run(experiment, piece)
            _check_rule(one, piece.table)
        _check_process(one)
        _check_starts(one)
        if piece.section == "transforms":
            _check_transform(one, piece.table)
        check_sizes(one)
    _check_keys_are_used(experiment)
    for call in experiment.calls():
        require_function(call.function, experiment.home)
    if isinstance(experiment.process, s.File):
        _require_file(experiment.process, experiment.home)
    for name in experiment.values_of("process.env"):
        _require_environment(str(name))


def _check_names(experiment: Experiment) -> None:
    rules = rules_of(experiment.tables(sweep=False))
    for section, names in (("transforms", experiment.transforms), ("rules", rules)):
        for name in names:
            if not re.fullmatch("[a-z][a-z0-9_-]{0,39}", name):
                raise ValueError(
                    f"{section}: {name[:60]!r} names files, so it must start with a letter and "
                    "hold at most 40 lower-case letters, digits, - and _."
                )
    if both := sorted(rules.keys() & experiment.transforms.keys()):
        raise ValueError(f"{both[0]!r} names a rule and a transformation. Rename one of them.")


def _check_sweep(experiment: Experiment) -> None:
    if (count := experiment.piece_count()) > MAX_PIECES:
        raise ValueError(
            f"sweep: it has {count:,} pieces, and the limit is {MAX_PIECES:,}. Split it into "
            "several experiments."
        )
    if len(name := max((piece.name for piece in experiment.pieces()), key=len)) > _MAX_NAME:
        raise ValueError(f"sweep: {name} is too long for a file's name. Sweep fewer keys.")


def _check_keys_are_used(experiment: Experiment) -> None:
    pieces = experiment.pieces_of_first_seed()
    used = {key for piece in pieces for key in piece.point}
    if unused := [key for key in experiment.sweep if key not in used]:
        raise ValueError(
            f"sweep.{unused[0]}: no rule or transformation here depends on {full_key(unused[0])}, "
            "so its values would all give the same results."
        )
    rules = rules_of(experiment.tables(sweep=False)).values()
    if not experiment.transforms and all(rule["kind"] != "td" for rule in rules):
        for key in experiment.td.arguments("weights", "weight_decay"):
            raise ValueError(f'td.{key}: it applies to rules of kind "td", and there is none.')


def _check_kind_of_run(experiment: Experiment, piece: Piece) -> None:
    """A flow ignores the keys of discrete steps, unless that would mislead."""
    shared, rules = experiment.run or s.Run(), experiment.rules or {}
    own = (rules[piece.table].run if rules else None) or s.Run()
    if (own.kind or shared.kind or "flow") != "flow":
        return
    in_steps = shared.kind not in (None, "flow") or any(
        rule.run and rule.run.kind not in (None, "flow") for rule in rules.values()
    )
    given = {f"rules.{piece.table}.run.{key}": key for key in own.arguments()}
    given |= {} if in_steps else {f"run.{key}": key for key in shared.arguments()}
    for where, key in given.items():
        if key in _CHANGING_THE_PATH or not (own.kind or shared.kind):
            raise ValueError(
                f'{where}: a flow has no {key}. Set kind = "mean-path" or "sample" in that table.'
            )


def _check_rule(one: Experiment, name: str) -> None:
    rule, run = one.rule()
    if run.kind == "flow" and one.times is None:
        raise ValueError(
            f"times: the flow of {name} needs this table, with a horizon. For discrete steps, set "
            'kind = "mean-path" or "sample" under [run].'
        )
    if run.kind != "flow" and run.steps is None:
        raise ValueError(f"run.steps: {name} runs in discrete steps, so this key is required.")
    if run.kind != "flow" and run.step_size is None and run.optimizer is None:
        raise ValueError(f"run: {name} runs in discrete steps, so give step_size or optimizer.")
    if isinstance(rule, s.WithTarget):
        if run.kind == "flow" and (rule.polyak is not None or rule.period):
            raise ValueError(
                f"rules.{name}: polyak and period count in updates, and a flow has none. Give "
                'rate, or run it with kind = "mean-path" or "sample".'
            )
        if run.optimizer and rule.rate is not None:
            raise ValueError(
                f"rules.{name}.rate: it multiplies a step size, which an optimizer lacks. Give "
                "polyak or period."
            )
    if one.process.kind == "raw":
        needs = rule.kind not in ("td", "function") or run.kind == "sample"
        if needs or set(one.keep.errors or ()) - {"value"}:
            raise ValueError(
                f"rules.{name}: a 'raw' process has no transitions, so it has only TD's flow and "
                "mean path, and no Bellman error."
            )
    if getattr(one.value, "actions", None) and not isinstance(rule, s.Control | s.OwnRule):
        raise ValueError(
            f"rules.{name}: {rule.kind!r} learns state values, but value.actions asks for action "
            "values. Leave that key out: q-learning and expected-sarsa get them without it."
        )


def _check_process(one: Experiment) -> None:
    process, algorithm = one.process, one.rule()[0] if one.rules else one.td
    steps, trace = (getattr(algorithm, key, None) or 0 for key in ("steps", "trace"))
    if steps > 1 and trace:
        raise ValueError(
            f"steps = {steps} asks for n-step TD and trace = {trace:g} for TD(λ), and they "
            "would meet in one piece. Give each its own rule or experiment."
        )
    if process.kind == "raw" and (steps > 1 or trace or algorithm.weights):
        raise ValueError("steps, trace and weights need a Markov chain, not a 'raw' process.")
    if process.kind in ("garnet", "ring") and one.values_of("discount") == [1]:
        raise ValueError(f"discount: a {process.kind!r} process never ends, so it must be below 1.")
    if one.has_action_values() and not isinstance(process, s.Decisions):
        raise ValueError(
            f"process: action values need actions, and a {process.kind!r} process has none. Choose "
            "from: mdp, gymnasium, baird, four-rooms, taxi, mountain-car, function."
        )
    features = getattr(one.value, "features", None)
    for key, table in {
        "value": one.value,
        "value.features": features,
        "starts": one.starts,
    }.items():
        lacks = not isinstance(process, s.Environment) or (
            table is features and process.kind == "spiral"
        )
        if isinstance(table, s.BuiltIn) and lacks:
            raise ValueError(
                f'{key}.kind is "built-in", but a "{process.kind}" process has no '
                f"{key.removeprefix('value.')} of its own. Choose another kind, or a process such "
                "as baird, four-rooms, taxi or mountain-car."
            )


def _check_starts(one: Experiment) -> None:
    value, starts = one.value, one.starts
    if isinstance(starts, s.BuiltIn) and not isinstance(value, s.BuiltIn):
        linear = isinstance(value, s.Linear) and isinstance(value.features, s.BuiltIn)
        if not linear:
            raise ValueError('starts: the built-in start needs kind = "built-in" under [value].')
    if isinstance(value, s.Mlp | s.Network):
        return
    if isinstance(starts, s.Fresh | s.Nearby) and not getattr(starts, "centre", None):
        raise ValueError(
            f"starts: a {value.kind!r} value has no initialisation to draw from. Use "
            'kind = "uniform", or kind = "nearby" with a centre.'
        )


def _check_transform(one: Experiment, name: str) -> None:
    transform, value = one.transforms[name], one.value
    if one.times is None:
        raise ValueError("times: a transformation needs this table, with a horizon.")
    linear = isinstance(value, s.BuiltIn) and one.process.kind != "spiral"
    if isinstance(transform, s.Affine) and not (linear or isinstance(value, s.Tabular | s.Linear)):
        raise ValueError(
            f"transforms.{name}: an affine T needs a tabular or linear value. For "
            f'{value.kind!r}, use kind = "learned".'
        )
    if one.has_action_values() and (keys := [*one.td.arguments("h", "weight_decay")]):
        raise ValueError(
            f"td.{keys[0]}: on action values T is that of expected SARSA, which has no such key."
        )
    if not isinstance(transform, s.Learned):
        return
    if transform.box is None and isinstance(one.starts, s.Fixed):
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
