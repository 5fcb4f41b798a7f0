"""Checks of sampled TD: its steps, its gap to the flow, and its finite-time bounds."""

import jax
import numpy as np

from ... import plots
from ...plots import marks
from ...plots.canvas import prepared
from ...plots.legends import legend
from ...sampling.log import Transitions
from ...sampling.sample import sample
from ...simulation.compare import compare
from ...transforms.affine import affine_transform
from ..finite_time import finite_time_bound
from ..sampling_gap import sampling_gap
from . import cases
from .findings import (
    Entries,
    Picture,
    Row,
    at_most,
    bounded,
    matches,
    near,
)

_STEPS = 20_000


def algorithm() -> Entries:
    td, features, random = cases.linear(), cases.features(), np.random.default_rng(0)
    states, rewards = random.integers(8, size=101), random.normal(size=100)
    log = Transitions(states[:-1], rewards, states[1:])
    reached = np.asarray(sample(td, cases.START, 100, 0.1, log=log).theta)[0, -1]

    def by_hand(averaged: bool) -> np.ndarray:
        theta = mean = np.array(cases.START)
        for t, reward in enumerate(rewards):
            here, there, used = *features[states[t : t + 2]], mean if averaged else theta
            theta = theta + 0.1 * (reward + 0.6 * there @ used - here @ used) * here
            mean = (t * mean + theta) / (t + 1)
        return theta

    yield Row(
        "Lecture, Algorithm 1",
        "It takes the TD(0) steps that are analysed. It should use θₜ, not the average θ̄ₜ",
        [matches("θ after 100 logged steps", by_hand(False), reached)],
        matches("θ after 100 logged steps", by_hand(True), reached),
    )


def sampled_flow() -> Entries:
    td, key, horizon = cases.linear(), jax.random.key(0), 20
    transform = affine_transform(td)
    claim = sampling_gap(td, cases.START, horizon, [2e-2, 4e-3, 1e-3], key=key, transform=transform)
    yield Row(
        "Sampled TD and equation (4)",
        "Sampled runs follow the flow, with a gap that shrinks like √α",
        [near("power of α", claim["exponent"], 0.5, 0.05)],
    )
    plain, moved = claim["from_gradient"][-1], claim["transformed_from_gradient"][-1]
    yield Row(
        "Sampled TD, with T applied",
        "T leaves that power alone, and brings the mean run closer to the gradient flow",
        [
            near("power of α", claim["transformed_exponent"], 0.5, 0.05),
            at_most("distance of the mean z, against that of the mean θ:", moved, plain),
        ],
    )
    run = sample(td, np.tile(cases.START, (256, 1)), 1000, horizon / 1000, key=key)
    flow = compare(td, transform, cases.START, run.ts, remainder=False)
    left, middle, right = plots.panels(3)
    plots.sampled_paths(run, flow, parameter=1, ax=left)
    plots.sampled_paths(run, flow, transform, parameter=1, ax=middle)
    prepared(right, r"step size $\alpha$", "gap to the mean flow").set(xscale="log", yscale="log")
    curves = (
        (claim["transformed_gaps"], marks.nth(0), "$z$"),
        (claim["gaps"], marks.TD, r"$\theta$"),
    )
    for gaps, style, label in curves:
        marks.power_law(right, claim["step_sizes"], gaps[None], style, label)
    marks.plain_ticks(right.xaxis, right.yaxis)
    legend(right, "root mean square over 256 runs")
    yield Picture("sampled-paths", left)


def finite_time() -> Entries:
    starts, key, axes = np.tile(cases.START, (256, 1)), jax.random.key(0), plots.panels(3)
    rules = {"a": ("robust", "1/√T"), "b": (1e-3, "0.001"), "c": ("decaying", "O(1/t)")}
    theorems = {
        2: ("independent", 0, "TD(0) on independent samples"),
        3: ("markov", 0, "projected TD(0) on one trajectory"),
        4: ("markov", 0.5, "projected TD(0.5) on one trajectory"),
    }
    for (number, (sampling, trace, setting)), ax in zip(theorems.items(), axes, strict=True):
        td = cases.linear(trace=trace)
        for part, (rule, size) in rules.items():
            claim = finite_time_bound(td, cases.START, _STEPS, rule, sampling=sampling)
            options = claim["options"].copy()
            options["average"] = True  # so that all three parts share one compilation
            run = sample(td, starts, _STEPS, claim["step_size"], key=key, **options)
            theta = np.asarray(run.average if claim["averaged"] else run.theta)
            yield Row(
                f"Bhandari, Russo and Singal, Theorem {number}{part}",
                f"The bound on the mean error of {setting}, with step size {size}",
                [bounded(claim, theta, run.steps)],
            )
            if part == "c":
                plots.bound(claim, run, ax=ax)
                ax.set_title(f"Theorem {number}c", loc="left")
                ax.locator_params(axis="x", nbins=4)
    yield Picture("finite-time-bounds", axes[0])
