"""Checks that linear TD converges, as a flow and by mean steps."""

import numpy as np

from ... import plots
from ...processes.mrp import MRP
from ...rules.td import TD
from ...sampling.sample import mean_path
from ...simulation.simulate import simulate
from ...values.linear import Linear, Tabular
from ..fixed_point import fixed_point, linear_convergence
from ..mean_path import mean_path_rate, progress_bound, update_bound
from . import cases
from .findings import Entries, Picture, Row, at_least, at_most, bounded, matches


def flows() -> Entries:
    chain = cases.chain()
    bellman, stationary = (
        np.eye(8) - 0.6 * np.asarray(chain.transitions),
        np.asarray(chain.stationary),
    )
    matrix, drive = stationary[:, None] * bellman, stationary * np.asarray(chain.rewards)
    for result, claim, value, basis in [
        ("(3)", "Tabular TD converges to V*", Tabular(8), np.eye(8)),
        ("(6)", "Linear TD converges to θ*", Linear(cases.features()), cases.features()),
    ]:
        td = TD(chain, value)
        rate, starts = linear_convergence(td), 3 * cases.directions(value.size)
        ts = np.linspace(0, 16 / rate["rate"], 65)
        theta = np.asarray(simulate(td, starts, ts).theta)
        limit = np.linalg.solve(basis.T @ matrix @ basis, basis.T @ drive)
        reached = matches("the end", theta[:, -1], np.tile(limit, (8, 1)), 1e-5)
        yield Row(f"Equation {result}", claim, [reached, bounded(rate, theta, ts)])

    td, points = cases.linear(), cases.directions(3)
    mean = (drive - points @ cases.features().T @ matrix.T) @ cases.features()
    # Central differences are exact, since E is quadratic here.
    ahead, behind = (np.asarray(td.energy(points[:, None] + s * np.eye(3))) for s in (1, -1))
    gradient = np.asarray(td.gradient(points))
    yield Row(
        "Equations (4) and (7)",
        "TD's mean update is −𝒮 + 𝒜, and 𝒮 is the gradient of E",
        [
            matches("−𝒮 + 𝒜", np.asarray(td.skew(points)) - gradient, mean),
            matches("𝒮", gradient, (ahead - behind) / 2),
        ],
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
    assert not callable(alpha)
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


def _mean_updates(chain: MRP, features: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """ḡ at each θ, by the lecture's sum over transitions, which needs neither A nor V*."""
    values = theta @ features.T
    ahead = float(chain.discount) * values @ np.asarray(chain.transitions).T
    return (np.asarray(chain.rewards) + ahead - values) * np.asarray(chain.stationary) @ features
