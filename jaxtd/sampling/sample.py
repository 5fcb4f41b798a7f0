"""`sample`: check the input, set up the draws, and label the result."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from .._jax.frozen import Frozen
from .._jax.kernels import is_arithmetic, kernels_work
from .._jax.tracing import is_tracing
from ..base import checks, interrupts
from ..base.machine import require_memory
from ..base.randomness import key_words
from ..dynamics.flow import Flow
from ..rules.rule import Rule
from ..simulation.arguments import checked_flows, checked_states
from ..simulation.blocks import Layout
from .driver import run_all
from .iteration import Job, optimised_arrays
from .log import Transitions
from .optimiser import Optimiser
from .sampled_run import SampledRun
from .sampler import Sampler
from .schedule import Schedule, saved_steps
from .updates import MeanUpdates, SampledUpdates

if TYPE_CHECKING:
    import optax

StepSize = ArrayLike | Callable[[Array], ArrayLike]

_MAX_BATCH = 2**20
_CACHE_BYTES = 2**19  # The parameters of the runs that advance together should fit in this.
_LANES = 128


@interrupts.watching()
def sample(
    td: Flow | Sequence[Flow],
    starts: ArrayLike,
    steps: int,
    step_size: StepSize | None = None,
    *,
    key: PRNGKeyArray | None = None,
    sampling: str | None = None,
    log: Transitions | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    batch: int = 1,
    auxiliary: ArrayLike | None = None,
    save: ArrayLike = 100,
    average: bool = False,
    radius: ArrayLike | None = None,
    progress: bool | None = None,
) -> SampledRun:
    """Run a rule on sampled transitions. For TD that is θ ← θ + α(r + γV(s′) − V(s))∇V(s).

    The mean update is `td.field`. Each start gets its own transitions, which depend only on `key`
    and its place in `starts`.

    Args:
        td: any rule, or a list of rules with states of one length, which adds a first axis.
        starts: [start, m], or [problem, start, m] to give each problem its own.
        steps: the number of updates.
        step_size: α, or a function from the step's count to α, such as an optax schedule.
        key: needed unless a log is replayed in order.
        sampling: `"markov"` follows one trajectory, from μ or through episodes, and scales updates
            by weights/μ. `"independent"` draws every state afresh, from μ or the weights. The
            default is `"markov"`, unless `td` has weights. `"mean"` gives the `mean_path`.
        log: replay these transitions instead: in order, or drawn uniformly if `"independent"`.
        optimizer: an optax optimiser, in place of `step_size`. Its gradient is minus the update.
        batch: average each update over this many transitions. With Markov sampling each comes from
            its own trajectory.
        auxiliary: where the rule's further state starts, if not at its default.
        save: save θ at the start and after each of this many equal parts, or after each count of
            steps in this list. The last step is always saved.
        average: also keep the running mean of θ.
        radius: project θ onto the ball of this radius about 0 after each update.
        progress: show a bar. By default long work does so in a terminal.
    """
    flows, axes = checked_flows(td)
    if len({(flow.parameter_count, flow.size) for flow in flows}) > 1:
        raise ValueError(
            "The problems in a list must have the same number of parameters, and all or none of "
            "them further state. Run the others in a call of their own."
        )
    states, steps = checked_states(flows, axes, starts, auxiliary), checks.count("steps", steps, 0)
    (count, size), m = states.shape[1:], flows[0].parameter_count
    saved = min(checks.count("save", save), steps) + 1 if np.ndim(save) == 0 else np.size(save) + 1
    run_bytes = 8 * saved * (size + m * bool(average))
    require_memory("The result", len(flows) * count * run_bytes, "Lower save, or the starts.")
    saves, movers = saved_steps(steps, save), _movers(flows, step_size, optimizer)
    if radius is not None and not checks.is_traced(radius):
        radius = np.float64(checks.positive_number("radius", radius))
    in_order = log is not None and sampling != "independent"
    _check_sampling(sampling, log, batch := checks.count("batch", batch))
    if sampling == "mean":
        sources = [MeanUpdates(flow.bare().reduced()) for flow in flows]
    else:
        sources = [_sampled(flow, sampling, log, batch) for flow in flows]
    if log is not None and in_order and steps * batch > len(log):
        raise ValueError(
            f"steps is {steps}{f' of batch {batch}' * (batch > 1)}, but the log has {len(log)} "
            'transitions. Take fewer, or draw from it with sampling="independent".'
        )
    words = np.zeros(2, np.uint32) if in_order or sampling == "mean" else key_words(key)
    schedule = movers[0] if isinstance(movers[0], Schedule) else None
    ts = jax.device_put(saves.astype(float)) if schedule is None else schedule.times(saves)
    lanes = min(_LANES, 2 ** max((_CACHE_BYTES // (8 * size * batch)).bit_length() - 1, 0))
    inputs = sources, movers, words, radius, states
    cut = Layout.of(is_tracing(inputs), count, lanes, 2 * run_bytes + 64 * size * batch)
    # A caller's `vmap` or derivative could bring into a kernel what it can't hold.
    whole = not cut.traced and batch == 1 and schedule is not None and _fits_kernel(schedule)
    jobs = []
    for updates, mover in zip(sources, movers, strict=True):
        kernel = False
        if whole and isinstance(updates, SampledUpdates):
            kernel = updates.flow.suits_kernel(cut.width, radius is not None)
            updates = updates._replaced(in_kernel=kernel)
        jobs.append(Job(updates, mover, words, radius, m, bool(average), kernel))  # pyright: ignore[reportArgumentType]
    (kept, mean), *ends = run_all(cut, jobs, states, saves, progress)
    results = jax.tree.map(
        lambda x: jax.device_put(x.reshape(*axes, *x.shape[1:])),
        (*flows[0].split(kept), mean, *ends),
    )
    return SampledRun(jax.device_put(saves), ts, *results)


class MeanPathOptions(TypedDict, total=False):
    """The options of `sample` that a mean path takes."""

    optimizer: "optax.GradientTransformation | None"
    auxiliary: ArrayLike | None
    save: ArrayLike
    average: bool
    radius: ArrayLike | None
    progress: bool | None


def mean_path(
    td: Flow | Sequence[Flow],
    starts: ArrayLike,
    steps: int,
    step_size: StepSize | None = None,
    **options: Unpack[MeanPathOptions],
) -> SampledRun:
    """The expected updates θ ← θ + αḡ(θ), where ḡ = `td.field` is the mean of the sampled update.

    It takes any rule or flow, and `sample`'s `optimizer`, `auxiliary`, `save`, `average`, `radius`
    and `progress`. Any further state steps at the same time as θ, from the old values of both.
    """
    return sample(td, starts, steps, step_size, sampling="mean", **options)


def _movers(
    flows: list[Flow], step_size: StepSize | None, optimizer: "optax.GradientTransformation | None"
) -> list[Schedule] | list[Optimiser]:
    """What turns each flow's directions into steps."""
    if (step_size is None) == (optimizer is None):
        raise ValueError("Give either step_size, or an optimizer, which has its own learning rate.")
    if optimizer is None:
        if hasattr(step_size, "init"):
            raise TypeError("step_size is an optimiser: pass it as optimizer=.")
        return [Schedule(step_size)] * len(flows)
    state, shapes = jax.ShapeDtypeStruct((flows[0].size,), np.float64), []
    for flow in flows:
        flow.require_optimiser()
        arrays = functools.partial(optimised_arrays, flow, m=flow.parameter_count)
        shapes.append(jax.eval_shape(arrays, state))
    first = Optimiser.of(optimizer, shapes[0])
    return [first if like == shapes[0] else Optimiser.of(optimizer, like) for like in shapes]


def _check_sampling(sampling: str | None, log: object, batch: int) -> None:
    if sampling not in (None, "markov", "independent", "mean"):
        raise ValueError(f'sampling must be "markov", "independent" or "mean", not {sampling!r}.')
    if batch > _MAX_BATCH:
        raise ValueError(f"batch is {batch:,}, above the limit of {_MAX_BATCH:,}. Use mean_path.")
    if sampling == "mean" and (log is not None or batch > 1):
        given = "batch" if log is None else "log"
        raise ValueError(f"The mean path follows td's own field, so it takes no {given}.")
    if log is not None and not isinstance(log, Transitions):
        raise TypeError(f"log must be a jaxtd.Transitions, not {type(log).__name__}.")


def _sampled(
    rule: Flow, sampling: str | None, log: Transitions | None, batch: int
) -> SampledUpdates:
    if not isinstance(rule, Rule):
        raise TypeError(
            f"A {type(rule).__name__} has no transitions to sample. Follow it with simulate or "
            "mean_path."
        )
    experience = rule.experience()
    if log is not None and (reason := rule.why_no_log()):
        raise ValueError(reason)
    independent = sampling == "independent" or (sampling is None and experience.weights is not None)
    sampler = Sampler.of(experience, independent, rule.successors > 1, log, batch)
    bare = rule.for_sampling(independent)
    if log is not None and batch > 1 and not independent and bare.has_memory:
        raise ValueError(
            "A trace passes from each row of a log to the next, so it can't be replayed in batches."
        )
    # A term that is 0 would still cost a pass over θ, where a table's update touches one entry.
    terms = {at: x for at, x in rule.coupling().items() if checks.is_traced(x) or float(x)}
    return SampledUpdates(bare, sampler, terms, batch, in_kernel=False)


def _fits_kernel(schedule: Schedule) -> bool:
    return kernels_work() and (
        not isinstance(schedule.rule, Frozen) or is_arithmetic(schedule.rule)
    )
