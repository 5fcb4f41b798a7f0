import jax
import numpy as np
import pytest

import jaxtd
from tests import problems

ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
QUADRATICS = [lambda s, c=c: c * s * s for c in (0.18, 1.5, 0.13, 9)]


def example_claim(h, centre=(0, 0), radius=0.01, **options):
    td, transform = problems.example(h), problems.example_transform(h)
    return jaxtd.nonlinear_bound(td, transform, centre, radius, **options)


def assert_holds(claim, td, starts):
    ts = np.r_[0, np.geomspace(1e-4, 2, 32)] * claim["time"]
    run = jaxtd.simulate(td, starts, ts)
    seen = claim.measure(run.theta)
    np.testing.assert_allclose(seen[:, 0], claim["start_radius"], rtol=1e-6)
    assert np.all(seen <= claim.bound_at(ts))
    assert claim.bound_at(ts[-1]) == pytest.approx(claim.bound)


@pytest.mark.parametrize(
    ("h", "centre", "options"),
    [
        (0.025, (0, 0), {}),
        (0.025, (-0.251, -0.25), {}),
        (0.025, (0, 0), {"alphas": QUADRATICS}),
        (0.1, (0, 0), {"sharp": True}),
    ],
)
@pytest.mark.slow
def test_theorem_4_2_holds_for_the_example_and_is_labelled_an_estimate(h, centre, options):
    claim = example_claim(h, centre, **options)
    stretch = np.eye(2) + problems.example_transform(h).args[0]
    zs = claim["centre"] + claim["start_radius"] * CIRCLE
    assert_holds(claim, problems.example(h), np.linalg.solve(stretch, zs.T).T)
    assert claim.bound < 0.01
    assert claim.estimated
    assert "no proof" in repr(claim).splitlines()[0]


@pytest.mark.slow
def test_delta_is_the_examples_known_remainder_and_rho_its_formula():
    claim = example_claim(0.025, alphas=QUADRATICS, beta=0.5)
    s = 0.01 * 2**0.5  # θ₁ + θ₂ = z₁ + z₂ at its largest
    assert claim["least_delta"] == pytest.approx(0.025**2 * 2**0.5 * (2 * s * s + s), rel=1e-5)
    assert claim["delta_limit"] == pytest.approx(0.5 * 0.13 * (0.18 / 1.5) * 0.01 / 3)
    assert claim["rho"](1e-6) == pytest.approx((1.5 / 0.18 * 1e-6 * 0.03 / 0.5 / 0.13) ** 0.5)


@pytest.mark.slow
def test_delta_includes_the_defect_of_an_inexact_t_at_any_h():
    defects = [
        jaxtd.nonlinear_bound(
            problems.example().with_h(h), problems.example_transform(h / 2), [0, 0], 0.01
        )["least_delta"]
        / h
        for h in (1e-5, 1e-20)
    ]
    edge = 0.01 * np.c_[np.cos(dense := np.linspace(0, 7, 5000)), np.sin(dense)]
    half = np.linalg.norm(problems.example(1).skew(edge), axis=1).max() / 2
    assert defects == pytest.approx([half, half], rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_for_linear_values_the_estimates_are_theorem_3_3s_exact_numbers(seed):
    base = problems.linear(seed)
    td = jaxtd.TD(base.process, base.value, trace=seed / 4).with_h(1e-5)
    exact = jaxtd.linear_bound(td, 1, transformed=False)
    claim = jaxtd.nonlinear_bound(td, None, exact["centre"], 1, key=jax.random.key(seed))
    for name in ("least_delta", "start_radius"):
        assert claim[name] == pytest.approx(exact[name], rel=1e-3)


@pytest.mark.parametrize(
    ("h", "options", "cause"),
    [
        (0.1, {}, "(41)"),
        (0.01, {"radius": 0.3}, "(40)"),
        (0.01, {"centre": (-1 / 16, -3 / 16)}, "stable"),
        (0.01, {"centre": (1, 1)}, "equilibrium"),
        (0.01, {"alphas": [lambda s: s * s, *QUADRATICS[1:]]}, "α₁"),
        (0.01, {"alphas": [*QUADRATICS[:3], lambda s: 1 + s]}, "vanishes at 0"),
        (0.01, {"delta": 1e-12}, "bounds the remainder"),
        (0.5, {}, "θ + T(θ)"),
    ],
)
@pytest.mark.slow
def test_theorem_4_2_names_what_fails_and_gives_no_number(h, options, cause):
    claim = example_claim(h, **options)
    assert cause in claim.failed[0].statement
    assert (claim.bound, claim.results) == (None, {})


@pytest.mark.slow
def test_an_indefinite_s_fails_the_nonlinear_results():
    td = jaxtd.TD(jaxtd.RawProcess([[1, 3], [1, 1]], [0, 0]), problems.example().value)
    for claim in (jaxtd.nonlinear_bound(td, None, [0, 0], 1), jaxtd.tangent_kernel(td, CIRCLE)):
        assert "S is positive definite" in claim.failed[0].statement
