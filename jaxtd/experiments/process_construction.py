"""Construction of the chain or MDP that `[process]` describes, and of its policies."""

import dataclasses
import functools
from typing import NamedTuple

import gymnasium
import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from .. import problems
from ..processes import chains
from ..processes.gym import from_gymnasium
from ..processes.mdp import MDP
from ..processes.mrp import MRP
from ..processes.process import Process
from ..processes.raw import RawProcess
from ..readers.read import read_log, read_matrix
from . import schema as s
from .experiment import Experiment, Input
from .input_files import copied, function_of, read_inputs

_CONSTRUCTORS = {
    "ring": chains.ring,
    "random-walk": chains.random_walk,
    "chain": MRP,
    "raw": RawProcess,
}
_POLICIES = ("policy", "behaviour")
# Stored results depend on this order: add new streams at the end.
_STREAMS = ("process", "features", "model", "starts", "training starts", "learning", "sampling")


class Decisions(NamedTuple):
    """An MDP, its target policy, and its behaviour policy if it is off policy."""

    mdp: MDP
    policy: ArrayLike
    behaviour: ArrayLike | None


def key_for(seed: int, purpose: str) -> PRNGKeyArray:
    """The PRNG key for one purpose. It depends on no swept key but the seed."""
    return jax.random.fold_in(jax.random.key(seed), _STREAMS.index(purpose))


def process_of(one: Experiment) -> Process | Decisions:
    """The process of one piece: a chain for state values, and an MDP for action values."""
    made, table = _chain_or_mdp(one), one.process
    if not isinstance(made, MDP):
        if needs_mdp(one):
            raise TypeError(
                "Policies and action values need an MDP, but the process's function returns "
                f"{type(made).__name__}."
            )
        return made
    assert isinstance(table, s.Decisions)
    problem = built_in(one) if isinstance(table, s.Environment) else None
    policy = getattr(problem, "policy", s.UniformPolicy(kind="uniform"))
    policy = policy if table.policy is None else table.policy
    behaviour = getattr(problem, "behaviour", None) if isinstance(table, s.Baird) else None
    behaviour = behaviour if table.behaviour is None else policy_of(made, table.behaviour)
    decisions = Decisions(made, policy_of(made, policy), behaviour)
    return decisions if one.has_action_values() else made.under(*decisions[1:])


def needs_mdp(one: Experiment) -> bool:
    """Whether a piece starts from an MDP, where its kind of process also offers a chain."""
    table = one.process
    if one.has_action_values() or isinstance(table, s.Baird):
        return True
    if isinstance(table, s.Gymnasium) and isinstance(table.policy, list):
        return table.behaviour is not None
    return any(getattr(table, key, None) is not None for key in _POLICIES)


def policy_of(mdp: MDP, policy: s.Policy | ArrayLike) -> ArrayLike:
    """A policy as `MDP.under` takes it."""
    match policy:
        case s.UniformPolicy():
            return np.full((mdp.state_count, mdp.action_count), 1 / mdp.action_count)
        case s.Greedy():
            return mdp.greedy_policy(policy.epsilon)
        case s.Softmax():
            return mdp.softmax_policy(policy.temperature)
    return np.asarray(policy)


def built_in(one: Experiment) -> problems.Problem:
    """The problem that a built-in process comes from."""
    return _problem(one.process.kind, **one.process.arguments(*_POLICIES))


def _chain_or_mdp(one: Experiment) -> Process | MDP:
    match table := one.process:
        case s.Gymnasium():
            with gymnasium.make(table.env, **table.arguments()["options"]) as env:
                if needs_mdp(one):
                    return MDP.from_gymnasium(env, table.discount)
                return from_gymnasium(env, table.discount, table.policy)
        case s.Environment():
            problem = built_in(one)
            has_mdp = isinstance(problem, problems.ControlProblem)
            return problem.mdp if has_mdp and needs_mdp(one) else problem.process
        case s.Mdp():
            return MDP(**table.arguments(*_POLICIES))
        case s.Garnet():
            key = key_for(one.seed if table.seed is None else table.seed, "process")
            return chains.garnet(**table.arguments("seed"), key=key)
        case s.File():
            return _read(_Reading(table.model_dump_json(), read_inputs(one)[table.path], table))
        case s.OwnProcess():
            made = function_of(one, table)(**table.arguments("function", "options", *_POLICIES))
            if not isinstance(made, Process | MDP):
                raise TypeError(
                    f"{table.function} must return an MRP, MDP or RawProcess, not "
                    f"{type(made).__name__}."
                )
            return made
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
def _problem(kind: str, **arguments: float) -> problems.Problem:
    return getattr(problems, kind.replace("-", "_"))(**arguments)
