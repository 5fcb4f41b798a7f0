"""Checks of the ultimate bounds on ‖z − z*‖, and of the largest h that they allow."""

import jax
import numpy as np

from ... import plots
from ...analysis.linear_td import linear_parts
from ...problems import example_4_1
from ...simulation.simulate import simulate
from ...transforms.affine import affine_transform
from ...transforms.learning import learn_transform
from ..fixed_point import fixed_point
from ..h_limits import h_limits, printed_h_limits
from ..linear_bound import linear_bound
from ..nonlinear_bound import nonlinear_bound
from . import cases
from .findings import (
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

_RHO = "Under (39) to (41), ‖z − z*‖ ≤ ρ(δ) in the end"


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
    factors, size = np.linalg.norm(points + points @ factor.T, axis=1), transform.report.slope
    yield Row(
        "(25) and (26)",
        "T changes distances by a factor between 1 − ‖K₁‖ and 1 + ‖K₁‖",
        [at_least("least factor", factors, 1 - size), at_most("largest", factors, 1 + size)],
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
    distances = [np.linalg.norm(end + np.asarray(shift(end)) - centre) for end, shift in ends]
    yield Row(
        "Section III-A, z*",
        "z* is the image of θ*. It should be the minimiser of E, which is O(h²) away",
        [near("power of h in their distance", slope(hs, distances), 2, 0.05)],
        at_most("their distance", distances[0], 1e-9),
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
        "Up to the h of (35) the remainder is at most δ′. That distances a factor ‖K₁‖/h, here 4",
        [covered(limits["with"])],
        covered(limits["printed"]),
    )


def example_bound() -> Entries:
    axes = plots.panels(2)
    for h, sharp, ax in zip((0.025, 0.1), (False, True), axes, strict=True):
        td, _, transform = example_4_1(h)
        claim = nonlinear_bound(td, transform, [0, 0], 0.01, sharp=sharp)
        jacobian, ts = np.eye(2) + h * np.array([[-1, 1], [1, -1]]), cases.times_past(claim, 0.01)
        run = simulate(td, np.linalg.solve(jacobian, cases.edge(claim).T).T, ts)
        yield Row(
            f"{claim.name}, for Example 4.1",
            f"{_RHO}, with r = 0.01 and h = {h}",
            [bounded(claim, run.theta, ts)],
        )
        plots.bound(claim, run, ax=ax).set_title(f"$h = {h}$", loc="left")
        in_log_time(ax, ts).set_ylim(1e-8, 0.03)  # Lower down, only the solver's error shows.
    yield Picture("theorem-4-2-example", axes[0])


def learned_bound() -> Entries:
    td, centre = cases.narrow()
    points = centre + 0.1 * np.random.default_rng(0).normal(size=(1024, len(centre)))
    learned = learn_transform(td, points, key=jax.random.key(0), objective="residual", effort=0.1)
    axes, h = plots.panels(2), float(td.h) / 10
    for sharp, ax in zip((False, True), axes, strict=True):
        trial = nonlinear_bound(td.with_h(h), learned.with_h(h), centre, 0.05, sharp=sharp)
        # The sharpened ρ is linear in δ, so a smaller h can bring it inside the ball of starts.
        small = h / (100 if sharp else 10) * trial["delta_limit"] / trial["least_delta"]
        scaled, transform = td.with_h(small), learned.with_h(small)
        claim = nonlinear_bound(scaled, transform, centre, 0.05, sharp=sharp)
        ts = cases.times_past(claim, 0.1)
        run = simulate(scaled, transform.inverse(cases.edge(claim)), ts, rtol=1e-11, atol=1e-13)
        yield Row(
            f"{claim.name}, for a learned T",
            f"{_RHO}, for a network with 9 weights on 32 states, r = 0.05 and h = {small:.2g}, "
            f"where the chain's own h is {float(td.h):.2g}. δ includes T's residual",
            [bounded(claim, run.theta, ts)],
        )
        plots.bound(claim, run, ax=ax).set_title(f"$h$ = {small:.2g}", loc="left")
        in_log_time(ax, ts).set_ylim(1e-14, 0.2)
    yield Picture("theorem-4-2-learned", axes[0])


def energy_offset() -> Entries:
    td = cases.linear().with_h(1e-5)
    claim = nonlinear_bound(td, None, linear_bound(td, 1)["centre"], 1)
    sizes, (low, high, *_) = np.geomspace(0.01, 1, 7), claim["alphas"]
    steps = np.r_[0, sizes][:, None] * cases.directions(3)
    least, *energies = np.asarray(td.energy(claim["centre"] + steps))
    energies, slack = np.array(energies), 1 + 1e-6
    lower, upper = np.array([(low(size), high(size)) for size in sizes]).T
    yield Row(
        "Theorem 4.2, condition (39)",
        "α₁ ≤ E(z) ≤ α₂. Unless V* can be represented, E(z) should be E(z) − E(z*)",
        [
            at_most("largest (E − E(z*))/α₂", (energies - least) / upper, slack),
            at_most("largest α₁/(E − E(z*))", lower / (energies - least), slack),
        ],
        at_most("any α₂ is 0 at z*, where E is", least, high(0)),
    )
