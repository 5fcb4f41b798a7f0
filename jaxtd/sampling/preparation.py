"""From a rule to its sampled updates: the tables to draw from, and what may be compiled whole."""

import weakref
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._jax.tracing import is_traced, known
from ..dynamics.flow import Flow
from ..dynamics.stiff_part import Coupling
from ..rules.rule import Rule
from .log import Transitions
from .sampler import Sampler
from .sources import Replay
from .updates import SampledUpdates


class Request(NamedTuple):
    """What `sample` asks of a rule's updates.

    Attributes:
        kernel_runs: how many runs one kernel would advance, or 0 if there may be none.
        projected: whether θ is projected onto a ball.
        traced: whether the call is being traced.
    """

    sampling: str | None
    batch: int
    kernel_runs: int
    projected: bool
    traced: bool


# The last updates of each rule that is still alive, by its id. A sweep over keys or step sizes then
# builds its tables once, which takes as long as a short run does.
_latest: dict[int, tuple[Request, SampledUpdates]] = {}


def sampled_updates(rule: Flow, request: Request, log: Transitions | None) -> SampledUpdates:
    """The updates of `rule` on its chain, or on `log`."""
    if not isinstance(rule, Rule):
        raise TypeError(
            f"A {type(rule).__name__} has no transitions to sample. Follow it with simulate or "
            "mean_path."
        )
    # A user's own rule may read variables that have changed since the last call.
    if request.traced or log is not None or not rule._built_in:
        return _prepared(rule, request, log)
    if (entry := _latest.get(id(rule))) is None:
        weakref.finalize(rule, _latest.pop, id(rule), None)
    if entry is None or entry[0] != request:
        entry = _latest[id(rule)] = request, _prepared(rule, request, None)
    return entry[1]


def _prepared(rule: Rule, request: Request, log: Transitions | None) -> SampledUpdates:
    sampling, batch, kernel_runs, projected, traced = request
    experience, replay = rule.experience(), None
    if log is not None and (reason := rule.why_no_log()):
        raise ValueError(reason)
    independent = sampling == "independent" or (sampling is None and experience.weights is not None)
    # A chain that is known even in a traced call gives tables that are faster to read.
    numpy = jnp if traced and is_traced(experience) else np
    if log is not None:
        rows = log.rows(experience.chain, numpy is jnp or (traced and is_traced(log)))
        replay = Replay(rows, independent, batch)
    sampler = Sampler.of(numpy, experience, independent, rule.successors > 1, replay)
    bare = rule.for_sampling(independent)
    if log is not None and batch > 1 and not independent and bare.has_memory:
        raise ValueError(
            "A trace passes from each row of a log to the next, so it can't be replayed in batches."
        )
    in_kernel = kernel_runs > 0 and bare.suits_kernel(kernel_runs, projected)
    return SampledUpdates(
        flow=bare, sampler=sampler, coupling=_coupling(bare), batch=batch, in_kernel=in_kernel
    )


def _coupling(rule: Rule) -> Coupling:
    """The rule's terms such as weight decay, less those that are known to be 0.

    Each costs a pass over θ, where a table's update touches one entry. The rule's numbers go to
    NumPy, since JAX would compile their products, and under `jit` hide the results.
    """
    on_host = jax.tree.map(lambda x: x if is_traced(x) or np.ndim(x) else np.asarray(x), rule)
    return {at: x for at, x in on_host.coupling().items() if known(x) != 0}
