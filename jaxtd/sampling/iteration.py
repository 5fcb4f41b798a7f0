"""The iteration θ ← θ + α·direction of one run: its loop, its saves, and how it ends."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from .._jax.kernels import kernel_loop
from ..base.bursts import fori_in_bursts
from ..base.machine import require_memory
from ..rules.direction import Sum, stepped
from ..solvers.driver import HUGE
from ..solvers.outcome import Outcome
from .draws import seeds_of
from .optimiser import Optimiser
from .schedule import Schedule
from .updates import Updates, Vectors, flat, largest


class Job(eqx.Module):
    """What the runs of one problem share.

    Attributes:
        step: the step sizes, or the optimiser that takes their place.
        parameters: m, the length of θ.
    """

    updates: Updates
    step: Schedule | Optimiser
    key: UInt32[Array | np.ndarray, " words"]
    radius: Float[Array | np.ndarray, ""] | None
    parameters: int = eqx.field(static=True)
    average: bool = eqx.field(static=True)


class Saved(NamedTuple):
    """θ, any further state and the running mean of θ, at some saved steps."""

    theta: Float[Array | np.ndarray, "*run time m"]
    auxiliary: Float[Array | np.ndarray, "*run time m"] | None
    average: Float[Array | np.ndarray, "*run time m"] | None


class Ending(NamedTuple):
    """How each run ended. See `SampledRun`."""

    outcome: Int[Array | np.ndarray, "*run"]
    stop_step: Int[Array | np.ndarray, "*run"]


class Chunk(NamedTuple):
    """The steps from `first` to `last`, and the next counts of steps at which to save."""

    first: np.int64
    last: np.int64
    saves: Int[np.ndarray, " time"]


class Progress(NamedTuple):
    """Where a run is. Its vectors are flat between chunks, and `shaped` within one.

    Attributes:
        total: the sum of θ over the steps so far, if its mean is kept.
        memory: what the updates and the optimiser carry from step to step.
        magnitude: that of the last update, or the first that was above `HUGE` or NaN.
        taken: the steps taken before that, as a float, which XLA counts in vectors.
    """

    vectors: Vectors
    total: PyTree
    memory: tuple[PyTree, PyTree]
    magnitude: Float[Array | np.ndarray, "*run"]
    taken: Float[Array | np.ndarray, "*run"]

    def ending(self) -> Ending:
        """That of the runs which stop here."""
        diverged, finished = self.magnitude > HUGE, self.magnitude <= HUGE
        outcome = np.int32(Outcome.FINISHED) * finished + np.int32(Outcome.DIVERGED) * diverged
        outcome += np.int32(Outcome.NOT_FINITE) * ~(diverged | finished)
        return Ending(outcome, self.taken.astype(np.int64))


def at_start(job: Job, starts: Float[Array | np.ndarray, "run size"]) -> Progress:
    """Each run before its first step.

    Its memory is zeros of the right shapes, which the first chunk fills. Filling them here would
    take a second compilation.
    """
    count, m = len(starts), job.parameters
    vectors = tuple(starts[:, at : at + m] for at in range(0, starts.shape[1], m))
    one = (jax.ShapeDtypeStruct((m,), np.float64),) * len(vectors)
    shapes = _initial_memory.eval_shape(job, np.int64(0), one)
    entries = count * sum(x.size for x in jax.tree.leaves(shapes))
    require_memory("The traces of the minibatches", 8 * entries, "Lower batch.")
    memory = jax.tree.map(lambda x: np.zeros((count, *x.shape), x.dtype), shapes)
    total = np.zeros((count, m)) if job.average else None
    return Progress(vectors, total, memory, np.zeros(count), np.zeros(count))


def advance(
    shared: tuple[Job, Chunk], member: tuple[Int[Array, ""], Progress]
) -> tuple[Progress, Saved]:
    """One chunk of the run with the given number. Saves past the chunk's end mean nothing."""
    (job, chunk), (number, state) = shared, member
    updates, m, seeds = job.updates.prepared(), job.parameters, seeds_of(job.key, number)
    start, loop = state.vectors[0], kernel_loop if updates.in_kernel else fori_in_bursts

    def step(count: Array, state: Progress) -> Progress:
        old, (memory, optimiser_state) = state.vectors, state.memory
        total = stepped(state.total, 1.0, [(1.0, old[0])]) if job.average else None
        directions, memory, magnitude = updates(old, memory, seeds, count)
        if isinstance(job.step, Schedule):
            size = job.step(count)
            new = tuple(stepped(x, size, terms) for x, terms in zip(old, directions, strict=True))
        else:
            new, optimiser_state = _optimised(job, job.step, old, directions, optimiser_state)
        if job.radius is not None:
            new = _projected(new[0], job.radius), *new[1:]
        new = updates.flow.after_update(count + 1, old, new)
        magnitude = jnp.where(state.magnitude <= HUGE, magnitude, state.magnitude)
        taken = state.taken + (magnitude <= HUGE)
        return Progress(new, total, (memory, optimiser_state), magnitude, taken)

    def until_saved(state: Progress, span: tuple[Array, Array]) -> tuple[Progress, Saved]:
        first, save = span
        state = loop(first, jnp.minimum(save, chunk.last), step, state)
        checked = (state.magnitude <= HUGE) & (save <= chunk.last)
        theta, *further = (flat(x, m) for x in state.vectors)
        magnitude = jnp.where(checked, largest(jnp.concatenate([theta, *further])), state.magnitude)
        mean = jnp.where(save > 0, flat(state.total, m) / save, start) if job.average else None
        saved = Saved(theta, further[0] if further else None, mean)
        saved = jax.tree.map(lambda x: jnp.where(magnitude <= HUGE, x, np.nan), saved)
        return state._replace(magnitude=magnitude), saved

    memory = jax.tree.map(
        lambda initial, later: jnp.where(chunk.first == 0, initial, later),
        _initial_memory(job, number, state.vectors),
        state.memory,
    )
    vectors, total = jax.tree.map(updates.shaped, (state.vectors, state.total))
    state = state._replace(vectors=vectors, total=total, memory=memory)
    spans = jnp.append(chunk.first, chunk.saves[:-1]), jnp.asarray(chunk.saves)
    state, saved = jax.lax.scan(until_saved, state, spans)
    total = flat(state.total, m) if job.average else None
    return state._replace(vectors=tuple(flat(x, m) for x in state.vectors), total=total), saved


@jax.jit(inline=True)  # `at_start` and `advance` then share one trace.
def _initial_memory(job: Job, number: Array, vectors: Vectors) -> tuple[PyTree, PyTree]:
    memory = job.updates.initial_memory(vectors[0], seeds_of(job.key, number))
    if isinstance(job.step, Schedule):
        return memory, None
    return memory, job.step.init(_as_arrays(job, vectors))


def _optimised(
    job: Job, optimiser: Optimiser, old: Vectors, directions: list[Sum], state: PyTree
) -> tuple[Vectors, PyTree]:
    """The vectors after the optimiser's step, and its next state."""
    zero = jax.tree.map(jnp.zeros_like, old[0])
    sums = tuple(stepped(zero, 1.0, terms) for terms in directions)
    arrays, state = optimiser.step(_as_arrays(job, old), _as_arrays(job, sums), state)
    new = (job.updates.shaped(flat(each, job.parameters)) for each in arrays)
    return (*new, *old[len(arrays) :]), state


def _as_arrays(job: Job, vectors: Vectors) -> Vectors:
    """The vectors that an optimiser moves, in their own shapes. XLA cancels joining and cutting."""
    flow = job.updates.flow
    return tuple(flow.arrays(flat(x, job.parameters)) for x in vectors[: flow.optimised_vectors])


def _projected(theta: PyTree, radius: Float[Array | np.ndarray, ""]) -> PyTree:
    length = jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(theta)))
    share = radius / jnp.maximum(length, radius)
    return jax.tree.map(lambda x: share * x, theta)
