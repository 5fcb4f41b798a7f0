"""Spreading runs over the cores in blocks, and taking each block's steps in short calls."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..simulation.blocks import Layout
from .chunks import FIRST_STEPS, Pace
from .iteration import Job, Leg, Sampled, Saved, advance, at_start, finished
from .updates import SampledUpdates

_CALL_BYTES = 2**25  # of saved θ from one call
_FIRST_WORK = 2**26  # runs × parameters × states × steps, in a call that has not been timed
_FIRST_KERNEL_WORK = 2**28  # likewise, in units of about a nanosecond
_DRAW_WORK = 64

Starts = Float[np.ndarray | Array, "*problem start m"]


def run_all(
    cut: Layout, jobs: list[Job], starts: Starts, saves: np.ndarray, progress: bool | None
) -> Sampled:
    """Every run, as [problem, start, ...]. A block holds one problem, so its tables are shared."""
    count, size = starts.shape[1:]
    if cut.traced:
        each = [_in_one_call(cut, job, starts[i], saves) for i, job in enumerate(jobs)]
        return jax.tree.map(lambda *parts: jnp.stack(parts), *each)

    paces = [Pace(_first_steps(job, cut.block, size)) for job in jobs]
    abandoned = threading.Event()

    def work(block: tuple[np.ndarray, np.ndarray]) -> Sampled:
        problem, numbers = block[0][0], np.minimum(block[1], count - 1)
        members = numbers, starts[problem, numbers]
        return _in_legs(cut, jobs[problem], members, saves, paces[problem], abandoned)

    padded = count + -count % cut.block
    blocks = np.divmod(np.arange(len(jobs) * padded), padded)
    try:
        joined = cut.run(work, blocks, "Sampling", progress)
    finally:
        abandoned.set()
    return jax.tree.map(lambda x: x.reshape(len(jobs), padded, *x.shape[1:])[:, :count], joined)


def _first_steps(job: Job, runs: int, size: int) -> int:
    """How many steps are safe to take before any has been timed."""
    updates = job.updates
    if isinstance(updates, SampledUpdates):
        runs *= updates.batch
    if job.one_kernel and isinstance(updates, SampledUpdates) and updates.sampler.lookahead is None:
        return 1 + _FIRST_KERNEL_WORK // (runs * (size + _DRAW_WORK))
    return min(FIRST_STEPS, 1 + _FIRST_WORK // (runs * size * updates.flow.output_count))


def _in_one_call(cut: Layout, job: Job, starts: Starts, saves: np.ndarray) -> Sampled:
    whole = Leg(np.int64(0), saves[-1], saves)
    if len(starts):
        members = np.arange(len(starts)), at_start(job, starts)
        state, saved = cut.apply(advance, (job, whole), members)
        return finished(state, saved)
    nothing = np.zeros((0, len(saves), starts.shape[1]))
    return finished(
        at_start(job, starts),
        Saved(nothing, nothing[..., : job.parameters] if job.average else None),
    )


def _in_legs(
    cut: Layout,
    job: Job,
    members: tuple[np.ndarray, Starts],
    saves: np.ndarray,
    pace: Pace,
    abandoned: threading.Event,
) -> Sampled:
    """One block of runs. Every leg has as many saves, so that all share one compilation."""
    numbers, starts = members
    width = min(len(saves), max(1, _CALL_BYTES // starts.nbytes))
    padded = np.append(saves, saves[-1:].repeat(width))
    state, parts, first, done = at_start(job, starts), [], 0, 0
    while done < len(saves):
        if abandoned.is_set():  # Ctrl-C reaches only the main thread.
            raise KeyboardInterrupt
        ahead = padded[done : done + width]
        last = min(first + pace.steps, int(ahead[-1]))
        with pace.timing(last - first):
            leg = Leg(np.int64(first), np.int64(last), ahead)
            state, saved = jax.block_until_ready(cut.apply(advance, (job, leg), (numbers, state)))
        if cut.mesh is not None:  # Arrays with a sharding would be compiled for again.
            state = jax.tree.map(np.asarray, state)
        if reached := min(int(np.sum(ahead <= last)), len(saves) - done):
            parts.append(_first_saves(saved, reached))
        first, done = last, done + reached
    saved = parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: np.concatenate(x, 1), *parts)
    return finished(jax.tree.map(np.asarray, state), saved)


def _first_saves(saved: Saved, count: int) -> Saved:
    """A copy where some are dropped, since a view would keep them all in memory."""
    return jax.tree.map(lambda x: np.ascontiguousarray(np.asarray(x)[:, :count]), saved)
