"""One run of TD in steps: θ ← θ + αδz, with δ the TD error and z = ∇V(s) or its trace."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from ..dynamics.flow import Flow
from ..simulation.problems import Problem
from ..solvers.loop import HUGE
from ..solvers.outcome import Outcome
from ..values.linear import Tabular
from ..values.value import Value
from .draws import entry, seeds_of
from .pointwise import flat, pointwise
from .sampler import Sampler, Seeds
from .schedule import Schedule

# (count, α, θ, memory) -> (θ, memory, a number that is huge or NaN if the run has failed)
Update = Callable[[Array, Array, PyTree, PyTree], tuple[PyTree, PyTree, Array]]


class Job(eqx.Module):
    """What the runs of one problem share. A `Problem` for a sampler gives the mean path."""

    sampler: Sampler | Problem
    value: Value
    schedule: Schedule
    saves: Int[Array, " time"]
    key: UInt32[Array, " words"]
    radius: Float[Array, ""] | None
    average: bool = eqx.field(static=True)


class Sampled(NamedTuple):
    """One run. See `SampledRun`."""

    theta: Float[Array, "time m"]
    average: Float[Array, "time m"] | None
    outcome: Int[Array, ""]
    stop_step: Int[Array, ""]


class _State(NamedTuple):
    parameters: PyTree
    memory: PyTree
    total: PyTree
    size: Array  # The last |δ| or max|θ|, or the first that was too large or NaN.
    sound: Array  # The steps taken before that.


def run_one(job: Job, member: tuple[Int[Array, ""], Float[Array, " m"]]) -> Sampled:
    """The run with the given number, from the given start."""
    number, start = member
    if isinstance(job.sampler, Problem):
        parameters, memory, update = start, None, _mean_update(job.sampler.td_flow())
    else:
        seeds = seeds_of(job.key, number)
        parameters, memory, update = _sampled_update(job.sampler, job.value, start, seeds)

    def step(count: Array, state: _State) -> _State:
        total = _added(state.total, 1.0, state.parameters) if job.average else None
        theta, memory, size = update(count, job.schedule(count), state.parameters, state.memory)
        if job.radius is not None:
            square = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(theta))
            theta = _scaled(job.radius / jnp.maximum(jnp.sqrt(square), job.radius), theta)
        size = jnp.where(state.size <= HUGE, size, state.size)
        return _State(theta, memory, total, size, state.sound + (size <= HUGE))

    def until_saved(state: _State, span: tuple[Array, Array]) -> tuple[_State, Any]:
        state = jax.lax.fori_loop(*span, step, state)
        theta, mean = flat(state.parameters, start.size), None
        size = jnp.where(state.size <= HUGE, _largest(theta), state.size)
        if job.average:
            mean = jnp.where(span[1] > 0, flat(state.total, start.size) / span[1], start)
        saved = jax.tree.map(lambda x: jnp.where(size <= HUGE, x, np.nan), (theta, mean))
        return state._replace(size=size), saved

    total = jax.tree.map(jnp.zeros_like, parameters) if job.average else None
    state = _State(parameters, memory, total, jnp.float64(0), jnp.int64(0))
    state, saved = jax.lax.scan(until_saved, state, (jnp.append(0, job.saves[:-1]), job.saves))
    failure = jnp.where(state.size > HUGE, Outcome.DIVERGED, Outcome.NOT_FINITE)
    outcome = jnp.where(state.size <= HUGE, Outcome.FINISHED, failure)
    return Sampled(saved[0], saved[1], outcome.astype(np.int32), state.sound)


def _mean_update(flow: Flow) -> Update:
    def update(count: Array, step_size: Array, theta: Array, memory: None) -> Any:
        return theta + step_size * flow(theta), memory, _largest(theta)

    return update


def _sampled_update(
    sampler: Sampler, value: Value, start: Array, seeds: Seeds
) -> tuple[PyTree, PyTree, Update]:
    parameters, error_of = pointwise(value, start)

    def update(count: Array, step_size: Array, theta: PyTree, memory: PyTree) -> Any:
        row, eligibility = memory
        move = sampler.transition(seeds, count, row)
        error, direction = error_of(theta, move)
        share = 1.0 if sampler.scale is None else entry(sampler.scale, move.state)
        change = step_size * error
        if sampler.trace is not None:
            eligibility = _added(eligibility, share, direction)
            theta = _added(theta, change, eligibility)
            eligibility = _scaled(sampler.trace * move.discount * move.linked, eligibility)
        elif isinstance(value, Tabular):
            theta = theta.at[move.state].add(change * share)
        else:
            theta = _added(theta, change * share, direction)
        return theta, (sampler.after(seeds, count, row), eligibility), jnp.abs(error)

    eligibility = None if sampler.trace is None else jax.tree.map(jnp.zeros_like, parameters)
    return parameters, (sampler.begin(seeds, 0), eligibility), update


def _largest(theta: Array) -> Array:
    """max|θ|, or NaN if any entry is, which a vectorised maximum can drop."""
    return jnp.where(jnp.isnan(theta).any(), np.nan, jnp.max(jnp.abs(theta)))


def _added(tree: PyTree, factor: Any, other: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: x + factor * y, tree, other)


def _scaled(factor: Array, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: factor * x, tree)
