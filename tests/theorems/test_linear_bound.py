import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxtd
from tests import problems

ALGORITHMS = [{}, {"steps": 3}, {"trace": 0.6}, {"weights": np.linspace(1, 1.1, 8)}]
CALCULATORS = [
    jaxtd.linear_convergence,
    lambda td: jaxtd.linear_bound(td, 1),
    lambda td: jaxtd.h_limits(td, 1),
]


def random_problem(seed):
    """Each algorithm in turn. The off-policy weights are near μ, so S stays definite."""
    td, options = problems.linear(seed), ALGORITHMS[seed % 4]
    if "weights" in options:
        options = {"weights": options["weights"] * np.asarray(td.process.stationary)}
    return jaxtd.TD(td.process, td.value, **options)


def sphere(seed, count=8):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def tabular(matrix, true_values=(1, 2)):
    return jaxtd.TD(jaxtd.RawProcess(matrix, true_values), jaxtd.Tabular(2))


@pytest.mark.parametrize("seed", range(8))
def test_linear_td_approaches_its_fixed_point_at_the_promised_rate(seed):
    td = random_problem(seed)
    claim = jaxtd.linear_convergence(td)
    np.testing.assert_allclose(td.field(claim["fixed_point"]), 0, atol=1e-13)
    ts = np.linspace(0, 5 / claim["rate"], 33)
    run = jaxtd.simulate(td, 3 * sphere(seed), ts)
    assert np.all(claim.measure(run.theta) <= claim.bound_at(ts) + 1e-12)


def test_the_tabular_flow_ends_at_the_true_values_even_with_terminal_states():
    chain = jaxtd.MRP([[0.2, 0.8, 0], [0.5, 0, 0.5], [0, 0, 1]], [1, -1, 0], 0.9)
    claim = jaxtd.linear_convergence(jaxtd.TD(chain, jaxtd.Tabular(3)))
    np.testing.assert_allclose(claim["fixed_point"], chain.true_values)


@pytest.mark.slow
@pytest.mark.parametrize("transformed", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_theorem_3_3_holds_from_the_edge_of_its_ball(seed, transformed):
    td = random_problem(seed)
    while not (claim := jaxtd.linear_bound(td, 2, transformed=transformed)).applies:
        td = td.with_h(float(td.h) / 2)
    matrix, offset = np.eye(3), np.zeros(3)
    if transformed:
        affine = jaxtd.affine_transform(td).function.unwrap()
        matrix, offset = matrix + affine.matrix, affine.offset
    zs = claim["centre"] + claim["start_radius"] * sphere(seed)
    ts = np.r_[0, np.geomspace(1e-6, 2, 31), 2.5] * claim["time"]
    seen = claim.measure(jaxtd.simulate(td, np.linalg.solve(matrix, (zs - offset).T).T, ts).theta)
    np.testing.assert_allclose(seen[:, 0], claim["start_radius"])
    assert np.all(seen <= claim["direct_curve"](ts) + 1e-9)
    assert np.all(seen <= claim.bound_at(ts))
    assert claim.bound_at(claim["time"]) == claim.bound > claim["direct_bound"]


@pytest.mark.slow
def test_the_least_delta_is_the_largest_remainder_on_the_ball():
    td = problems.linear().with_h(0.005)
    claim, transform = jaxtd.linear_bound(td, 0.5), jaxtd.affine_transform(td)
    theta = transform.inverse(claim["centre"] + 0.5 * sphere(0, 20_000))
    largest = np.linalg.norm(td.remainder(transform, theta), axis=1).max() * 0.005**2
    assert largest <= claim["least_delta"] <= 1.001 * largest


def test_theorem_3_3_gives_the_printed_formulas():
    claim = jaxtd.linear_bound(tabular([[1, 0.01], [-0.01, 4]]), 2, delta=0.01, beta=0.5)
    numbers = claim["delta_limit"], claim["start_radius"], claim.bound, claim["time"]
    assert numbers == pytest.approx((1 / 8, 1, 0.16, 8 * np.log(25)))


@pytest.mark.parametrize(
    ("td", "delta", "cause"),
    [
        (tabular([[1, 0.1], [-0.1, 1]]), None, "(17)"),
        (tabular([[1, 1.5], [-1.5, 4]]), None, "(24)"),
        (tabular([[1, 3], [-3, 4]]), None, "invertible"),
        (tabular([[1, 0.01], [-0.01, 4]]), 1e-9, "bounds the remainder"),
    ],
)
def test_theorem_3_3_names_what_fails_and_gives_no_number(td, delta, cause):
    claim = jaxtd.linear_bound(td, 1, delta=delta)
    (failed,) = claim.failed
    assert cause in failed.statement
    assert failed.margin < 0
    assert (claim.bound, claim.results) == (None, {})
    for read in (lambda: claim["time"], lambda: claim.bound_at([1])):
        with pytest.raises(ValueError, match="does not apply"):
            read()


@pytest.mark.parametrize("calculator", CALCULATORS)
def test_an_indefinite_s_or_dependent_features_fail_an_assumption(calculator):
    chain = jaxtd.MRP([[0.1, 0.9], [0.1, 0.9]], [1, 0], 0.99)
    off_policy = jaxtd.TD(chain, jaxtd.Linear([[1], [0]]), weights=[0.9, 0.1])
    assert [each.statement[:4] for each in calculator(off_policy).failed] == ["S is"]
    dependent = jaxtd.TD(chain, jaxtd.Linear([[1, 2], [2, 4]]))
    assert [each.statement[:4] for each in calculator(dependent).failed] == ["ΦᵀSΦ"]
    with pytest.raises(TypeError, match="Linear or Tabular"):
        calculator(problems.example())


@pytest.mark.parametrize(("diagonal", "definite"), [(2.1, True), (1.5, False)])
def test_definiteness_is_decided_for_large_sparse_processes(diagonal, definite):
    matrix = scipy.sparse.diags_array([-1.2, diagonal, -0.8], offsets=[-1, 0, 1], shape=(1100,) * 2)
    td = jaxtd.TD(jaxtd.RawProcess(matrix, np.zeros(1100)), jaxtd.Linear(np.eye(1100, 1)))
    assert jaxtd.linear_convergence(td).applies == definite


def test_the_printed_limits_on_h_are_reproduced_where_they_are_right():
    assert jaxtd.printed_h_limits() == pytest.approx((0.1, 0.222406), abs=1e-6)
    assert jaxtd.printed_h_limits(1e40, 49)[1] == pytest.approx(1 / 49)
    # ‖K₁‖/h = 1, V* is in the span of Φ, and δ/(r‖Ω‖) = 0.1.
    claim = jaxtd.h_limits(tabular([[1, 0.1], [-0.1, 2]]), 1, delta=0.1)
    limits = claim["without"], claim["with"], claim["printed"]
    assert limits == pytest.approx((0.1, 0.222406, 0.222406), abs=1e-6)
    assert not jaxtd.h_limits(tabular([[1, 0.1], [-0.1, 2]]), 1, delta=0.5).applies
    assert not jaxtd.h_limits(tabular([[1, 0.1], [-0.1, 1]]), 1).applies
    assert jaxtd.h_limits(tabular([[1, 0], [0, 2]]), 1).bound == np.inf


@pytest.mark.parametrize("seed", range(8))
def test_at_the_corrected_limit_theorem_3_3_covers_the_starts_and_the_target(seed):
    limits = jaxtd.h_limits(random_problem(seed), 1)
    td = random_problem(seed).with_h(limits.bound)
    affine, fixed = jaxtd.affine_transform(td).function.unwrap(), jaxtd.fixed_point(td)
    stretch = np.linalg.svd(np.eye(3) + affine.matrix)[1]
    miss = np.linalg.norm(fixed + affine(fixed) - jaxtd.linear_bound(td, 1)["centre"])
    claim = jaxtd.linear_bound(td, stretch[0] + miss / limits["start_radius"])
    assert (claim.bound + miss) / stretch[-1] <= limits["ultimate_bound"]


@pytest.mark.parametrize("options", [{"radius": 0}, {"beta": 1}, {"delta": -1}])
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jaxtd.linear_bound(problems.linear(), **{"radius": 1} | options)


@pytest.mark.parametrize("seed", range(8))
def test_dependent_features_give_the_shortest_fixed_point(seed):
    random = np.random.default_rng(seed)
    chain = jaxtd.MRP(random.dirichlet(np.ones(6), 6), random.normal(size=6), 0.9)
    basis, mixing = random.normal(size=(6, 3)), random.normal(size=(3, 5))
    td = jaxtd.TD(chain, jaxtd.Linear(basis @ mixing))
    matrix = basis.T @ chain.matrix @ basis
    weights = np.linalg.solve(matrix, basis.T @ chain.matrix @ chain.true_values)
    assert_allclose(jaxtd.fixed_point(td), np.linalg.pinv(mixing) @ weights, rtol=1e-8)
    slowest = np.linalg.eigvals(matrix @ mixing @ mixing.T).real.min()
    assert jaxtd.linear_convergence(td)["asymptotic_rate"] == pytest.approx(slowest)


@pytest.mark.slow
def test_the_fixed_points_of_problems_with_more_features_than_they_need():
    assert_allclose(jaxtd.fixed_point(jaxtd.problems.baird().td), np.zeros(8))
    td = jaxtd.problems.taxi().td  # Each of its four one-hot groups sums to 1.
    assert_allclose(td.field(jaxtd.fixed_point(td)), 0, atol=1e-14)


def test_fixed_points_with_different_values_are_refused():
    singular = jaxtd.RawProcess([[1, 1], [1, 1]], [1, 0])
    nearly_dependent = jaxtd.Linear([[1, 1], [1, 1 + 1e-10], [0, 0]])
    for td in (jaxtd.TD(singular, jaxtd.Tabular(2)), jaxtd.TD(jaxtd.ring(3), nearly_dependent)):
        with pytest.raises(ValueError, match="rank 1 in float64 where Φ has rank 2"):
            jaxtd.fixed_point(td)


def test_a_state_that_only_the_skew_part_involves_makes_s_singular():
    td = jaxtd.TD(jaxtd.RawProcess([[0, 1], [-1, 1]], [0, 2]), jaxtd.Linear([[1], [1]]))
    assert [each.statement[:4] for each in jaxtd.linear_convergence(td).failed] == ["S is"]
