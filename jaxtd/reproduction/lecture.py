"""The lecture's algorithm and results, and sampled TD beside its flow."""

import jax
import numpy as np

from .. import plots
from ..analysis.lecture.gap import sampling_gap
from ..analysis.lecture.mean_path import mean_path_rate, progress_bound, update_bound
from ..analysis.paper.flows import fixed_point
from ..dynamics.td import TD
from ..plots import marks
from ..plots.canvas import prepared
from ..processes.mrp import MRP
from ..sampling.log import Transitions
from ..sampling.sample import mean_path, sample
from ..simulation.compare import compare
from ..transforms.affine import affine_transform
from ..values.linear import Linear
from . import cases
from .rows import Entries, Picture, Row, at_least, at_most, bounded, matches, near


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


def lemmas() -> Entries:
    problems, points = [cases.linear(seed) for seed in range(12)], 3 * cases.directions(3, 64)
    rests, progress, lengths = [], [], []
    for seed, td in enumerate(problems):
        chain, features, fixed = cases.chain(seed), cases.features(seed), fixed_point(td)
        offsets = fixed - points
        errors = (offsets @ features.T) ** 2 @ np.asarray(chain.stationary)
        updates = _mean_updates(chain, features, np.vstack([fixed, points]))
        rests.append(np.linalg.norm(updates[0]))
        gained = np.sum(offsets * updates[1:], axis=1) / errors
        progress.append([gained.min(), progress_bound(td)["tightest"]])
        lengths.append(np.max(np.linalg.norm(updates[1:], axis=1) / errors**0.5))
    yield Row("Lecture, Claim 1", "ḡ(θ*) = 0", [at_most("‖ḡ(θ*)‖ on 12 chains", rests, 1e-12)])
    yield Row(
        "Lecture, Lemma 2",
        "(θ* − θ)ᵀḡ(θ) ≥ (1 − γ)‖V_θ* − V_θ‖²_D",
        [at_least("least constant on 12 chains with γ = 0.6", progress, 0.4)],
    )
    flipping = TD(MRP([[0, 1], [1, 0]], [1, 1], 0.9), Linear([[1], [-1]]))
    name, needed = "constant needed on two alternating states", update_bound(flipping)["tightest"]
    yield Row(
        "Lecture, Lemma 3",
        "‖ḡ(θ)‖ ≤ 2‖V_θ − V_θ*‖_D, as stated. The last line of the proof drops the 2",
        [at_most(name, needed, 2), at_most("on 12 random chains", lengths, 2)],
        at_most(name, needed, 1),
    )


def mean_rate() -> Entries:
    td = cases.linear()
    claim = mean_path_rate(td, cases.START)
    alpha, fixed = claim["step_size"], claim["fixed_point"]
    run = mean_path(td, cases.START, 1000, alpha, save=1000, average=True)
    theta, squares = np.asarray(run.theta)[0], claim.measure(run.theta)[0]
    updates = _mean_updates(cases.chain(), cases.features(), theta)
    change = np.sum(updates * (alpha**2 * updates - 2 * alpha * (fixed - theta)), axis=1)
    yield Row(
        "Lecture, equation (1)",
        "A mean step changes ‖θ* − θ‖² by −2α(θ* − θ)ᵀḡ + α²‖ḡ‖²",
        [matches("1,000 such changes", np.diff(squares), change[:-1])],
    )
    yield Row(
        "Lecture, Theorem 2",
        "With α = (1 − γ)/4, each mean step shrinks ‖θ* − θ‖² by exp(−ω(1 − γ)²/4)",
        [at_most("largest factor", squares[1:] / squares[:-1], np.exp(-claim["rate"]))],
    )
    offsets = (np.asarray(run.average)[0, 1:] - fixed) @ cases.features().T
    errors = offsets**2 @ np.asarray(cases.chain().stationary)
    ratios = errors / claim["average_bound"](np.arange(1, 1001))
    yield Row(
        "Bhandari, Russo and Singal, Theorem 1",
        "That rate holds over T steps, and ‖V_θ̄ − V_θ*‖²_D ≤ 4‖θ₀ − θ*‖²/(T(1 − γ)²)",
        [bounded(claim, run.theta, run.steps), at_most("largest ratio for θ̄", ratios, 1)],
    )
    yield Picture("lecture-theorem-2", plots.bound(claim, run))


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
    for name, style, label in [("transformed_", marks.nth(0), "$z$"), ("", marks.TD, r"$\theta$")]:
        marks.power_law(right, claim["step_sizes"], claim[f"{name}gaps"][None], style, label)
    marks.plain_ticks(right.xaxis, right.yaxis)
    marks.legend(right, "root mean square over 256 runs")
    yield Picture("sampled-paths", left)


def _mean_updates(chain: MRP, features: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """ḡ at each θ, by the lecture's sum over transitions, which needs neither A nor V*."""
    values = theta @ features.T
    ahead = float(chain.discount) * values @ np.asarray(chain.transitions).T
    return (np.asarray(chain.rewards) + ahead - values) * np.asarray(chain.stationary) @ features
