"""The paper's Theorem 4.2, Remark 4.3 and Proposition 5.2."""

import jax
import jax.numpy as jnp
import numpy as np

from .. import plots
from ..analysis.diagnose import diagnose
from ..analysis.paper.kernel import tangent_kernel
from ..analysis.paper.linear_bound import linear_bound
from ..analysis.paper.nonlinear_bound import nonlinear_bound
from ..analysis.paper.operators import classify_operator, right_inverse
from ..dynamics.regions import Box
from ..plots import marks
from ..plots.canvas import prepared
from ..problems import example_4_1
from ..simulation.simulate import simulate
from ..transforms.learning import learn_transform
from . import cases
from .rows import Entries, Finding, Picture, Row, at_most, bounded, in_log_time, matches

_RHO = "Under (39) to (41), ‖z − z*‖ ≤ ρ(δ) in the end"


def example_bound() -> Entries:
    axes = plots.panels(2)
    for h, sharp, ax in zip((0.025, 0.1), (False, True), axes, strict=True):
        td, _, transform = example_4_1(h)
        claim = nonlinear_bound(td, transform, [0, 0], 0.01, sharp=sharp)
        stretch, ts = np.eye(2) + h * np.array([[-1, 1], [1, -1]]), cases.times_past(claim, 0.01)
        run = simulate(td, np.linalg.solve(stretch, cases.edge(claim).T).T, ts)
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
            f"where the chain's own h is {float(td.h):.2g}. δ includes T's defect",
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
    yield Row(
        "Theorem 4.2, condition (39)",
        "α₁ ≤ E(z) ≤ α₂. Unless V* can be represented, E(z) should be E(z) − E(z*)",
        [
            at_most("largest (E − E(z*))/α₂", (energies - least) / high(sizes), slack),
            at_most("largest α₁/(E − E(z*))", low(sizes) / (energies - least), slack),
        ],
        at_most("any α₂ is 0 at z*, where E is", least, high(0)),
    )


def kernel() -> Entries:
    td, start, _ = example_4_1()
    ts = np.r_[0, np.geomspace(1e-4, 10, 64)]
    run = simulate(td, start + cases.directions(2) / 2, ts)
    claim = tangent_kernel(td, run.theta)
    varying = (4 * np.asarray(run.theta).sum(axis=-1) + 1) ** 2
    yield Row(
        "Remark 4.3",
        "‖∇E‖² ≤ 2λmax(S)·E·‖∇V∇Vᵀ‖ along Example 4.1's trajectories",
        [
            bounded(claim, run.theta, ts),
            matches("the kernel's determinant", claim["spectrum"].prod(axis=-1), varying),
        ],
    )
    left, right = plots.panels(2)
    prepared(left, "time $t$", "eigenvalues of the tangent kernel").set_yscale("log")
    for i, label in enumerate(["largest", "least"]):
        marks.band(left, ts, claim["spectrum"][..., i], marks.nth(i), label)
    marks.legend(left)
    in_log_time(plots.bound(claim, run, ax=right), ts)
    yield Picture("remark-4-3", in_log_time(left, ts))


def operators() -> Entries:
    kind = classify_operator(unknowns=2, equations=2, variables=2)["kind"]
    found = diagnose(cases.tabular([[1, 0.1], [-0.1, 1]]), Box(-3, 3))
    yield Row(
        "Proposition 5.2, case 1",
        "A determined system such as (37) has no universal inverse: some 𝒜 has no smooth T",
        [
            Finding(f"(37) is {kind}", kind == "determined"),
            Finding(f"for S = I it is {found.verdict}", found.verdict == "obstructed"),
        ],
    )
    random = np.random.default_rng(0)
    a, b, mixing = (random.normal(size=shape) for shape in [(2, 9), (2, 2, 9), (2, 2, 9, 2)])
    claim = right_inverse(
        lambda x: jnp.cos(a * x[0]), lambda x: b + jnp.sin(mixing @ x), jnp.exp, cases.directions(2)
    )
    yield Row(
        "Proposition 5.2, case 2",
        "For q > n(m + 1) + m, a solution of (44) and (45) solves L(y) = g",
        [
            at_most(
                "relative residual on substitution, at q = 9, m = n = 2", claim["residual"], 1e-9
            )
        ],
    )
