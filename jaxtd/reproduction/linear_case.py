"""The paper's results for tabular and linear values, in Sections I and III."""

import numpy as np

from .. import plots
from ..analysis.linear import linear_parts
from ..analysis.paper.flows import fixed_point, linear_convergence
from ..analysis.paper.h_limits import h_limits, printed_h_limits
from ..analysis.paper.linear_bound import linear_bound
from ..dynamics.td import TD
from ..simulation.simulate import simulate
from ..transforms.affine import affine_transform
from ..values.linear import Linear, Tabular
from . import cases
from .rows import (
    Entries,
    Finding,
    Picture,
    Row,
    at_least,
    at_most,
    bounded,
    in_log_time,
    matches,
    near,
    slope,
)


def flows() -> Entries:
    chain = cases.chain()
    bellman, masses = np.eye(8) - 0.6 * np.asarray(chain.transitions), np.asarray(chain.stationary)
    matrix, drive = masses[:, None] * bellman, masses * np.asarray(chain.rewards)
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


def existence() -> Entries:
    td = cases.linear()
    values, basis = np.linalg.eigh(np.asarray(td.symmetric.matrix()))
    whitened = TD(td.process, Linear(basis / values**0.5 @ basis.T))
    left = affine_transform(whitened, least_squares=True).report.residual
    yield Row(
        "Proposition 3.1",
        "Under (17) an affine T solves (9), and for Φ = S^(−½) none does",
        [_solves([td]), at_least("least relative residual for that Φ", left, 0.1)],
    )
    problems = [cases.linear(seed) for seed in range(12)]
    gaps = [np.diff(np.linalg.eigvalsh(linear_parts(each).symmetric)) for each in problems]
    yield Row(
        "Lemma 3.2",
        "Distinct eigenvalues of ΦᵀSΦ are enough for (17)",
        [at_least("least gap on 12 random chains", gaps, 1e-6), _solves(problems)],
    )

    similar, solvable = [], []
    for diagonal, inside in [((1, 2, 3), 0.1), ((1, 1, 3), 0.1), ((1, 1, 3), 0), ((2, 2, 2), 0)]:
        upper, symmetric = np.array([[0, inside, 0.2], [0, 0, 0.3], [0, 0, 0]]), np.diag(diagonal)
        block = np.block([[symmetric, upper - upper.T], [0 * upper, symmetric]])
        # It is similar to a diagonal matrix exactly if its minimal polynomial has simple roots.
        product = np.eye(6)
        for value in set(diagonal):
            product = product @ (block - value * np.eye(6))
        similar.append(np.abs(product).max() < 1e-12)
        nearest = affine_transform(cases.tabular(symmetric + upper - upper.T), least_squares=True)
        solvable.append(nearest.report.residual < 1e-12)
    yield Row(
        "Lemma 5.1",
        "MX − XM = W has a solution exactly if the two block matrices are similar",
        [
            near("similar pairs among 4", sum(similar), 2, 0),
            near("cases where solvability differs", np.not_equal(similar, solvable).sum(), 0, 0),
        ],
    )


def ultimate_bound() -> Entries:
    td = cases.linear()
    td = td.with_h(h_limits(td, 1)["with"] / 4)
    claim = linear_bound(td, 1)
    ts = cases.times_past(claim, 0.1)
    run = simulate(td, affine_transform(td).inverse(cases.edge(claim)), ts)
    yield Row(
        "Theorem 3.3",
        "Under (24), ‖z − z*‖ ≤ (δ/β)√(λmax³/λmin⁵) after the time T",
        [bounded(claim, run.theta, ts)],
    )
    direct = claim["direct_curve"](ts)
    yield Row(
        "Theorem 3.3, direct bound",
        "The flow itself gives the tighter limit δ/λmin",
        [
            at_most("δ/λmin", claim["direct_bound"], claim.bound or np.nan),
            at_most("largest ratio to that bound", (claim.measure(run.theta) / direct)[:, 1:], 1),
        ],
    )
    ax = plots.panels()[0]
    ax.plot(ts, direct, "k:", label="direct bound")
    yield Picture("theorem-3-3", in_log_time(plots.bound(claim, run, ax=ax), ts))


def linear_remainder() -> Entries:
    td, points = cases.linear(), cases.directions(3)
    transform, fixed, h = affine_transform(td), fixed_point(td), float(td.h)
    factor = (np.asarray(transform(np.eye(3))) - np.asarray(transform(np.zeros(3)))).T
    stretch, size = np.linalg.norm(points + points @ factor.T, axis=1), transform.report.slope
    yield Row(
        "(25) and (26)",
        "T changes distances by a factor between 1 − ‖K₁‖ and 1 + ‖K₁‖",
        [at_least("least factor", stretch, 1 - size), at_most("largest", stretch, 1 + size)],
    )
    exact, skew = td.remainder(transform, points), np.asarray(td.skew(points))
    yield Row(
        "Section III-A, the remainder",
        "For linear values R^h is ΦᵀΩΦ(θ − θ*). It should be K₁𝒜(θ)/h²",
        [matches("R^h", skew @ factor.T / h**2, exact)],
        matches("R^h", (points - fixed) @ linear_parts(td).skew.T, exact),
    )
    hs, centre = h / np.array([1, 10, 100]), linear_bound(td, 1)["centre"]
    ends = [(fixed_point(td.with_h(each)), transform.with_h(each)) for each in hs]
    misses = [np.linalg.norm(end + np.asarray(shift(end)) - centre) for end, shift in ends]
    yield Row(
        "Section III-A, z*",
        "z* is the image of θ*. It should be the minimiser of E, which is O(h²) away",
        [near("power of h in their distance", slope(hs, misses), 2, 0.05)],
        at_most("their distance", misses[0], 1e-9),
    )


def largest_h() -> Entries:
    without, transformed = printed_h_limits()
    limits = h_limits(cases.tabular([[1, 0.1], [-0.1, 2]]), 1, delta=0.1)
    yield Row(
        "(34) and (35)",
        "With ‖K₁‖ = h and δ/(r‖ΦᵀΩΦ‖) = 0.1, T raises the largest h from 0.1 to 0.222",
        [
            near("(34) on such a problem", limits["without"], without, 1e-9),
            near("root of (35)", transformed, 0.222, 5e-4),
            near("corrected limit on that problem", limits["with"], transformed, 1e-9),
        ],
    )
    td = cases.tabular([[1, 0.1], [-0.1, 1.25]])
    limits = h_limits(td, 1, delta=0.1)

    def covered(h: float) -> Finding:
        size = h * limits["slope"]
        ratio = linear_bound(td.with_h(h), 1 + size)["least_delta"] / (0.1 * (1 - size))
        return at_most(f"h = {h:.4g}, where the remainder over δ′ is", ratio, 1 + 1e-6)

    yield Row(
        "(30), (31) and (35)",
        "Up to the h of (35) the remainder is at most δ′. That misses a factor ‖K₁‖/h, here 4",
        [covered(limits["with"])],
        covered(limits["printed"]),
    )


def _solves(problems: list[TD]) -> Finding:
    points = cases.directions(3)
    errors = [
        np.linalg.norm(td.residual(affine_transform(td), points)) / np.linalg.norm(td.skew(points))
        for td in problems
    ]
    return at_most("relative residual of (9)", errors, 1e-9)
