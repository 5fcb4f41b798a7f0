"""The sampler whose mean update is a given TD's field, or the reason that there is none."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ..base.checks import is_traced
from ..dynamics.td import TD
from ..processes.algorithm import Rule, rule_of
from ..processes.inputs import listed
from ..processes.mrp import MRP
from ..processes.splitting import on_device
from ..simulation.linear import reduced
from ..simulation.problems import Problem
from .log import Transitions
from .sampler import Sampler
from .sources import Replay, Walk


def sampled_rule(td: TD) -> Rule:
    """The rule behind `td`, on the chain it was made from or the one that `with_h` stands for."""
    process = td.process
    if (rule := rule_of(process)) is None:
        lack = (
            "no transitions" if process.chain is None else "an A of its own, and so no known rule"
        )
        raise TypeError(
            f"td's process is a {type(process).__name__}, which has {lack} to sample. Make it "
            "from an MRP, or follow its flow with simulate or mean_path."
        )
    own = process.irreversibility
    if is_traced(own) or (not is_traced(td.h) and float(td.h) == float(own)):
        return rule
    if is_traced(td.h) or process is not rule.chain:
        raise ValueError(
            "td's h was changed by with_h, and no chain is known to have its A: that takes "
            "on-policy TD(0), and an h that is not traced. Sample TD(mrp.with_h(h), value, ...)."
        )
    return Rule(rule.chain.with_h(td.h))


def choose_sampler(td: TD, sampling: str | None, log: Transitions | None) -> Sampler | Problem:
    """Refuses what it can see is wrong. What tracing hides makes every update NaN instead."""
    if sampling not in (None, "markov", "independent", "mean"):
        raise ValueError(f'sampling must be "markov", "independent" or "mean", not {sampling!r}.')
    if sampling == "mean":
        if log is not None:
            raise ValueError("The mean path follows td's own field, so it takes no log.")
        return reduced(Problem.of(td))
    (chain, steps, trace, weights), process = sampled_rule(td), td.process
    lookahead, trace = _unless(steps, 1), _unless(trace, 0)
    independent = sampling == "independent" or (sampling is None and weights is not None)
    if independent and trace is not None and not is_traced(trace):
        raise ValueError(
            f"trace={float(trace):g} carries credit along one trajectory, which independent "
            'samples are not. Pass sampling="markov".'
        )

    scale: Any = None
    if log is not None:
        if not isinstance(log, Transitions):
            raise TypeError(f"log must be a jaxtd.Transitions, not {type(log).__name__}.")
        if weights is not None or (chain is not process and isinstance(process, MRP)):
            raise ValueError(
                "A log fixes which transitions are seen and how often, so td can have neither "
                "weights nor an h changed by with_h."
            )
        source = Replay(log.rows(chain), independent)
    elif independent:
        source = Walk(chain, chain.stationary if weights is None else weights)
    else:
        source = Walk(chain, None)
        scale = None if weights is None else _importance(chain, weights)

    if is_traced(process.irreversibility):
        valid = td.h == process.irreversibility
        valid &= trace == 0 if independent and trace is not None else True
        scale = jnp.where(valid, jnp.ones(chain.moves.size) if scale is None else scale, np.nan)
    return Sampler(source, independent, lookahead, trace, scale)


def _unless(option: Any, default: float) -> Any:
    return option if is_traced(option) or float(option) != default else None


def _importance(chain: MRP, weights: Any) -> Any:
    """weights/μ, which turns visits in proportion to μ into updates in proportion to weights."""
    numpy: Any = jnp if is_traced(weights) else np
    masses, weights = numpy.asarray(chain.stationary), numpy.asarray(weights)
    unseen = (weights > 0) & (masses == 0)
    if numpy is np and unseen.any():
        raise ValueError(
            f"weights is positive on states {listed(np.flatnonzero(unseen), chain.states)}, which "
            'one trajectory does not keep visiting. Pass sampling="independent".'
        )
    return on_device(numpy.where(unseen.any(), np.nan, weights / numpy.where(masses, masses, 1)))
