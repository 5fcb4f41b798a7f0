import jax
import jax.numpy as jnp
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
def test_theorem_4_2_holds_for_the_example_and_is_labelled_an_estimate(h, centre, options):
    claim = example_claim(h, centre, **options)
    stretch = np.eye(2) + problems.example_transform(h).args[0]
    zs = claim["centre"] + claim["start_radius"] * CIRCLE
    assert_holds(claim, problems.example(h), np.linalg.solve(stretch, zs.T).T)
    assert claim.bound < 0.01
    assert claim.estimated
    assert "no proof" in repr(claim).splitlines()[0]


def test_delta_is_the_examples_known_remainder_and_rho_its_formula():
    claim = example_claim(0.025, alphas=QUADRATICS, beta=0.5)
    s = 0.01 * 2**0.5  # θ₁ + θ₂ = z₁ + z₂ at its largest
    assert claim["least_delta"] == pytest.approx(0.025**2 * 2**0.5 * (2 * s * s + s), rel=1e-5)
    assert claim["delta_limit"] == pytest.approx(0.5 * 0.13 * (0.18 / 1.5) * 0.01 / 3)
    assert claim["rho"](1e-6) == pytest.approx((1.5 / 0.18 * 1e-6 * 0.03 / 0.5 / 0.13) ** 0.5)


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
def test_theorem_4_2_names_what_fails_and_gives_no_number(h, options, cause):
    claim = example_claim(h, **options)
    assert cause in claim.failed[0].statement
    assert (claim.bound, claim.results) == (None, {})


def test_an_indefinite_s_fails_the_nonlinear_results():
    td = jaxtd.TD(jaxtd.RawProcess([[1, 3], [1, 1]], [0, 0]), problems.example().value)
    for claim in (jaxtd.nonlinear_bound(td, None, [0, 0], 1), jaxtd.tangent_kernel(td, CIRCLE)):
        assert "S is positive definite" in claim.failed[0].statement


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_inequality_holds_for_networks(seed):
    td, theta = problems.network(seed, states=4, inputs=2, width=3)
    td = jaxtd.TD(td.process, td.value, steps=seed + 1)
    points = theta + np.random.default_rng(seed).normal(size=(2, 8, 13))
    points[1, -1] = np.nan
    claim = jaxtd.tangent_kernel(td, points)
    ratios = claim.measure(points).ravel()
    assert np.all((ratios[:-1] > 0) & (ratios[:-1] <= claim.bound))
    assert np.isnan(ratios[-1])


def test_the_kernels_spectrum_is_the_examples_and_the_second_line_needs_its_alpha():
    td = problems.example()
    claim = jaxtd.tangent_kernel(td, CIRCLE)
    expected = np.sort(np.c_[(4 * CIRCLE.sum(axis=1) + 1) ** 2, np.ones(16)])[:, ::-1]
    np.testing.assert_allclose(claim["spectrum"], expected)
    np.testing.assert_allclose(claim["gradient_squared"], np.sum(td.gradient(CIRCLE) ** 2, axis=1))
    largest = (3 + 5**0.5) / 2
    np.testing.assert_allclose(claim["limit"], 2 * largest * td.energy(CIRCLE) * expected[:, 0])
    options = {"alpha": QUADRATICS[1], "centre": [0, 0]}
    near = jaxtd.tangent_kernel(td, 0.01 * CIRCLE, **options)
    assert np.all(near["gradient_squared"] <= near["limit"])
    assert not jaxtd.tangent_kernel(td, CIRCLE, **options).applies


@pytest.mark.parametrize(
    ("unknowns", "kind", "answer"),
    [
        (1, "overdetermined", "no"),
        (2, "determined", "no"),
        (8, "underdetermined", "undecided"),
        (9, "underdetermined", "yes"),
    ],
)
def test_operators_are_classified_by_their_counts(unknowns, kind, answer):
    claim = jaxtd.classify_operator(unknowns, equations=2, variables=2)
    assert (claim["kind"], claim["universal_inverse"]) == (kind, answer)
    assert claim.applies == (answer == "yes")


def test_the_underdetermined_solution_passes_substitution_by_finite_differences():
    random = np.random.default_rng(0)
    a0, b0, b1 = (random.normal(size=shape) for shape in [(2, 9), (2, 2, 9), (2, 2, 9, 2)])
    a, b, g = (lambda t: jnp.cos(a0 * t[0])), (lambda t: b0 + jnp.sin(b1 @ t)), jnp.exp
    claim, point = jaxtd.right_inverse(a, b, g, CIRCLE), np.array([0.3, -0.7])
    y = claim["solution"]
    slopes = np.array([(y(point + step) - y(point - step)) / 2e-5 for step in 1e-5 * np.eye(2)])
    applied = a(point) @ y(point) + np.einsum("imq,iq->m", b(point), slopes)
    np.testing.assert_allclose(applied, g(point), rtol=1e-6)
    assert claim["residual"] < 1e-12


def test_a_determined_or_degenerate_operator_gets_no_solution():
    def ones(unknowns):
        coefficients = (lambda _, s=s: np.ones(s) for s in [(1, unknowns), (1, 1, unknowns), 1])
        return jaxtd.right_inverse(*coefficients, [[0.0]])

    assert "enough unknowns" in ones(1).failed[0].statement
    assert "full rank" in ones(4).failed[0].statement
    with pytest.raises(ValueError, match="shapes"):
        jaxtd.right_inverse(jnp.sin, jnp.sin, jnp.sin, CIRCLE)
