"""Finite-time bounds for sampled linear TD (Bhandari, Russo and Singal, 2018)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array
from numpy.typing import ArrayLike

from ..analysis.claims import Assumption, Claim, SamplingOptions, Schedule, all_met, holds
from ..base.checks import count, positive_number
from ..processes.mrp import MRP
from ..rules.td import TD
from ..values.linear import Linear
from .assumptions import checked_start
from .mixing import mixing_constants, mixing_time
from .on_policy import LinearTD, OnPolicy, linear_td


class _Part(NamedTuple):
    """One part of a theorem. `curve` takes T, and bounds the average's error if `averaged`."""

    assumptions: list[Assumption]
    step_size: float | Schedule
    curve: Callable[[np.ndarray], np.ndarray]
    averaged: bool


def finite_time_bound(
    td: TD,
    start: ArrayLike,
    steps: int,
    step_size: float | str,
    *,
    sampling: str = "markov",
    radius: float | None = None,
) -> Claim:
    """Bhandari, Russo and Singal's bound on the mean error of `sample` after T = `steps` steps.

    It bounds E‖θ_T − θ*‖², or, where the result `averaged` is true, E‖V_θ̄ − V_θ*‖²_D for the
    running mean θ̄. Then measure `run.average`, not `run.theta`. The run that it speaks of is
    `sample(td, starts, steps, claim["step_size"], key=key, **claim["options"])`.

    Args:
        step_size: a constant α, `"robust"` for 1/√T, or `"decaying"` for the theorem's 1/t rule.
        sampling: `"independent"` for TD(0), or `"markov"` for projected TD(0) or TD(λ).
        radius: that of the projection, with Markov sampling. By default max(‖θ₀‖, ‖θ*‖).

    Facts: `omega`, `fixed_point`, and either `variance` (σ² = E‖g_t(θ*)‖²) or `mixing` (pairs
    (m, q) with TV ≤ mqᵗ, of which the best is used).
    """
    assumptions, found = linear_td(td)
    theta, steps = checked_start(td, start), count("steps", steps)
    if sampling not in ("markov", "independent"):
        raise ValueError(f'sampling must be "markov" or "independent", not {sampling!r}.')
    if not isinstance(step_size, str):
        step_size = positive_number("step_size", step_size)
    elif step_size not in ("robust", "decaying"):
        raise ValueError(f'step_size must be a number, "robust" or "decaying", not {step_size!r}.')
    radius = None if radius is None else positive_number("radius", radius)
    markov, name = sampling == "markov", f"{sampling.capitalize()} sampling bound"
    if found is None:
        return Claim(name, assumptions)

    policy, linear = found
    facts: dict[str, object] = {"omega": linear.omega, "fixed_point": linear.fixed_point}
    assumptions += [linear.bounded_features, linear.full_rank]
    assumptions.append(Assumption("the returns take one step", policy.steps, "≤", 1))
    if not markov:
        assumptions.append(Assumption("there is no trace", policy.trace, "≤", 0))
        assumptions.append(holds("there is no projection", radius is None))
    if td.process is not policy.chain:
        own = float(td.h) == float(td.process.irreversibility)
        assumptions.append(holds("h is the algorithm's own", own))
    if not all_met(assumptions):
        return Claim(name, assumptions, facts=facts)

    chain, first = td.experience().target, float(linear.squared_distance(theta))
    if markov:
        longest = float(np.linalg.norm([theta, linear.fixed_point], axis=1).max())
        radius = radius or longest or 1.0
        assumptions += _markov_assumptions(chain, linear, longest, radius)
        if not all_met(assumptions):
            return Claim(name, assumptions, facts=facts)
        facts["mixing"] = mixing = mixing_constants(chain)
        assumptions.append(holds("the chain mixes within 2⁴⁰ steps", len(mixing)))
        if not all_met(assumptions):
            return Claim(name, assumptions, facts=facts)
        policy = policy._replace(chain=chain)
        part = _markov(policy, linear.omega, mixing, radius, first, steps, step_size)
    else:
        facts["variance"] = variance = _variance(td, chain, linear.fixed_point)
        gap = 1 - policy.contraction
        part = _independent(gap, linear.omega, variance, first, steps, step_size)
    options: SamplingOptions = {"sampling": sampling, "radius": radius, "average": part.averaged}
    return Claim(
        name,
        assumptions + part.assumptions,
        "‖V_θ̄ − V_θ*‖²_D" if part.averaged else "‖θ − θ*‖²",
        part.curve(np.asarray(steps, float)),
        results={"step_size": part.step_size, "options": options, "averaged": part.averaged},
        facts=facts,
        curve=part.curve,
        observe=linear.value_error if part.averaged else linear.squared_distance,
        size=td.value.size,
        clock="step",
        sense="mean",
    )


def _independent(
    gap: float, omega: float, variance: float, first: float, steps: int, rule: float | str
) -> _Part:
    rate = gap * omega
    if not isinstance(rule, str):
        small = Assumption("α ≤ ω(1 − γ)/8", rule, "≤", rate / 8)
        floor = 2 * rule * variance / rate
        return _Part([small], rule, lambda t: np.exp(-rule * rate * t) * first + floor, False)
    if rule == "robust":
        long = Assumption("T ≥ 64/(1 − γ)²", steps, "≥", 64 / gap**2)
        bound = (first + 2 * variance) / (steps**0.5 * gap)
        return _Part([long], steps**-0.5, lambda t: np.where(t == steps, bound, np.nan), True)
    delay = 16 / (gap * rate)
    scale = max(8 * variance / rate**2, delay * first)
    return _Part([], _decaying(2 / rate, delay), lambda t: scale / (delay + t), False)


def _markov(
    policy: OnPolicy,
    omega: float,
    mixing: np.ndarray,
    radius: float,
    first: float,
    steps: int,
    rule: float | str,
) -> _Part:
    transitions, gap = policy.chain.host_moves(), 1 - policy.contraction
    rate, decay = gap * omega, float(policy.chain.discount) * policy.trace
    possible = (transitions.probability > 0) & (policy.stationary[transitions.source] > 0)
    reward = np.abs(np.asarray(policy.chain.move_rewards)[possible]).max()
    base, robust, constant, decaying = (13, 28, 24, 52) if policy.trace else (9, 12, 12, 24)

    def tau(level: np.ndarray | float) -> np.ndarray:
        trace_time = mixing_time(np.array([[1, decay]]), level) if decay else 0
        return np.maximum(mixing_time(mixing, level), trace_time)

    def noise(factor: int, level: np.ndarray | float) -> np.ndarray:
        return ((reward + 2 * radius) / (1 - decay)) ** 2 * (base + factor * tau(level))

    if not isinstance(rule, str):
        wait = 2 * tau(rule) if policy.trace else -1
        assumptions = [Assumption("α < 1/(2ω(1 − κ))", rule, "<", 1 / (2 * rate))]
        assumptions += [Assumption("T > 2τ(α)", steps, ">", wait)] * bool(policy.trace)
        floor = rule * noise(constant, rule) / (2 * rate)

        def curve(t: np.ndarray) -> np.ndarray:
            return np.where(t > wait, np.exp(-2 * rule * rate * t) * first + floor, np.nan)

        return _Part(assumptions, rule, curve, False)
    if rule == "robust":
        bound = (first + noise(robust, steps**-0.5)) / (2 * steps**0.5 * gap)
        return _Part([], steps**-0.5, lambda t: np.where(t == steps, bound, np.nan), True)

    def falling(t: np.ndarray) -> np.ndarray:
        t = np.where(t >= 1, t, np.nan)
        return noise(decaying, 1 / (rate * (t + 1))) * (1 + np.log(t)) / (t * gap * rate)

    return _Part([], _decaying(1 / rate, 1), falling, True)


def _markov_assumptions(
    chain: MRP, linear: LinearTD, longest: float, radius: float
) -> list[Assumption]:
    ending = chain.host_moves().rates()[1].max()
    return [
        Assumption("no episode ends, so that runs start from μ", ending, "≤", 0),
        Assumption("the chain is aperiodic", chain.period, "≤", 1),
        holds("every parameter is used by a state with μ(s) > 0", linear.moving.all()),
        Assumption("the ball holds θ₀ and θ*", longest, "≤", radius),
    ]


def _variance(td: TD, chain: MRP, theta: np.ndarray) -> float:
    transitions, values, lengths = chain.host_moves(), theta, np.ones(chain.moves.size)
    if isinstance(td.value, Linear):
        features = np.asarray(td.value.features)
        values, lengths = features @ theta, np.sum(features**2, axis=1)
    next_values = float(chain.discount) * ~transitions.ends * values[transitions.target]
    errors = np.asarray(chain.move_rewards) + next_values - values[transitions.source]
    return float(
        transitions.by_source(transitions.probability * errors**2)
        @ (np.asarray(chain.stationary) * lengths)
    )


def _decaying(scale: float, delay: float) -> Schedule:
    """t -> scale/(delay + t). Its numbers are arrays, so new ones compile nothing."""
    return Partial(_quotient, np.asarray(scale, float), np.asarray(delay, float))


def _quotient(scale: Array, delay: Array, step: Array) -> Array:
    return scale / (delay + step)
