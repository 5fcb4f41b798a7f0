"""Stochastic approximation, `sample`, and its expected updates, `mean_path`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from .._jax.kernels import kernels_work
from .._jax.tracing import is_traced, is_tracing
from ..base import checks, interrupts
from ..base.machine import require_memory
from ..base.randomness import key_words
from ..dynamics.flow import Flow
from ..simulation.arguments import checked_flows, checked_states
from ..simulation.blocks import Layout
from .iteration import Job
from .log import Transitions
from .many_runs import run_all
from .optimiser import Optimiser
from .preparation import Request, sampled_updates
from .sampled_run import SampledRun
from .schedule import Schedule, StepSize, saved_steps
from .updates import MeanUpdates

if TYPE_CHECKING:
    import optax

_MAX_BATCH = 2**20
_CACHE_BYTES = 2**19  # The parameters of the runs that advance together should fit in this.
_KERNEL_PARAMETERS = 32  # for each member of a minibatch, whose mean a kernel holds as one vector
_BATCH_WIDTH = 128  # the most runs that advance together on a CPU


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
    _require_one_size(flows)
    states, steps = checked_states(flows, axes, starts, auxiliary), checks.count("steps", steps, 0)
    (count, size), m = states.shape[1:], flows[0].parameter_count
    saved = min(checks.count("save", save), steps) + 1 if np.ndim(save) == 0 else np.size(save) + 1
    run_bytes = 8 * saved * (size + m * bool(average))
    require_memory(
        "The result", len(flows) * count * run_bytes, "Lower save, or the starts.", on_device=True
    )
    saves, step_rules = saved_steps(steps, save), _step_rules(flows, step_size, optimizer)
    ball, batch = _checked_radius(radius), checks.count("batch", batch)
    _check_sampling(sampling, log, batch)
    traced = is_tracing((flows, states, step_rules, key, log, ball))
    layout = Layout.of(traced, count, _batch_width(size, batch), 2 * run_bytes + 64 * size * batch)

    # A caller's `vmap` or derivative could bring into a kernel what it can't hold.
    kernel = not layout.traced and kernels_work() and all(x.suits_kernel for x in step_rules)
    kernel &= batch == 1 or m <= _KERNEL_PARAMETERS * batch
    request = Request(sampling, batch, layout.width * kernel, ball is not None, traced)
    if sampling == "mean":
        sources = [MeanUpdates(flow.bare().reduced()) for flow in flows]
    else:
        sources = [sampled_updates(flow, request, log) for flow in flows]
    words = _key_words(key, sampling, log, steps, batch)
    jobs = [
        Job(source, step_rule, words, ball, m, bool(average))
        for source, step_rule in zip(sources, step_rules, strict=True)
    ]
    ts = step_rules[0].times(saves, traced and is_tracing(step_rules[0]))
    kept, ending = run_all(layout, jobs, states, saves, progress)
    results = jax.tree.map(lambda x: x.reshape(*axes, *x.shape[1:]), (*kept, *ending))
    theta, further, mean, outcome, stop_step = jax.tree.map(jax.device_put, results)
    return SampledRun(jax.device_put(saves), ts, theta, mean, outcome, stop_step, further)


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


def _require_one_size(flows: list[Flow]) -> None:
    if len({(flow.parameter_count, flow.size) for flow in flows}) > 1:
        raise ValueError(
            "The problems in a list must have the same number of parameters, and all or none of "
            "them further state. Run the others in a call of their own."
        )


def _step_rules(
    flows: list[Flow], step_size: StepSize | None, optimizer: "optax.GradientTransformation | None"
) -> list[Schedule] | list[Optimiser]:
    """What turns each flow's directions into steps."""
    if optimizer is not None and step_size is None:
        return Optimiser.for_each(optimizer, flows)
    if optimizer is not None or step_size is None:
        raise ValueError("Give either step_size, or an optimizer, which has its own learning rate.")
    if hasattr(step_size, "init"):
        raise TypeError("step_size is an optimiser: pass it as optimizer=.")
    return [Schedule(step_size)] * len(flows)


def _checked_radius(radius: ArrayLike | None) -> Array | np.ndarray | None:
    if radius is None:
        return None
    if is_traced(radius):
        return checks.real_array("radius", radius)
    return np.asarray(checks.positive_number("radius", radius))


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


def _key_words(
    key: object, sampling: str | None, log: Transitions | None, steps: int, batch: int
) -> Array | np.ndarray:
    """The seed. A mean path needs none, nor does a log in order, which must be long enough."""
    if sampling == "independent" or (sampling != "mean" and log is None):
        return key_words(key)
    if log is not None and steps * batch > len(log):
        raise ValueError(
            f"steps is {steps}{f' of batch {batch}' * (batch > 1)}, but the log has {len(log)} "
            'transitions. Take fewer, or draw from it with sampling="independent".'
        )
    return np.zeros(2, np.uint32)


def _batch_width(size: int, batch: int) -> int:
    """How many runs advance together on a CPU: a power of two."""
    fitting = _CACHE_BYTES // (8 * size * batch)
    return min(_BATCH_WIDTH, 2 ** max(fitting.bit_length() - 1, 0))
