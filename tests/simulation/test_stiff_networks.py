"""True error and step counts on the built-in environments, and what a batch pays for renewals."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxtd
from jaxtd import simulate
from jaxtd.solvers.gauss_newton import Nystrom
from tests import problems
from tests.simulation.reference import error, jit_once, network_solution, scipy_solution

pytestmark = pytest.mark.slow
TIMES = np.r_[0, np.geomspace(1, 1000, 7)]


def on(environment, width):
    model = eqx.nn.MLP(environment.features.shape[1], "scalar", width, 2, jnp.tanh, key=KEY)
    value = jaxtd.Network(model, environment.features)
    return jaxtd.TD(environment.process, value), np.asarray(value.flatten(model))


KEY = jax.random.key(1)
ENVIRONMENTS = {
    "every state a landmark": lambda: on(jaxtd.problems.four_rooms(), 32),
    "some states landmarks": lambda: on(jaxtd.problems.taxi(), 12),
    "J through the landmarks": lambda: on(jaxtd.problems.mountain_car(bins=24), 16),
}


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_the_error_follows_the_tolerance_in_few_steps(name):
    td, theta = ENVIRONMENTS[name]()
    truth = network_solution(td, theta, TIMES)
    for rtol, steps in (1e-5, 300), (1e-8, 800):
        run = simulate(td, theta, TIMES, rtol=rtol, atol=rtol / 100)
        assert run.stiff[0]
        assert run.steps[0] < steps
        assert error(run.theta[0], truth) < 20 * rtol


def test_layer_norm_on_a_bare_matrix_takes_few_steps():
    """V's curvature is large here, and no approximation of the Jacobian holds it."""
    rooms, keys = jaxtd.problems.four_rooms(), jax.random.split(KEY, 3)
    norm, gelu = eqx.nn.LayerNorm(12), eqx.nn.Lambda(jax.nn.gelu)
    sizes = (2, 12), (12, 12), (12, "scalar")
    a, b, c = (eqx.nn.Linear(*size, key=key) for size, key in zip(sizes, keys, strict=True))
    model = eqx.nn.Sequential([a, norm, gelu, b, norm, gelu, c])
    value = jaxtd.Network(model, rooms.features)
    td = jaxtd.TD(jaxtd.RawProcess(rooms.process.matrix, rooms.process.true_values), value)
    run = simulate(td, value.flatten(model), TIMES / 3)
    assert run.steps[0] < 800
    truth = scipy_solution(jax.jit(td.flow()), value.flatten(model), TIMES / 3)
    assert error(run.theta[0], truth) < 1e-6


def test_a_long_formula_is_solved_without_factors():
    random = np.random.default_rng(0)
    features = random.normal(size=(60, 150)) * np.geomspace(3, 1e-2, 150)
    chain = jaxtd.garnet(60, 3, key=KEY)
    td = jaxtd.TD(chain, jaxtd.Formula(lambda theta: features @ jnp.sinh(theta), 150))
    start = 0.1 * random.normal(size=150)
    run = simulate(td, start, TIMES)
    assert run.stiff[0]
    assert run.steps[0] < 800
    assert error(run.theta[0], scipy_solution(jax.jit(td.flow()), start, TIMES)) < 1e-6


def test_a_batch_shares_its_renewals(monkeypatch):
    """On a GPU every start pays for each renewal, so their number must not grow with the batch."""
    renewals, renewed = [], Nystrom.renewed

    def counted(*arguments):
        jax.debug.callback(lambda: renewals.append(1))
        return renewed(*arguments)

    monkeypatch.setattr(Nystrom, "renewed", counted)
    td, theta = problems.network(states=9, width=15)
    starts = theta + 0.3 * np.random.default_rng(0).normal(size=(16, theta.size))
    solve = jit_once(lambda starts: simulate(td, starts, [1000.0], method="implicit").ok)
    assert np.all(solve(np.tile(starts[0], (16, 1))))
    alone = len(renewals)
    assert np.all(solve(starts))
    assert 0 < len(renewals) - alone < 3 * alone


def test_a_large_table_needs_no_low_rank():
    taxi = jaxtd.problems.taxi().process
    run = simulate(jaxtd.TD(taxi, jaxtd.Tabular(400)), np.zeros(400), [1e6], method="implicit")
    limit = np.asarray(taxi.true_values)
    assert error(run.theta[0], [limit - scipy.linalg.expm(-1e6 * taxi.matrix) @ limit]) < 1e-6
    assert run.steps[0] < 1200


def test_a_networks_term_is_a_pytree_of_arrays():
    """So it can be an argument of `jit`, and another h compiles nothing."""
    td, theta = problems.network(states=9, width=15)
    traces = []

    @jax.jit
    def field(term):
        traces.append(1)
        return term.vf(0.0, theta, None)

    for each in td.with_h(0.1), td.with_h(0.2):
        assert error([field(jaxtd.ode_term(each))], [each.flow()(theta)]) < 1e-12
    assert len(traces) == 1
