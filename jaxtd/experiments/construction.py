"""Construction of the rule, value function, starts and times that a piece's tables describe."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray, PyTree

from ..base.checks import require_float64
from ..base.machine import require_memory
from ..dynamics.regions import Box
from ..problems import ControlProblem
from ..processes.process import Process
from ..rules.control import ExpectedSARSA, QLearning
from ..rules.emphatic import EmphaticTD
from ..rules.gradient_td import GTD2, TDC
from ..rules.residual_gradient import ResidualGradient
from ..rules.rule import Rule
from ..rules.target import TargetTD
from ..rules.td import TD
from ..values.formula import Formula
from ..values.linear import Linear, Tabular
from ..values.network import Network
from ..values.starts import fresh_starts, nearby_starts
from ..values.value import Value
from . import schema as s
from .experiment import Experiment
from .input_files import function_of, read_inputs
from .keys import Scalar
from .process_construction import Decisions, built_in, key_for, needs_mdp, policy_of, process_of
from .reading import Source, read_experiment
from .sizes import require_grid_fits, require_memory_for_features

_RULES: dict[str, Callable[..., Rule]] = {
    "residual-gradient": ResidualGradient,
    "emphatic-td": EmphaticTD,
    "target-td": TargetTD,
    "gtd2": GTD2,
    "tdc": TDC,
    "tdrc": TDC,
    "q-learning": QLearning,
    "expected-sarsa": ExpectedSARSA,
}


class Setting(NamedTuple):
    """What one piece works on, as in `compare(td, T, starts, ts)` or `simulate(td, starts, ts)`.

    For a rule, `td` is that rule, and `ts` is empty if it runs in discrete steps.
    """

    td: Rule
    starts: Float[np.ndarray, "start m"]
    ts: Float[np.ndarray, " time"]


def experiment_setting(experiment: Source, rule: str | None = None, **point: Scalar) -> Setting:
    """The problem, starts and times at one point of the sweep, such as `h=0.1, seed=2`.

    With `rule`, it is that of `[rules.NAME]`. By default it is the `TD` of the transformations, or
    the first rule if there are none. Give a dotted key as in `**{"rules.tdc.ratio": 10}`.
    """
    require_float64()
    checked = read_experiment(experiment)
    pieces = (there := checked.holding(read_inputs(checked)).at(**point)).pieces()
    rules = [piece.table for piece in pieces if piece.section == "rules"]
    if rule is not None and rule not in rules:
        raise ValueError(f"The experiment has no rule {rule!r}. {s.suggestion(rule, rules)}")
    piece = next(piece for piece in pieces if rule in (None, piece.table))
    return setting_of(there.of(piece))


def setting_of(one: Experiment) -> Setting:
    """The setting of an experiment that has one piece, as `Experiment.of` gives it."""
    process = process_of(one)
    n = process.mdp.state_count if isinstance(process, Decisions) else len(process.true_values)
    require_memory_for_features(one, n)
    value = _value(one, process, n)
    rule = _rule(one, process, value) if one.rules else _td(one.td, process, value)
    return Setting(rule, draw_starts(one, rule.value, training=False), _times(one.times))


def draw_starts(one: Experiment, value: Value, training: bool) -> Float[np.ndarray, "start m"]:
    """The held-out starts on which T is evaluated, or the independent training starts."""
    table = one.starts
    if isinstance(table, s.Fixed):
        rows = table.rows if isinstance(table, s.Given) else [built_in(one).start]
        if isinstance(table, s.BuiltIn) and one.has_action_values():
            rows = np.tile(rows, value.size // len(rows[0]))  # Each action starts alike.
        return np.asarray(value.checked("starts.rows", rows)).repeat(table.repeats or 1, axis=0)
    count = table.training if training else table.count
    key = key_for(one.seed, "training starts" if training else "starts")
    require_memory("The starts", 8 * count * value.size, "Use fewer, or a smaller value function.")
    match table:
        case s.Uniform():
            low, high = Box(table.low, table.high).bounds(value.size)
            starts = jax.random.uniform(key, (count, value.size), minval=low, maxval=high)
        case s.Fresh():
            assert isinstance(value, Network)  # `validation` refuses any other.
            actions = value.state_count // len(value.features) if one.has_action_values() else None
            make = functools.partial(_weights, _initialiser(one, value.features, actions))
            starts = fresh_starts(value, make, count, key=key)
        case s.Nearby():
            centre = value.checked("starts.centre", table.centre or _initial_theta(value))
            starts = nearby_starts(centre, count, key=key, scale=table.scale)
    return np.asarray(starts)


def _initial_theta(value: Value) -> Float[jax.Array, " m"]:
    assert isinstance(value, Network)  # `validation` requires a centre of any other.
    return value.flatten(value.template.unwrap())


def _td(table: s.Algorithm | s.TD, process: Process | Decisions, value: Value) -> TD:
    arguments = table.arguments("h", "run")
    if not isinstance(process, Decisions):
        td = TD(process, value, **arguments)
    else:  # `validation` leaves only the keys that expected SARSA shares with TD.
        mdp, policy, behaviour = process
        td = ExpectedSARSA(mdp, value, policy, behaviour=behaviour, **arguments).gradient_system()
    return td if table.h is None else td.with_h(table.h)


def _rule(one: Experiment, process: Process | Decisions, value: Value) -> Rule:
    table, _ = one.rule()
    if isinstance(table, s.TD):
        return _td(table, process, value)
    arguments = table.arguments("run", "function", "options", "policy", "behaviour")
    make = function_of(one, table) if isinstance(table, s.OwnRule) else _RULES[table.kind]
    if not isinstance(process, Decisions):
        rule = make(process, value, **arguments)
    else:
        mdp, policy, behaviour = process
        own = {key: getattr(table, key, None) for key in ("policy", "behaviour")}
        own = {key: policy_of(mdp, given) for key, given in own.items() if given is not None}
        policy = own.get("policy", policy)
        if table.weights is None:  # Weights alone make a behaviour policy of their own.
            arguments["behaviour"] = policy if behaviour is None else behaviour
        if table.kind == "expected-sarsa":
            arguments["policy"] = policy
        rule = make(mdp, value, **arguments | own)
    if not isinstance(rule, Rule):
        raise TypeError(f"A rule's function must return a jaxtd.Rule, not {type(rule).__name__}.")
    return rule


def _value(one: Experiment, process: Process | Decisions, n: int) -> Value:
    table, actions = one.value, None
    if isinstance(process, Decisions):
        actions = process.mdp.action_count
        if (given := getattr(table, "actions", None)) is not True and given not in (None, actions):
            raise ValueError(f"value.actions is {given}, but the MDP has {actions} actions.")
    match table:
        case s.Tabular():
            return Tabular(n * (actions or 1))
        case s.Formula():
            return Formula(function_of(one, table), table.size, smoothness=table.smoothness)
        case s.BuiltIn() if not needs_mdp(one):
            return built_in(one).td.value
        case s.BuiltIn() | s.Linear():
            own = table.features if isinstance(table, s.Linear) else table
            features = _features(one, own, process, n)
            if actions and np.ndim(features) == 2:  # Each action gets weights of its own.
                features = np.einsum("ab,sf->sabf", np.eye(actions), features).reshape(
                    n, actions, -1
                )
            return Linear(features)
        case s.Mlp() | s.Network():
            features = _features(one, table.features, process, n)
            made = _initialiser(one, features, actions)(key_for(one.seed, "model"))
            options = table.model_dump(include={"trainable", "smoothness"}) | {"actions": actions}
            if _is_functional(made):
                return Network.from_function(made[0], made[1], features, **options)
            return Network(made, features, **options)


def _is_functional(made: object) -> bool:
    """Whether a network's function gave `(apply, params)`, as for flax linen and haiku."""
    return type(made) is tuple and len(made) == 2 and callable(made[0])


def _weights(make: Callable[[PRNGKeyArray], PyTree], key: PRNGKeyArray) -> PyTree:
    made = make(key)
    return made[1] if _is_functional(made) else made


def _initialiser(
    one: Experiment, features: ArrayLike, actions: int | None
) -> Callable[[PRNGKeyArray], PyTree]:
    """The function from a key to a newly initialised network."""
    table = one.value
    if isinstance(table, s.Network):
        sizes = {"width": table.width, "actions": actions}
        return functools.partial(function_of(one, table), **{k: x for k, x in sizes.items() if x})
    assert isinstance(table, s.Mlp)
    sizes = np.shape(features)[-1], actions or "scalar", table.width, table.depth
    return lambda key: eqx.nn.MLP(*sizes, getattr(jax.nn, table.activation), key=key)


def _features(
    one: Experiment, table: s.Features, process: Process | Decisions, n: int
) -> ArrayLike:
    match table:
        case s.BuiltIn():
            problem = built_in(one)
            if isinstance(problem, ControlProblem) and needs_mdp(one):
                return problem.mdp_features
            assert problem.features is not None  # `validation` refuses a problem without them.
            return problem.features
        case s.Given():
            return np.array(table.rows)
        case s.Function():
            return function_of(one, table)(
                process.mdp if isinstance(process, Decisions) else process
            )
        case s.Grid():
            require_grid_fits(table, n)
            cells = np.indices(table.shape).reshape(-1, n).T
            return 2 * cells / np.maximum(np.subtract(table.shape, 1), 1) - 1
        case s.OneHot():
            return np.eye(n)
        case s.Random():
            return jax.random.normal(key_for(one.seed, "features"), (n, table.size))


def _times(table: s.Times | None) -> np.ndarray:
    if table is None:
        return np.empty(0)
    if table.spacing == "even":
        return np.linspace(0, table.horizon, table.count)
    return np.r_[0, np.geomspace(table.horizon, table.horizon / 1000, table.count - 1)[::-1]]
