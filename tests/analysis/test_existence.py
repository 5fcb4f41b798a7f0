import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import sympy
from jax.tree_util import Partial

import jaxtd
from jaxtd._linalg.monomials import monomials
from jaxtd.analysis.homological import bracket_matrix
from tests import problems

BOX = jaxtd.Box([-1.5, -1], [1.5, 3.5])
SMALL = jaxtd.Box(-0.1, 0.1)


def quadratic_values(coefficients, theta):
    x, y = theta
    return coefficients @ jnp.array([x, y, x * x, x * y, y * y])


def quadratic(coefficients, symmetric, skew, true_values=(0, 0, 0)):
    """Three states and two parameters. Every such problem shares one compilation."""
    skew = np.array([[0, skew[0], skew[1]], [0, 0, skew[2]], [0, 0, 0]])
    process = jaxtd.RawProcess(np.diag(symmetric) + skew - skew.T, true_values)
    function = Partial(quadratic_values, jnp.array(coefficients, float))
    return jaxtd.TD(process, jaxtd.Formula(function, 2))


def whitened(true_values=(1, 1)):
    return jaxtd.TD(jaxtd.RawProcess([[1, 0.1], [-0.1, 1]], true_values), jaxtd.Tabular(2))


@pytest.mark.slow
def test_the_example_has_its_three_equilibria():
    found = jaxtd.equilibria(problems.example(), BOX, flow="gradient")
    np.testing.assert_allclose(found.theta, [[-1 / 4] * 2, [-1 / 16, -3 / 16], [0, 0]], atol=1e-13)
    minimum = [-(3 + 5**0.5) / 2, -(3 - 5**0.5) / 2]
    np.testing.assert_allclose(found.eigenvalues, [minimum, [-0.5, 1], minimum], atol=1e-12)
    assert found.stability == ("stable", "saddle", "stable")
    assert found.isolated.all()
    assert not found.complete
    assert len(jaxtd.equilibria(problems.example(), jaxtd.Box(1, 2))) == 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_tds_equilibria_agree_with_scipy_for_any_key(seed):
    td = problems.example(0.3)
    found = jaxtd.equilibria(td, BOX, key=jax.random.key(seed))
    saddle = scipy.optimize.fsolve(td.field, [-0.06, -0.19], xtol=1e-12)
    np.testing.assert_allclose(found.theta, [[-1 / 4] * 2, saddle, [0, 0]], atol=1e-9)


@pytest.mark.slow
def test_a_vast_box_neither_merges_equilibria_nor_takes_in_distant_ones():
    assert len(jaxtd.equilibria(problems.example(), jaxtd.Box(-1e6, 1e6))) == 3
    assert len(jaxtd.equilibria(whitened(), jaxtd.Box([2, -1e8], [3, 1e8]))) == 0


@pytest.mark.slow
def test_minima_of_a_wide_network_are_samples_of_a_continuum():
    td, theta = problems.network(states=4, inputs=2, width=3)
    found = jaxtd.equilibria(td, theta + 0.1 * np.random.default_rng(0).normal(size=(4, 13)))
    assert len(found) == 4
    assert set(found.stability) == {"marginal"}
    assert not found.isolated.any()
    np.testing.assert_allclose(np.abs(found.eigenvalues[:, 4:]), 0, atol=1e-10)
    np.testing.assert_allclose(td.energy(found.theta), 0, atol=1e-20)


@pytest.mark.slow
def test_a_multiple_root_is_not_called_isolated_and_decides_nothing():
    td = quadratic([[0, 0, 1, 0, 0], [0, 1, 0, 0, 0], [0] * 5], [1, 2, 1], [0.1, 0, 0])
    report = jaxtd.diagnose(td, SMALL)
    assert report.equilibria.stability == ("marginal",)
    assert report.verdict == "undetermined"
    assert "degenerate" in report.reason


def test_linear_equilibria_are_exact_and_a_line_of_them_can_cross_the_box():
    td = problems.linear()
    found = jaxtd.equilibria(td, jaxtd.Box(-50, 50))
    np.testing.assert_allclose(td.field(found.theta), np.zeros((1, 3)), atol=1e-13)
    assert found.complete
    line = jaxtd.TD(jaxtd.RawProcess([[1]], [2]), jaxtd.Linear([[1, 1]]))
    assert jaxtd.equilibria(line, jaxtd.Box([4, -3], [6, 0])).stability == ("marginal",)
    assert len(jaxtd.equilibria(line, jaxtd.Box(4, 6))) == 0


def test_the_bracket_matrix_is_the_bracket():
    random, variables = np.random.default_rng(0), sympy.Matrix(sympy.symbols("x y"))
    gradient, shift = random.integers(-3, 4, (10, 2)), random.integers(-3, 4, (6, 2))
    gradient[0] = 0
    terms = sympy.Matrix([variables[0] ** a * variables[1] ** b for a, b in monomials(2, 3)])
    s, t = sympy.Matrix(gradient).T * terms, sympy.Matrix(shift).T * terms[:6, :]
    exact = [
        part.as_poly(*variables) for part in t.jacobian(variables) * s - s.jacobian(variables) * t
    ]
    expected = [int(part.coeff_monomial(term)) for term in terms[:6] for part in exact]
    assert (bracket_matrix(gradient, 2) @ shift.ravel()).tolist() == expected


@pytest.mark.slow
def test_the_example_resonates_at_its_saddle_but_nothing_is_excited():
    report = jaxtd.diagnose(problems.example(), BOX)
    assert report.verdict == "exists"
    assert {term.exponents for term in report.resonances if term.degree == 4} == {(2, 2), (1, 3)}
    assert not report.excited
    assert report.singular_h == pytest.approx(0.5)
    assert report.complex_h[[0, 2]] == pytest.approx(5**0.5 / 2)


@pytest.mark.slow
def test_the_pde_stays_solvable_after_the_eigenvalues_turn_complex():
    td = problems.example(2)
    assert np.imag(jaxtd.equilibria(td, SMALL).eigenvalues).any()
    assert jaxtd.diagnose(td, BOX).verdict == "exists"


@pytest.mark.slow
def test_passing_every_local_test_is_not_called_existence():
    value = jaxtd.Formula(lambda theta: theta + 0.4 * jnp.sin(theta[::-1]), 2)
    td = jaxtd.TD(problems.example().process, value)
    report = jaxtd.diagnose(td, jaxtd.Box(-2, 2))
    assert (report.verdict, len(report.equilibria), report.excited) == ("undetermined", 1, ())
    for factor, expected in [(0.999, False), (1.001, True)]:
        spectrum = jaxtd.equilibria(td.with_h(factor * report.complex_h[0]), SMALL).eigenvalues
        assert np.imag(spectrum).any() == expected


@pytest.mark.slow
def test_a_model_that_cannot_fit_is_obstructed_at_degree_one():
    td = quadratic(np.eye(3, 5) + np.eye(3, 5, 2), [1, 2.3, 1], [0.1, 0.2, 0.05], [0, 0, -1])
    report = jaxtd.diagnose(td, jaxtd.Box(-1, 1))
    assert report.verdict == "obstructed"
    # The obstruction is the first-order change of TD's eigenvalues with h.
    step, h = 1e-6, float(td.h)
    before, after = (
        jaxtd.equilibria(td.with_h(x), jaxtd.Box(-1, 1)).eigenvalues for x in (0, step)
    )
    change = h * np.abs(after - before)[0, ::-1] / step
    assert [term.size for term in report.resonances] == pytest.approx(change, abs=1e-5)
    assert [term.degree for term in report.excited] == [1]


@pytest.mark.slow
def test_a_higher_resonance_obstructs_only_when_it_is_exact_and_excited():
    # With V = (x, y, x²), 𝒜 holds −0.05x² along y, and the eigenvalues are 1 and S₂₂.
    report = jaxtd.diagnose(quadratic(np.eye(3, 5), [1, 2, 1], [0, 0, 0.05]), SMALL)
    (term,) = report.excited
    assert (report.verdict, term.degree, term.exponents) == ("obstructed", 2, (2, 0))
    assert (term.eigenvalue, term.size) == pytest.approx((2, 0.05))
    for symmetric, skew in [([1, 2.001, 1], [0, 0, 0.05]), ([1, 2, 1], [0, 0.05, 0])]:
        assert not jaxtd.diagnose(quadratic(np.eye(3, 5), symmetric, skew), SMALL).excited


@pytest.mark.slow
def test_lower_degrees_can_excite_a_resonance_that_the_skew_field_lacks():
    # 𝒜 is linear and λ = (1, 3). T₁ = K with K₁₂ = −0.05 meets the term 2x³ of 𝒮.
    report = jaxtd.diagnose(quadratic(np.eye(3, 5), [1, 3, 1], [0.1, 0, 0]), SMALL)
    assert [(term.exponents, term.size) for term in report.excited] == [
        ((3, 0), pytest.approx(0.1))
    ]


@pytest.mark.slow
def test_a_resonant_term_of_the_gradient_lets_a_free_lower_degree_remove_the_obstruction():
    coefficients = np.eye(3, 5)
    coefficients[1, 2] = 0.5
    report = jaxtd.diagnose(quadratic(coefficients, [1, 2, 1], [0, 0, 0.05]), SMALL)
    assert [term.excited for term in report.resonances if term.degree == 2] == [False]


@pytest.mark.slow
def test_an_equilibrium_obstructs_only_the_regions_that_hold_it():
    td = quadratic(np.eye(3, 5), [1, 2, 1], [0, 0, 0.05])
    cloud = 0.1 * np.random.default_rng(0).normal(size=(200, 2))
    ring = 0.3 * cloud / np.linalg.norm(cloud, axis=1, keepdims=True)
    holding = [cloud, jaxtd.Box(0, 1), lambda key: jax.random.normal(key, (2,))]
    assert {jaxtd.diagnose(td, region).verdict for region in holding} == {"obstructed"}
    missing = [cloud + 1, ring, jaxtd.Box(0.01, 1), jaxtd.Trajectories(cloud + 1, 1)]
    assert {jaxtd.diagnose(td, region).verdict for region in missing} == {"undetermined"}
    assert jaxtd.diagnose(td, jaxtd.Trajectories(cloud + 1, 50)).verdict == "obstructed"


def test_linear_values_are_decided_exactly():
    assert jaxtd.diagnose(problems.linear(), jaxtd.Box(-5, 5)).verdict == "exists"
    report = jaxtd.diagnose(whitened(), jaxtd.Box(-5, 5))
    assert (report.verdict, report.complex_h.tolist()) == ("obstructed", [0])
    assert report.excited[0].size == pytest.approx(0.1)


@pytest.mark.slow
def test_away_from_its_equilibrium_an_obstructed_linear_problem_has_a_logarithmic_t():
    def logarithmic(theta):
        return -0.1 * jnp.array([theta[1], -theta[0]]) * jnp.log(jnp.linalg.norm(theta))

    report = jaxtd.diagnose(whitened((0, 0)), jaxtd.Box(1, 2), logarithmic)
    assert report.verdict == "exists"
    assert "No affine T" in report.reason
    assert report.residual < 1e-14


@pytest.mark.slow
def test_only_a_residual_at_rounding_level_is_evidence():
    td, points = problems.example(), np.random.default_rng(0).normal(size=(64, 2))
    assert jaxtd.diagnose(td, points, problems.example_transform()).verdict == "exists"
    report = jaxtd.diagnose(td, points, problems.example_transform(0.1000001))
    assert (report.verdict, report.residual) == ("undetermined", pytest.approx(1e-6, rel=1e-3))


@pytest.mark.slow
def test_it_finds_where_the_map_folds():
    points = np.random.default_rng(0).normal(size=(64, 2))
    report = jaxtd.diagnose(problems.example(), points, lambda t: jnp.array([t[0] ** 2, 0]))
    assert sorted(report.folds[:, 0]) == sorted(points[points[:, 0] < -0.5, 0])
    assert "not invertible" in repr(report)


def test_what_it_cannot_decide_it_says_without_a_search():
    td, theta = problems.network()
    report = jaxtd.diagnose(td, jaxtd.Trajectories([theta], 300))
    assert (report.verdict, report.equilibria) == ("undetermined", None)
    assert "not isolated" in report.reason
    assert jaxtd.diagnose(td.with_h(0), [theta]).verdict == "exists"


@pytest.mark.parametrize(
    ("region", "message"),
    [(np.zeros((4, 3)), "region has shape"), (np.zeros((0, 2)), "empty"), ([[np.nan, 0]], "NaN")],
)
def test_a_bad_region_is_refused(region, message):
    for function in (jaxtd.diagnose, jaxtd.equilibria):
        with pytest.raises(ValueError, match=message):
            function(problems.example(), region)
