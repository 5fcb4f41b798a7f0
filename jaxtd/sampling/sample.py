"""`sample`: check the input, set up the draws, and label the result."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..base import checks, interrupts
from ..base.machine import require_memory
from ..base.randomness import key_words
from ..dynamics.td import TD
from ..simulation.blocks import layout
from ..simulation.problems import checked_problems, checked_starts
from .choose import choose_sampler
from .kernel import suits_kernel
from .log import Transitions
from .loop import Job
from .pointwise import padded
from .run import SampledRun
from .schedule import Schedule, saved_steps
from .spread import run_all

_CACHE_BYTES = 2**19  # The parameters of the runs that advance together should fit in this.
_LANES = 128


@interrupts.watching()
def sample(
    td: TD | Sequence[TD],
    starts: Any,
    steps: int,
    step_size: Any | Callable[[Array], Any],
    *,
    key: PRNGKeyArray | None = None,
    sampling: str | None = None,
    log: Transitions | None = None,
    save: Any = 100,
    average: bool = False,
    radius: Any = None,
    progress: bool | None = None,
) -> SampledRun:
    """Run TD on sampled transitions: θ ← θ + α(r + γV(s′) − V(s))∇V(s), the lecture's Algorithm 1.

    The algorithm is `td`'s own (n-step, TD(λ), off-policy), so the mean update is `td.field`.
    Each start gets its own transitions, which depend only on `key` and its place in `starts`.

    Args:
        td: the problem, or a list of problems with as many parameters, which adds a first axis.
        starts: [start, m], or [problem, start, m] to give each problem its own.
        steps: the number of updates.
        step_size: α, or a function from the step's count to α, such as an optax schedule.
        key: needed unless a log is replayed in order.
        sampling: `"markov"` follows one trajectory, from μ or through episodes, and scales updates
            by weights/μ. `"independent"` draws every state afresh, from μ or the weights. The
            default is `"markov"`, unless `td` has weights. `"mean"` gives the `mean_path`.
        log: replay these transitions instead: in order, or drawn uniformly if `"independent"`.
        save: save θ at the start and after each of this many equal parts, or after each count of
            steps in this list. The last step is always saved.
        average: also keep the running mean of θ.
        radius: project θ onto the ball of this radius about 0 after each update.
        progress: show a bar. By default long work does so in a terminal.
    """
    problems, axes = checked_problems(td)
    if len({problem.value.size for problem in problems}) > 1:
        raise ValueError("The problems in a list must have the same number of parameters.")
    starts, steps = checked_starts(problems[0], axes, starts), checks.count("steps", steps, 0)
    count, size = starts.shape[1:]
    saved = min(checks.count("save", save), steps) + 1 if np.ndim(save) == 0 else np.size(save) + 1
    run_bytes = 8 * size * saved * (1 + bool(average))
    require_memory("The result", len(problems) * count * run_bytes, "Lower save, or the starts.")
    saves, schedule = saved_steps(steps, save), Schedule(step_size)
    if radius is not None and not checks.is_traced(radius):
        radius = np.float64(checks.positive_number("radius", radius))
    samplers = [choose_sampler(problem, sampling, log) for problem in problems]
    in_order = log is not None and sampling != "independent"
    if log is not None and in_order and steps > len(log):
        raise ValueError(
            f"steps is {steps}, but the log has {len(log)} transitions. Take fewer, or draw from "
            'it with sampling="independent".'
        )
    words = np.zeros(2, np.uint32) if in_order or sampling == "mean" else key_words(key)
    ts = schedule.times(saves)
    lanes = min(_LANES, 2 ** max((_CACHE_BYTES // (8 * size)).bit_length() - 1, 0))
    values = [padded(problem.value) for problem in problems]
    inputs = samplers, values, schedule, words, radius, starts
    cut = layout(inputs, count, lanes, 2 * run_bytes + 64 * size)
    # A caller's `vmap` or derivative could bring into a kernel what it can't hold.
    whole = not cut.traced and sampling != "mean"
    kernels = [whole and suits_kernel(x, schedule, cut.lanes, radius is not None) for x in values]
    jobs = [
        Job(sampler, value, schedule, words, radius, bool(average), kernel)  # pyright: ignore[reportArgumentType]
        for sampler, value, kernel in zip(samplers, values, kernels, strict=True)
    ]
    sampled = jax.tree.map(
        lambda x: jax.device_put(x.reshape(*axes, *x.shape[1:])),
        run_all(cut, jobs, starts, saves, progress),
    )
    return SampledRun(jax.device_put(saves), ts, *sampled)


def mean_path(
    td: TD | Sequence[TD], starts: Any, steps: int, step_size: Any, **options: Any
) -> SampledRun:
    """θ ← θ + αḡ(θ), where ḡ = `td.field` is the mean of the sampled update.

    It takes `sample`'s `save`, `average`, `radius` and `progress`, and any process.
    """
    return sample(td, starts, steps, step_size, sampling="mean", **options)
