"""One run of TD in steps: its loop, its saves, and how it ends."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from .._jax.kernels import kernel_loop
from ..dynamics.flow import Flow
from ..simulation.problems import Problem
from ..solvers.loop import HUGE
from ..solvers.outcome import Outcome
from ..values.value import Value
from .draws import seeds_of
from .pointwise import Pointwise, added, flat, pointwise, scaled
from .sampler import Sampler, Seeds
from .schedule import Schedule
from .update import td_update

# (count, α, θ, memory) -> (θ, memory, a number that is huge or NaN if the run has failed)
Update = Callable[[Array, Array, PyTree, PyTree], tuple[PyTree, PyTree, Array]]


class Job(eqx.Module):
    """What the runs of one problem share. A `Problem` for a sampler gives the mean path.

    `one_kernel` says that the steps between two saves are compiled whole, by `kernel_loop`.
    """

    sampler: Sampler | Problem
    value: Value
    schedule: Schedule
    key: UInt32[Array, " words"]
    radius: Float[Array, ""] | None
    average: bool = eqx.field(static=True)
    one_kernel: bool = eqx.field(static=True)


class Sampled(NamedTuple):
    """Some runs. See `SampledRun`."""

    theta: Float[Array | np.ndarray, "*run time m"]
    average: Float[Array | np.ndarray, "*run time m"] | None
    outcome: Int[Array | np.ndarray, "*run"]
    stop_step: Int[Array | np.ndarray, "*run"]


class Saved(NamedTuple):
    """θ and its running mean at some saved steps."""

    theta: Float[Array | np.ndarray, "*run time m"]
    average: Float[Array | np.ndarray, "*run time m"] | None


class Leg(NamedTuple):
    """The steps from `first` to `last`, and the next counts of steps at which to save."""

    first: np.int64
    last: np.int64
    saves: Int[np.ndarray, " time"]


class State(NamedTuple):
    """Where a run is. Between legs its three vectors are flat, and within one as in `Pointwise`."""

    parameters: PyTree
    eligibility: PyTree
    total: PyTree
    row: Any
    size: Any  # The last |δ| or max|θ|, or the first that was too large or NaN.
    sound: Any  # The steps taken before that, as a float, which XLA counts in vectors.


def at_start(job: Job, starts: Float[Array | np.ndarray, "run m"]) -> State:
    """The state of each run before its first step."""
    traces = isinstance(job.sampler, Sampler) and job.sampler.trace is not None
    vectors = (np.zeros(starts.shape) if kept else None for kept in (traces, job.average))
    numbers = (np.zeros(len(starts), kind) for kind in (np.uint32, np.float64, np.float64))
    return State(starts, *vectors, *numbers)


def advance(shared: tuple[Job, Leg], member: tuple[Int[Array, ""], State]) -> tuple[State, Saved]:
    """One leg of the run with the given number. Saves past the leg's end mean nothing."""
    (job, leg), (number, state) = shared, member
    start = state.parameters
    if isinstance(job.sampler, Problem):
        update = _mean_update(job.sampler.td_flow())
    else:
        seeds = seeds_of(job.key, number)
        form = functools.partial(pointwise, job.value, in_kernel=job.one_kernel)
        update = _sampled_update(job.sampler, form(start), seeds)
        row = jnp.where(leg.first == 0, job.sampler.begin(seeds, 0), state.row)
        state = _reshaped(state._replace(row=row), lambda x: form(x).parameters)

    def step(count: Array, state: State) -> State:
        total = added(state.total, 1.0, state.parameters) if job.average else None
        memory = state.row, state.eligibility
        theta, (row, trace), size = update(count, job.schedule(count), state.parameters, memory)
        if job.radius is not None:
            square = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(theta))
            theta = scaled(job.radius / jnp.maximum(jnp.sqrt(square), job.radius), theta)
        size = jnp.where(state.size <= HUGE, size, state.size)
        return State(theta, trace, total, row, size, state.sound + (size <= HUGE))

    def until_saved(state: State, span: tuple[Array, Array]) -> tuple[State, Saved]:
        first, save = span
        loop = kernel_loop if job.one_kernel else jax.lax.fori_loop
        state = loop(first, jnp.minimum(save, leg.last), step, state)
        theta, mean = flat(state.parameters, start.size), None
        size = jnp.where((state.size <= HUGE) & (save <= leg.last), _largest(theta), state.size)
        if job.average:
            mean = jnp.where(save > 0, flat(state.total, start.size) / save, start)
        saved = jax.tree.map(lambda x: jnp.where(size <= HUGE, x, np.nan), Saved(theta, mean))
        return state._replace(size=size), saved

    spans = jnp.append(leg.first, leg.saves[:-1]), jnp.asarray(leg.saves)
    state, saved = jax.lax.scan(until_saved, state, spans)
    return _reshaped(state, lambda x: flat(x, start.size)), saved


def finished(state: State, saved: Saved) -> Sampled:
    """The runs that ended in `state`."""
    diverged, sound = state.size > HUGE, state.size <= HUGE
    kinds = {Outcome.FINISHED: sound, Outcome.DIVERGED: diverged}
    kinds[Outcome.NOT_FINITE] = ~(diverged | sound)
    outcome: Any = sum(np.int32(kind) * holds for kind, holds in kinds.items())
    return Sampled(saved.theta, saved.average, outcome, state.sound.astype(np.int64))


def _reshaped(state: State, reshape: Callable[[PyTree], PyTree]) -> State:
    parameters, eligibility, total = (x if x is None else reshape(x) for x in state[:3])
    return state._replace(parameters=parameters, eligibility=eligibility, total=total)


def _mean_update(flow: Flow) -> Update:
    def update(count: Array, step_size: Array, theta: Array, memory: PyTree) -> Any:
        return theta + step_size * flow(theta), memory, _largest(theta)

    return update


def _sampled_update(sampler: Sampler, value: Pointwise, seeds: Seeds) -> Update:
    def update(count: Array, step_size: Array, theta: PyTree, memory: PyTree) -> Any:
        row, trace = memory
        move = sampler.transition(seeds, count, row)
        theta, trace, error = td_update(sampler, value, move, step_size, theta, trace)
        return theta, (sampler.after(seeds, count, row), trace), jnp.abs(error)

    return update


def _largest(theta: Array) -> Array:
    """max|θ|, or NaN if any entry is, which a vectorised maximum can drop."""
    return jnp.where(jnp.isnan(theta).any(), np.nan, jnp.max(jnp.abs(theta)))
