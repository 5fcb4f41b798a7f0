"""`simulate` against SciPy, and its choice of solver."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd
from jaxtd import simulate
from tests import problems
from tests.simulation import random_problems
from tests.simulation.reference import error, network_solution

pytestmark = pytest.mark.slow
TIMES = np.r_[0, np.geomspace(0.3, 300, 10)]


@pytest.fixture(scope="module")
def local():
    td, theta = problems.network()
    return td, theta, network_solution(td, theta, TIMES)


@pytest.mark.parametrize("method", ["auto", "explicit", "implicit"])
def test_default_tolerances_give_six_digits(local, method):
    td, theta, truth = local
    run = simulate(td, theta, TIMES, method=method)
    assert error(run.theta[0], truth) < 1e-6
    assert method == "auto" or run.stiff[0] == (method == "implicit")


@pytest.mark.parametrize("seed", range(6))
def test_error_stays_within_twenty_tolerances_on_random_problems(seed):
    """The discounts reach 0.999, and the rewards are large enough to leave a large residual."""
    td, theta = problems.network(seed)
    chain, discount = td.process, [0.5, 0.9, 0.999][seed % 3]
    rewards = (1 + 2 * (seed % 2)) * np.asarray(chain.rewards)
    td = jaxtd.TD(jaxtd.MRP(chain.transitions, rewards, discount), td.value)
    ts = TIMES / 3
    truth = network_solution(td, theta, ts)
    for rtol in (1e-4, 1e-6, 1e-8, 1e-10):
        assert error(simulate(td, theta, ts, rtol=rtol, atol=rtol / 100).theta, truth) < 20 * rtol


def test_the_tolerance_bounds_the_error_on_hundreds_of_hard_problems():
    factors = random_problems.errors(range(200), [1e-5, 1e-8])
    assert np.percentile(factors, 95, axis=1).max() < 2
    assert factors.max() < 100


def test_a_thousand_times_the_horizon_takes_few_more_steps(local):
    td, theta, _ = local
    short, long = (simulate(td, theta, scale * TIMES) for scale in (1, 1000))
    assert long.ok[0]
    assert long.stiff[0]
    assert long.steps[0] < 2 * short.steps[0]


def test_a_short_solve_never_changes_solver(local):
    assert not simulate(*local[:2], TIMES / 100).stiff[0]


@pytest.mark.parametrize(
    "shape",
    [
        {"states": 32, "inputs": 2, "width": 2},
        {"states": 8, "width": 6, "depth": 4},
        {"states": 520, "width": 10, "depth": 2},
    ],
    ids=["narrow", "deep", "sparse"],
)
def test_bdf_is_accurate_with_each_kind_of_jacobian(shape):
    td, theta = problems.network(**shape)
    implicit = simulate(td, theta, TIMES, method="implicit")
    assert error(implicit.theta[0], network_solution(td, theta, TIMES)) < 1e-6
    assert implicit.steps[0] < 1500


def test_bdf_keeps_a_solve_whose_stiffness_grows():
    td, theta = problems.network(states=520, width=10, depth=2)
    auto, implicit, explicit = (
        simulate(td, theta, 4 * TIMES, rtol=1e-5, atol=1e-7, method=method).steps[0]
        for method in ("auto", "implicit", "explicit")
    )
    assert auto < 1.1 * implicit < explicit


def test_bdf_hands_back_where_the_stiffness_is_not_gauss_newton():
    """The residual stays near 1, so the curvature of V, not its slope, sets the fast rates."""
    rates = np.geomspace(1e-3, 30, 40)
    value = jaxtd.Formula(lambda theta: 1 + jnp.sum(rates * theta**2, keepdims=True) / 2, 40)
    td, start, ts = jaxtd.TD(jaxtd.RawProcess([[1]], [0]), value), np.full(40, 0.1), [1, 1000]
    auto, explicit = (simulate(td, start, ts, method=method) for method in ("auto", "explicit"))
    assert auto.stiff[0]
    assert auto.steps[0] < 1.3 * explicit.steps[0]
    assert error(auto.theta, explicit.theta) < 1e-6
    limit = 3 * auto.steps[0] // 2
    assert simulate(td, start, ts, method="implicit", max_steps=limit).outcome[0] == 2


def test_a_large_network_forms_no_square_matrix():
    td, theta = problems.network(states=1000, width=30, depth=2)
    traced = jax.make_jaxpr(lambda td, theta: simulate(td, theta, TIMES).theta)(td, theta)

    def sizes(jaxpr):
        for equation in jaxpr.eqns:
            yield from (variable.aval.size for variable in equation.outvars)
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from sizes(inner)

    assert 30 * 1000 <= max(sizes(traced.jaxpr)) < 1000 * 1000 / 10


def test_the_term_and_solver_work_in_a_users_own_diffeqsolve(local):
    td, theta, truth = local
    solution = diffrax.diffeqsolve(
        jaxtd.ode_term(td),
        jaxtd.LowRankBDF(),
        0,
        300,
        None,
        theta,
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(1e-9, 1e-11),
    )
    assert error(solution.ys, truth) < 1e-6
    assert solution.stats["num_steps"] < 1000
