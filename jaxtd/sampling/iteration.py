"""One run of a rule in discrete steps: its loop, its saves, and how it ends."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from .._jax.kernels import kernel_loop
from ..dynamics.flow import Flow
from ..rules.direction import Sum, stepped
from ..solvers.driver import HUGE
from ..solvers.outcome import Outcome
from .draws import seeds_of
from .optimiser import Optimiser
from .schedule import Schedule
from .updates import MeanUpdates, Updates, Vectors, largest


class Job(eqx.Module):
    """What the runs of one problem share.

    Attributes:
        step: the step sizes, or the optimiser that takes their place.
        parameters: m, the length of θ.
        one_kernel: whether the steps between two saves are compiled whole, by `kernel_loop`.
    """

    updates: Updates
    step: Schedule | Optimiser
    key: UInt32[Array | np.ndarray, " words"]
    radius: Float[Array | np.ndarray, ""] | None
    parameters: int = eqx.field(static=True)
    average: bool = eqx.field(static=True)
    one_kernel: bool = eqx.field(static=True)


class Saved(NamedTuple):
    """The state, and the running mean of θ, at some saved steps."""

    states: Float[Array | np.ndarray, "*run time size"]
    average: Float[Array | np.ndarray, "*run time m"] | None


class Sampled(NamedTuple):
    """Some runs. See `SampledRun`."""

    saved: Saved
    outcome: Int[Array | np.ndarray, "*run"]
    stop_step: Int[Array | np.ndarray, "*run"]


class Leg(NamedTuple):
    """The steps from `first` to `last`, and the next counts of steps at which to save."""

    first: np.int64
    last: np.int64
    saves: Int[np.ndarray, " time"]


class Progress(NamedTuple):
    """Where a run is. Its vectors are one flat state between legs, and `shaped` within one.

    Attributes:
        total: the sum of θ over the steps so far, if its mean is kept.
        memory: what the updates and the optimiser carry from step to step.
        size: the last |δ| or max|θ|, or the first that was too large or NaN.
        sound: the steps taken before that, as a float, which XLA counts in vectors.
    """

    vectors: PyTree
    total: PyTree
    memory: tuple[PyTree, PyTree]
    size: Float[Array | np.ndarray, "*run"]
    sound: Float[Array | np.ndarray, "*run"]


def at_start(job: Job, starts: Float[Array | np.ndarray, "run size"]) -> Progress:
    """Each run before its first step. Its memory has the right shapes, and `advance` fills it."""
    count = len(starts)
    total = np.zeros((count, job.parameters)) if job.average else None
    shapes = _initial_memory.eval_shape(
        job, np.int64(0), jax.ShapeDtypeStruct(starts.shape[1:], float)
    )
    memory = jax.tree.map(lambda x: np.zeros((count, *x.shape), x.dtype), shapes)
    return Progress(starts, total, memory, np.zeros(count), np.zeros(count))


def advance(
    shared: tuple[Job, Leg], member: tuple[Int[Array, ""], Progress]
) -> tuple[Progress, Saved]:
    """One leg of the run with the given number. Saves past the leg's end mean nothing."""
    (job, leg), (number, state) = shared, member
    start, m, seeds = state.vectors, job.parameters, seeds_of(job.key, number)
    updates = job.updates
    if isinstance(updates, MeanUpdates):
        updates = MeanUpdates(updates.flow.prepared())
    memory = jax.tree.map(
        lambda first, later: jnp.where(leg.first == 0, first, later),
        _initial_memory(job, number, start),
        state.memory,
    )
    total = updates.shaped(state.total) if job.average else None
    state = state._replace(
        vectors=tuple(map(updates.shaped, _cut(start, m))), total=total, memory=memory
    )

    def step(count: Array, state: Progress) -> Progress:
        old, (memory, moments) = state.vectors, state.memory
        total = stepped(state.total, 1.0, [(1.0, old[0])]) if job.average else None
        directions, memory, size = updates(old, memory, seeds, count)
        if isinstance(job.step, Schedule):
            rate = job.step(count)
            new = tuple(stepped(x, rate, terms) for x, terms in zip(old, directions, strict=True))
        else:
            new, moments = _optimised(job, job.step, old, directions, moments)
        if job.radius is not None:
            length = jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(new[0])))
            share = job.radius / jnp.maximum(length, job.radius)
            new = jax.tree.map(lambda x: share * x, new[0]), *new[1:]
        new = updates.flow.after_update(count + 1, old, new)
        size = jnp.where(state.size <= HUGE, size, state.size)
        return Progress(new, total, (memory, moments), size, state.sound + (size <= HUGE))

    def until_saved(state: Progress, span: tuple[Array, Array]) -> tuple[Progress, Saved]:
        first, save = span
        loop = kernel_loop if job.one_kernel else jax.lax.fori_loop
        state = loop(first, jnp.minimum(save, leg.last), step, state)
        flat, mean = _joined(state.vectors, m), None
        size = jnp.where((state.size <= HUGE) & (save <= leg.last), largest(flat), state.size)
        if job.average:
            mean = jnp.where(save > 0, _joined([state.total], m) / save, start[:m])
        saved = jax.tree.map(lambda x: jnp.where(size <= HUGE, x, np.nan), Saved(flat, mean))
        return state._replace(size=size), saved

    spans = jnp.append(leg.first, leg.saves[:-1]), jnp.asarray(leg.saves)
    state, saved = jax.lax.scan(until_saved, state, spans)
    total = _joined([state.total], m) if job.average else None
    return state._replace(vectors=_joined(state.vectors, m), total=total), saved


def finished(state: Progress, saved: Saved) -> Sampled:
    """The runs that ended in `state`."""
    diverged, sound = state.size > HUGE, state.size <= HUGE
    outcome = np.int32(Outcome.FINISHED) * sound + np.int32(Outcome.DIVERGED) * diverged
    outcome += np.int32(Outcome.NOT_FINITE) * ~(diverged | sound)
    return Sampled(saved, outcome, state.sound.astype(np.int64))


def optimised_arrays(flow: Flow, state: Float[Array, " size"], m: int) -> PyTree:
    """What an optimiser moves: θ as `Flow.arrays` gives it, or a pair of θ and w."""
    arrays = tuple(map(flow.arrays, _cut(state, m)[: flow.optimised_vectors]))
    return arrays if len(arrays) > 1 else next(iter(arrays))


@jax.jit(inline=True)  # The shapes of its result are then cached.
def _initial_memory(job: Job, number: Array, start: Float[Array, " size"]) -> tuple[PyTree, PyTree]:
    updates, m = job.updates, job.parameters
    memory = updates.initial_memory(start[:m], seeds_of(job.key, number))
    if isinstance(job.step, Schedule):
        return memory, None
    return memory, job.step.init(optimised_arrays(updates.flow, start, m))


def _optimised(
    job: Job, optimiser: Optimiser, old: Vectors, directions: list[Sum], moments: PyTree
) -> tuple[Vectors, PyTree]:
    """The vectors after the optimiser's step, and its next state."""
    learning = old[: job.updates.flow.optimised_vectors]
    zeros = jax.tree.map(jnp.zeros_like, learning)
    sums = tuple(stepped(zero, 1.0, terms) for zero, terms in zip(zeros, directions, strict=False))
    arrays, direction = (_reshaped(each, optimiser.like) for each in (learning, sums))
    arrays, moments = optimiser.step(arrays, direction, moments)
    return (*_reshaped(arrays, learning), *old[len(learning) :]), moments


def _reshaped(tree: PyTree, like: PyTree) -> PyTree:
    """The numbers of `tree` in the shapes of `like`, which may have more padding or less."""
    leaves, (shapes, structure) = jax.tree.leaves(tree), jax.tree.flatten(like)
    sizes = [math.prod(x.shape) for x in shapes]
    if len(leaves) != len(shapes):  # One is a network's arrays, and the other its flat vectors.
        leaves = jax.lax.split(jnp.concatenate([x.ravel() for x in leaves]), sizes)
    fitted = (
        jnp.pad(x.ravel()[:size], (0, max(0, size - x.size)))
        for x, size in zip(leaves, sizes, strict=True)
    )
    return structure.unflatten(x.reshape(y.shape) for x, y in zip(fitted, shapes, strict=True))


def _cut(state: Float[Array, " size"], m: int) -> list[Array]:
    return [state[:m], state[m:]] if state.size > m else [state]


def _joined(vectors: Sequence[PyTree], m: int) -> Float[Array, " size"]:
    flat = (jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(x)])[:m] for x in vectors)
    return jnp.concatenate(list(flat))
