"""Construction of the problem, starts and times that an experiment's tables describe."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import gymnasium
import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray, PyTree

from .. import problems
from ..base.checks import require_float64
from ..base.machine import require_memory
from ..dynamics.regions import Box
from ..processes import chains
from ..processes.gym import from_gymnasium
from ..processes.mrp import MRP
from ..processes.process import Process
from ..processes.raw import RawProcess
from ..readers.read import read_log, read_matrix
from ..rules.td import TD
from ..values.formula import Formula
from ..values.linear import Linear, Tabular
from ..values.network import Network
from ..values.starts import fresh_starts, nearby_starts
from ..values.value import Value
from . import schema as s
from .experiment import Experiment, Input
from .input_files import copied, function_of, read_inputs
from .reading import Source, read_experiment
from .sizes import require_grid_fits, require_memory_for_features

_CONSTRUCTORS = {
    "ring": chains.ring,
    "random-walk": chains.random_walk,
    "chain": MRP,
    "raw": RawProcess,
}
# Stored results depend on this order: add new streams at the end.
_STREAMS = ("process", "features", "model", "starts", "training starts", "learning")


class Setting(NamedTuple):
    """What an experiment compares at one point of its sweep: `compare(td, T, starts, ts)`."""

    td: TD
    starts: Float[np.ndarray, "start m"]
    ts: Float[np.ndarray, " time"]


def experiment_setting(experiment: Source, **point: float) -> Setting:
    """The problem, starts and times at one point of the sweep, such as `h=0.1, seed=2`."""
    require_float64()
    checked = read_experiment(experiment)
    return setting_of(checked.holding(read_inputs(checked)).at(**point))


def setting_of(one: Experiment) -> Setting:
    """The setting of an experiment that is checked already, and at one point of its sweep."""
    process = _process(one)
    require_memory_for_features(one, len(process.true_values))
    td = TD(process, _value(one, process), **one.td.arguments("h"))
    if one.td.h is not None:
        td = td.with_h(one.td.h)
    return Setting(td, draw_starts(one, td.value, training=False), _times(one.times))


def key_for(seed: int, purpose: str) -> PRNGKeyArray:
    """The PRNG key for one purpose. It depends on no swept key but the seed."""
    return jax.random.fold_in(jax.random.key(seed), _STREAMS.index(purpose))


def draw_starts(one: Experiment, value: Value, training: bool) -> Float[np.ndarray, "start m"]:
    """The held-out starts on which T is evaluated, or the independent training starts."""
    table = one.starts
    if isinstance(table, s.Given):
        return np.asarray(value.checked("starts.rows", table.rows))
    count = table.training if training else table.count
    key = key_for(one.seed, "training starts" if training else "starts")
    require_memory("The starts", 8 * count * value.size, "Use fewer, or a smaller value function.")
    match table:
        case s.Uniform():
            low, high = Box(table.low, table.high).bounds(value.size)
            starts = jax.random.uniform(key, (count, value.size), minval=low, maxval=high)
        case s.Fresh():
            assert isinstance(value, Network)  # `validation` refuses any other.
            make = functools.partial(_weights, _initialiser(one, value.features))
            starts = fresh_starts(value, make, count, key=key)
        case s.Nearby():
            centre = value.checked("starts.centre", table.centre or _initial_theta(value))
            starts = nearby_starts(centre, count, key=key, scale=table.scale)
    return np.asarray(starts)


def _initial_theta(value: Value) -> Float[jax.Array, " m"]:
    assert isinstance(value, Network)  # `validation` requires a centre of any other.
    return value.flatten(value.template.unwrap())


def _process(one: Experiment) -> Process:
    match table := one.process:
        case s.Gymnasium():
            with gymnasium.make(table.env, **table.arguments()["options"]) as env:
                return from_gymnasium(env, table.discount, table.policy)
        case s.Environment():
            return _environment(table.kind, **table.arguments()).process
        case s.Garnet():
            key = key_for(one.seed if table.seed is None else table.seed, "process")
            return chains.garnet(**table.arguments("seed"), key=key)
        case s.File():
            return _read(_Reading(table.model_dump_json(), read_inputs(one)[table.path], table))
        case s.OwnProcess():
            process = function_of(one, table)(**table.arguments("function", "options"))
            if not isinstance(process, Process):
                raise TypeError(
                    f"{table.function} must return an MRP or RawProcess, not "
                    f"{type(process).__name__}."
                )
            return process
    return _CONSTRUCTORS[table.kind](**table.arguments())


@dataclasses.dataclass(frozen=True)
class _Reading:
    """A cache key, equal for two readings of the same bytes with the same options."""

    options: str
    file: Input
    table: s.File = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=1)  # The pieces of a sweep, and its figures, share one reading.
def _read(reading: _Reading) -> MRP:
    read = read_log if isinstance(reading.table, s.LogFile) else read_matrix
    with copied(reading.file) as path:
        return read(path, **reading.table.arguments("path"))


@functools.lru_cache(maxsize=1)  # The process and its features come from one build.
def _environment(kind: str, **arguments: float) -> problems.Problem:
    return getattr(problems, kind.replace("-", "_"))(**arguments)


def _value(one: Experiment, process: Process) -> Value:
    match one.value:
        case s.Tabular():
            return Tabular(len(process.true_values))
        case s.Formula():
            function, smoothness = function_of(one, one.value), one.value.smoothness
            return Formula(function, one.value.size, smoothness=smoothness)
        case s.Linear():
            return Linear(_features(one, one.value.features, process))
        case s.Mlp() | s.Network():
            features = _features(one, one.value.features, process)
            made = _initialiser(one, features)(key_for(one.seed, "model"))
            options = one.value.model_dump(include={"trainable", "smoothness"})
            if _is_functional(made):
                return Network.from_function(made[0], made[1], features, **options)
            return Network(made, features, **options)


def _is_functional(made: object) -> bool:
    """Whether a network's function gave `(apply, params)`, as for flax linen and haiku."""
    return type(made) is tuple and len(made) == 2 and callable(made[0])


def _weights(make: Callable[[PRNGKeyArray], PyTree], key: PRNGKeyArray) -> PyTree:
    made = make(key)
    return made[1] if _is_functional(made) else made


def _initialiser(one: Experiment, features: ArrayLike) -> Callable[[PRNGKeyArray], PyTree]:
    """The function from a key to a newly initialised network."""
    table = one.value
    if isinstance(table, s.Network):
        width = {} if table.width is None else {"width": table.width}
        return functools.partial(function_of(one, table), **width)
    assert isinstance(table, s.Mlp)
    inputs = np.shape(features)[-1]
    activation = getattr(jax.nn, table.activation)
    return lambda key: eqx.nn.MLP(inputs, "scalar", table.width, table.depth, activation, key=key)


def _features(one: Experiment, table: s.Features, process: Process) -> ArrayLike:
    n = len(process.true_values)
    match table:
        case s.BuiltIn():
            features = _environment(one.process.kind, **one.process.arguments()).features
            assert features is not None  # Every built-in environment has them.
            return features
        case s.Given():
            return np.array(table.rows)
        case s.Function():
            return function_of(one, table)(process)
        case s.Grid():
            require_grid_fits(table, n)
            cells = np.indices(table.shape).reshape(-1, n).T
            return 2 * cells / np.maximum(np.subtract(table.shape, 1), 1) - 1
        case s.OneHot():
            return np.eye(n)
        case s.Random():
            return jax.random.normal(key_for(one.seed, "features"), (n, table.size))


def _times(table: s.Times) -> np.ndarray:
    if table.spacing == "even":
        return np.linspace(0, table.horizon, table.count)
    return np.r_[0, np.geomspace(table.horizon, table.horizon / 1000, table.count - 1)[::-1]]
