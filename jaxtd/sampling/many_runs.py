"""Data parallelism over runs: blocks of them go to the cores, and take their steps in chunks."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..base import interrupts
from ..base.alignment import aligned_empty
from ..simulation.blocks import Layout
from .chunks import ChunkLength
from .iteration import Chunk, Ending, Job, Saved, advance, at_start
from .updates import SampledUpdates

# The saves of one call. An array this small is reused by the allocator, and stays in the cache.
_CALL_BYTES = 2**22
_FIRST_STEPS = 1024  # the most in a call that has not been timed
_FIRST_WORK = 2**26  # runs × parameters × states × steps, in such a call
_FIRST_KERNEL_WORK = 2**28  # likewise, in units of about a nanosecond
_DRAW_WORK = 64

States = Float[np.ndarray | Array, "*problem start size"]
Saves = Int[np.ndarray, " time"]


def run_all(
    layout: Layout, jobs: list[Job], starts: States, saves: Saves, progress: bool | None
) -> tuple[Saved, Ending]:
    """Every run, as [problem, start, ...]. A block holds one problem, so its tables are shared."""
    count, size = starts.shape[1:]
    if layout.traced:
        each = [_in_one_call(layout, job, starts[i], saves) for i, job in enumerate(jobs)]
        return jax.tree.map(lambda *parts: jnp.stack(parts), *each)

    saved = _room(jobs[0], starts, saves)
    lengths = [ChunkLength(_first_steps(job, layout.block, size)) for job in jobs]

    def work(block: tuple[np.ndarray, np.ndarray]) -> Ending:
        problem, numbers = block[0][0], np.minimum(block[1], count - 1)
        own = jax.tree.map(lambda x: x[problem, numbers[0] : numbers[-1] + 1], saved)
        members = numbers, starts[problem, numbers]
        return _in_chunks(layout, jobs[problem], members, saves, lengths[problem], own)

    padded = count + -count % layout.block
    blocks = np.divmod(np.arange(len(jobs) * padded), padded)
    ending = layout.run(work, blocks, "Sampling", progress)
    return saved, jax.tree.map(lambda x: x.reshape(len(jobs), padded)[:, :count], ending)


def _room(job: Job, starts: States, saves: Saves) -> Saved:
    """Empty arrays for the saves of these starts."""
    shape = *starts.shape[:-1], len(saves), job.parameters
    kept = starts.shape[-1] > job.parameters, job.average
    return Saved(aligned_empty(shape), *(aligned_empty(shape) if x else None for x in kept))


def _first_steps(job: Job, runs: int, size: int) -> int:
    """How many steps are safe to take before any has been timed."""
    updates = job.updates
    if isinstance(updates, SampledUpdates):
        runs *= updates.batch
        if updates.in_kernel and updates.sampler.lookahead is None:
            return 1 + _FIRST_KERNEL_WORK // (runs * (size + _DRAW_WORK))
    return min(_FIRST_STEPS, 1 + _FIRST_WORK // (runs * size * updates.flow.output_count))


def _in_one_call(layout: Layout, job: Job, starts: States, saves: Saves) -> tuple[Saved, Ending]:
    state = at_start(job, starts)
    if not len(starts):
        return _room(job, starts, saves), state.ending()
    whole = Chunk(np.int64(0), saves[-1], saves)
    state, saved = layout.apply(advance, (job, whole), (np.arange(len(starts)), state))
    return saved, state.ending()


def _in_chunks(
    layout: Layout,
    job: Job,
    members: tuple[np.ndarray, States],
    saves: Saves,
    length: ChunkLength,
    result: Saved,
) -> Ending:
    """One block of runs, whose saves go into `result`. Its chunks share one compilation."""
    numbers, starts = members
    width = min(len(saves), max(1, _CALL_BYTES // starts.nbytes))
    padded = np.append(saves, saves[-1:].repeat(width))
    state, first, done = at_start(job, starts), 0, 0
    while done < len(saves):
        interrupts.check()
        ahead = padded[done : done + width]
        last = min(first + length.steps, int(ahead[-1]))
        with length.timing(last - first):
            shared = job, Chunk(np.int64(first), np.int64(last), ahead)
            state, saved = jax.block_until_ready(layout.apply(advance, shared, (numbers, state)))
        if layout.mesh is not None:  # Arrays with a sharding would be compiled for again.
            state = jax.tree.map(np.asarray, state)
        reached = min(int(np.sum(ahead <= last)), len(saves) - done)
        for whole, part in zip(result, saved, strict=True):
            if isinstance(whole, np.ndarray) and reached:
                whole[:, done : done + reached] = np.asarray(part)[: len(whole), :reached]
        first, done = last, done + reached
    return jax.tree.map(np.asarray, state).ending()
