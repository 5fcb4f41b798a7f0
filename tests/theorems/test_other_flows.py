"""Beyond plain TD, each calculator is right or says why it does not apply."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from tests import problems
from tests.theorems.test_on_policy import START, problem

DECAY, BOX, TS, KEY = 0.3, jaxtd.Box(-9, 9), np.linspace(0, 10, 11), jax.random.key(0)
WITHOUT_DECAY = {
    "progress_bound": (),
    "update_bound": (),
    "mean_path_rate": (START,),
    "finite_time_bound": (START, 100, "decaying"),
    "homogeneous_bound": (START,),
    "conditioning_test": (START,),
    "tangent_kernel": (START,),
}
ONLY_TD = WITHOUT_DECAY | {
    "fixed_point": (),
    "linear_convergence": (),
    "linear_bound": (1,),
    "h_limits": (1,),
    "reversibility_coefficient": (),
    "affine_transform": (),
    "sampling_gap": (START, 1, [0.01, 0.02]),
}
ANY_GRADIENT_SYSTEM = {
    "nonlinear_bound": (None, START, 1),
    "diagnose": (BOX,),
    "characteristic_transform": (START, TS),
}


def call(name, flow):
    options = {"key": KEY} if name == "sampling_gap" else {}
    return getattr(jaxtd, name)(flow, *(ONLY_TD | ANY_GRADIENT_SYSTEM)[name], **options)


def decayed(td, decay=DECAY):
    return jaxtd.TD(td.process, td.value, weight_decay=decay)


def as_more_states(td):
    """The same flow without decay: each parameter is also the value of a state with V* = 0."""
    matrix = np.diag(np.r_[np.zeros(8), np.full(3, DECAY)])
    matrix[:8, :8] = td.symmetric.matrix() + float(td.h) * td.rotation.matrix()
    process = jaxtd.RawProcess(matrix, np.r_[td.process.true_values, np.zeros(3)])
    return jaxtd.TD(process, jaxtd.Linear(np.vstack([td.value.features, np.eye(3)])))


def example_as_a_perturbed_gradient(h):
    def values(x):
        return x.sum() ** 2 + x

    def perturbation(x):
        return -jax.jacfwd(values)(x).T @ np.array([[0.0, 1], [-1, 0]]) @ values(x)

    symmetric = np.array([[2.0, 1], [1, 1]])
    system = jaxtd.PerturbedGradient(
        lambda x: values(x) @ symmetric @ values(x) / 2, perturbation, 2
    )
    return system.with_h(h)


@pytest.mark.parametrize("rule", ["ResidualGradient", "EmphaticTD", "TDC"])
def test_another_rule_is_refused_by_name(rule):
    td = problem(0)
    other = getattr(jaxtd, rule)(td.process, td.value)
    for name in ONLY_TD | ANY_GRADIENT_SYSTEM:
        with pytest.raises(TypeError, match=rule):
            call(name, other)


def test_a_perturbed_gradient_is_refused_where_values_are_needed():
    system = jaxtd.PerturbedGradient(lambda x: x @ x, jnp.flip, 3)
    for name in ONLY_TD:
        with pytest.raises(TypeError, match="PerturbedGradient"):
            call(name, system)


@pytest.mark.parametrize("name", WITHOUT_DECAY)
def test_weight_decay_fails_an_assumption_and_gives_no_number(name):
    claim = call(name, decayed(problem(0)))
    assert "weight decay" in repr(claim.failed) and claim.bound is None and not claim.results
    with pytest.raises(ValueError, match="weight decay"):
        claim.measure(START)


@pytest.mark.parametrize("seed", range(3))
def test_the_linear_results_include_weight_decay(seed):
    plain = problem(seed)
    td, same = decayed(plain), as_more_states(plain)
    features, mrp = np.asarray(td.value.features), td.process
    weighted = features.T * np.asarray(mrp.stationary)
    matrix = weighted @ (features - 0.6 * mrp.transitions @ features) + DECAY * np.eye(3)
    assert_allclose(jaxtd.fixed_point(td), np.linalg.solve(matrix, weighted @ mrp.rewards))
    assert_allclose(jaxtd.linear_convergence(td)["matrix"], matrix, atol=1e-14)
    assert_allclose(jaxtd.h_limits(td, 1).bound, jaxtd.h_limits(same, 1).bound)
    found, expected = (jaxtd.linear_bound(each.with_h(1e-3), 1) for each in (td, same))
    assert found.applies and found.bound == pytest.approx(expected.bound)
    found, expected = jaxtd.diagnose(td, BOX), jaxtd.diagnose(same, BOX)
    assert found.verdict == "exists"
    assert_allclose(found.equilibria.theta, expected.equilibria.theta)


def test_weight_decay_gives_dependent_features_one_fixed_point():
    chain = jaxtd.MRP([[0, 1], [1, 0]], [1, 1], 0.5)
    td = jaxtd.TD(chain, jaxtd.Linear([[1, 1, 0], [1, 1, 0]]), weight_decay=1.0)
    assert_allclose(jaxtd.fixed_point(td), [0.5, 0.5, 0])
    assert jaxtd.linear_convergence(td)["rate"] == pytest.approx(1)


@pytest.mark.slow
def test_theorem_4_2_and_the_characteristics_include_weight_decay():
    td = decayed(problem(0)).with_h(1e-3)
    exact, transform = jaxtd.linear_bound(td, 1), jaxtd.affine_transform(td)
    claim = jaxtd.nonlinear_bound(td, transform, exact["centre"] + 0.1, 1)
    assert_allclose(claim["centre"], exact["centre"])
    assert_allclose(
        [claim["least_delta"], claim["start_radius"]],
        [exact["least_delta"], exact["start_radius"]],
        0.02,
    )
    theta, shift = jaxtd.characteristic_transform(td, START, TS, transform)
    assert_allclose(shift, transform(theta), atol=1e-10)


@pytest.mark.slow
def test_a_perturbed_gradient_gets_the_answers_of_the_td_that_it_equals():
    td, transform = problems.example(0.025), problems.example_transform(0.025)
    system = example_as_a_perturbed_gradient(0.025)
    found, expected = (jaxtd.nonlinear_bound(x, transform, [0, 0], 0.01) for x in (system, td))
    assert found.applies and found.bound == pytest.approx(expected.bound, rel=1e-4)
    theta, shift = jaxtd.characteristic_transform(system, [-1, 3], TS, transform)
    assert_allclose(shift, np.asarray(theta) @ transform.args[0], atol=1e-8)
    report = jaxtd.diagnose(system, jaxtd.Box([-1.5, -1], [1.5, 3.5]))
    assert report.verdict == "exists" and len(report.equilibria) == 3


@pytest.mark.slow
def test_a_rotation_around_a_round_minimum_is_obstructed():
    system = jaxtd.PerturbedGradient(lambda x: x @ x / 2, lambda x: jnp.array([x[1], -x[0]]) / 9, 2)
    report = jaxtd.diagnose(system, BOX, degree=1)
    assert report.verdict == "obstructed" and report.excited[0].size == pytest.approx(1 / 9)


@pytest.mark.slow
def test_the_rounding_of_a_flat_perturbation_obstructs_nothing():
    centre = np.array([0.1, 0.7]) / 3
    system = jaxtd.PerturbedGradient(
        lambda x: 1.5 * x @ x - 3 * centre @ x, lambda x: (x - centre + 1e-16) ** 3, 2
    )
    report = jaxtd.diagnose(system, BOX, degree=1)
    assert len(report.equilibria) == 1 and not report.excited


@pytest.mark.slow
def test_weight_decay_isolates_the_minima_of_a_model_with_more_parameters_than_states():
    process = jaxtd.RawProcess([[2, 1.1], [0.9, 1]], [1, 2])
    td = decayed(jaxtd.TD(process, jaxtd.Formula(lambda x: x[:2] + jnp.sin(x[2]) / 2, 3)))
    found = jaxtd.diagnose(td, BOX, degree=1).equilibria
    assert len(found) and found.isolated.all()
    assert_allclose(td.gradient(found.theta), 0, atol=1e-12)
