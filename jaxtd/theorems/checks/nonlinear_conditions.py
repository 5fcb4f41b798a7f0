"""Checks of what keeps TD stable: the tangent kernel, homogeneity and reversibility."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from ... import plots
from ...plots import marks
from ...plots.canvas import prepared
from ...plots.legends import legend
from ...plots.result_arrays import starts_note
from ...problems import baird, example_4_1, spiral
from ...processes.chains import ring
from ...rules.td import TD
from ...simulation.simulate import simulate
from ...values.formula import Formula
from ...values.linear import Tabular
from ..conditioning import conditioning_test, reversibility_coefficient
from ..fixed_point import linear_convergence
from ..homogeneous import homogeneous_bound
from ..tangent_kernel import tangent_kernel
from . import cases
from .findings import (
    Entries,
    Picture,
    Row,
    at_least,
    at_most,
    bounded,
    in_log_time,
    matches,
    near,
)

_GEOMETRY = "Brandfonbrener and Bruna"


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
    legend(left, starts_note({"": np.asarray(run.ok)}))
    in_log_time(plots.bound(claim, run, ax=right), ts)
    yield Picture("remark-4-3", in_log_time(left, ts))


def geometry() -> Entries:
    ts, axes = np.r_[0, np.geomspace(1e-4, 1e3, 64)], plots.panels(3)
    mixing = np.random.default_rng(0).normal(size=(8, 4))
    starts = 3 * cases.directions(4)
    for linear, name, statement in [
        (0, "homogeneous models", "liminf ‖V‖_μ ≤ ‖(I − γP)V*‖_μ/(1 − γ)"),
        (2, "linear plus homogeneous", "liminf ‖V − ΠV*‖_μ ≤ ‖(I − γP)(V* − ΠV*)‖_μ/(1 − γ)"),
    ]:
        parts = Partial(_linear_and_cubic, mixing, np.arange(4) < linear)
        td = TD(cases.chain(), Formula(parts, 4))
        run, claim = simulate(td, starts, ts), homogeneous_bound(td, starts, linear=linear)
        late = claim.measure(run.theta)[:, ts > 100].min(axis=1)
        found = at_most("least late value, from the worst start,", late, claim.bound_at(ts)[-1])
        yield Row(f"{_GEOMETRY}, {name}", statement, [found])
        in_log_time(plots.bound(claim, run, ax=axes[linear // 2]), ts)

    td, ts = TD(cases.chain(), Formula(_nearly_tabular, 8)), np.linspace(0, 200, 65)
    run = simulate(td, 3 * cases.directions(8), ts)
    claim, rho = conditioning_test(td, run.theta), reversibility_coefficient(td)
    yield Row(
        f"{_GEOMETRY}, conditioning",
        "V converges to V* while the kernel's condition number is below ρ",
        [at_most("condition", claim["condition"], rho), bounded(claim, run.theta, ts)],
    )
    yield Picture("geometry", plots.bound(claim, run, ax=axes[2]))


def divergence() -> Entries:
    td, start, _ = spiral()
    speed = float(np.asarray(td.field(start))[0])
    stop = np.asarray(simulate(td, start, [1.0]).stop_time)[0]
    yield Row(
        "Tsitsiklis and Van Roy's spiral",
        "Nonlinear on-policy TD can blow up, here at t = 1/(2εθ̇₀)",
        [near("the solve stops at", stop, 1 / (0.1 * speed), 1e-5)],
    )
    claim = linear_convergence(baird().td)
    yield Row(
        "Baird's counterexample",
        "Linear off-policy TD can diverge, since S is then not definite",
        [
            near("rate of growth", -claim["asymptotic_rate"], (183 + 23089**0.5) / 1400, 1e-9),
            at_most("least eigenvalue of S at unit diagonal", claim.assumptions[0].value, 0),
        ],
    )


def other_algorithms() -> Entries:
    chain, steps, ratios = cases.chain(), np.arange(1, 21), []
    stationary = np.asarray(chain.stationary)
    for n in range(1, 6):
        power = np.linalg.matrix_power(np.asarray(chain.transitions), n)
        unmixed = np.linalg.norm(stationary[:, None] * (power - stationary), 2)
        floor = 2**0.5 * stationary.min() * (1 - 0.6**n) / (0.6**n * unmixed)
        ratios.append(reversibility_coefficient(TD(chain, Tabular(8), n)) ** 0.5 / floor)
    yield Row(
        "ρ for n-step returns",
        "√ρₙ ≥ √2·μmin(1 − γⁿ)/(γⁿ‖D(Pⁿ − 1μᵀ)‖)",
        [at_least("least ratio of the sides for n ≤ 5", ratios, 1)],
    )

    lazy, traces = ring(8, 0.1, discount=0.99), np.linspace(0, 1, 21)
    # P is circulant, so each A has the eigenvalues of a function of γP.
    modes = 0.99 * (0.9 + 0.1 * np.exp(2j * np.pi * np.arange(8) / 8))[:, None]
    spectra = np.c_[1 - modes**steps, (1 - modes) / (1 - traces * modes)] / 8
    options = [(n, 0) for n in steps.tolist()] + [(1, trace) for trace in traces.tolist()]
    hs = np.array([float(TD(lazy, Tabular(8), *each).h) for each in options])
    yield Row(
        "n-step TD and TD(λ)",
        "They change only A, and irreversibility need not fall as n or λ grows",
        [
            matches("h on a slow ring", hs, np.abs(spectra.imag).max(axis=0)),
            at_least("h at n = 5 over TD(0)'s", hs[4] / hs[0], 1),
            at_least("h at λ = 0.5 over TD(0)'s", hs[30] / hs[0], 1),
        ],
    )
    axes = plots.panels(2, 2)
    for i, (name, mrp) in enumerate({"slow ring": lazy, "random chain": chain}.items()):
        plots.irreversibility(mrp, steps=steps, ax=axes[2 * i]).set_title(name, loc="left")
        plots.irreversibility(mrp, traces=traces, ax=axes[2 * i + 1])
    yield Picture("irreversibility", axes[0])


def _linear_and_cubic(mixing: Array, linear: Array, theta: Array) -> Array:
    return mixing @ (linear * theta) + (mixing @ (~linear * theta)) ** 3


def _nearly_tabular(theta: Array) -> Array:
    return theta + 0.05 * jnp.sin(theta[::-1])
