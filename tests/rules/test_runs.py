"""The rules in `simulate`, `sample`, `equilibria` and `compare`, and their numbers in batches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from tests.rules import cases
from tests.rules.cases import N
from tests.simulation.reference import compilations, scipy_solution

pytestmark = pytest.mark.slow

KEY, TS = jax.random.key(0), np.array([0.0, 1, 4])


@pytest.mark.parametrize(
    ("name", "kind"),
    [("residual", "tabular"), ("emphatic", "formula"), ("gtd2", "network"), ("dqn", "network")],
)
def test_a_flow_is_scipys_solution(name, kind):
    rule, field = cases.rule(name, kind, True, True), cases.reference(name, kind, True, True)
    theta = cases.point(rule.value.size)[0]
    start = {"gtd2": np.r_[theta, 0 * theta], "dqn": np.r_[theta, theta]}.get(name, theta)
    run = jaxtd.simulate(rule, theta, TS)
    assert (run.error is not None) == (name == "dqn")  # The max is a kink.
    assert_allclose(cases.states(run)[0], scipy_solution(field, start, TS), atol=1e-6)


def test_q_learning_reaches_a_long_horizon_in_few_steps():
    rule, ts = cases.rule("q", "tabular", weight_decay=0), np.array([10, 100, 1e10])
    run = jaxtd.simulate(rule, np.zeros(2 * N), ts, max_steps=3000)
    assert run.ok.all() and run.stiff.all() and run.error[0] < 1e-6
    assert_allclose(run.theta[0, -1], np.ravel(cases.mdp().optimal_values), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "kind", "sampling"),
    [
        ("residual", "linear", "markov"),
        ("emphatic", "tabular", "markov"),
        ("target", "network", "independent"),
        ("tdrc", "formula", "markov"),
        ("dqn", "linear", "markov"),
        ("sarsa", "tabular", "independent"),
    ],
)
def test_small_sampled_steps_follow_the_flow(name, kind, sampling):
    rule, field = cases.rule(name, kind, True, True), cases.reference(name, kind, True, True)
    theta, further = rule.split(state := cases.state_of(rule))
    options = {"key": KEY, "sampling": sampling, "auxiliary": further, "save": 2}
    run = jaxtd.sample(rule, theta, 200_000, 1e-5, **options)
    expected = scipy_solution(field, state, np.asarray(run.ts))
    assert np.abs(expected - state).max() > 0.2
    assert_allclose(cases.states(run)[0], expected, atol=0.02)


@pytest.mark.parametrize(
    ("name", "kind"), [("tdrc", "linear"), ("target", "formula"), ("q", "tabular")]
)
def test_equilibria_are_zeros_of_the_field_with_its_eigenvalues(name, kind):
    found = jaxtd.equilibria(cases.rule(name, kind), jaxtd.Box(-3, 3))
    field = cases.reference(name, kind)
    assert len(found) and found.complete == (kind == "linear")
    for state, eigenvalues in zip(cases.states(found), found.eigenvalues, strict=True):
        assert_allclose(field(state), 0, atol=1e-10)
        slopes = [(field(state + x) - field(state - x)) / 2e-6 for x in 1e-6 * np.eye(len(state))]
        assert_allclose(eigenvalues, np.sort_complex(np.linalg.eigvals(slopes)), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("target", {"rate": 0.7, "weight_decay": 0.1}),
        ("tdrc", {"ratio": 1.5, "regularization": 0.4, "weight_decay": 0.1}),
    ],
)
def test_a_rules_numbers_batch_and_differentiate_with_one_compilation(name, numbers):
    def rule(x):
        return cases.rule(name, **dict(zip(numbers, x, strict=True)))

    def end(rules):
        return jaxtd.mean_path(rules, theta, 40, 0.1, save=1).theta[..., 0, -1, :]

    theta, centre = cases.point(3)[0], np.array(list(numbers.values()))
    shifts, seen = 1e-5 * np.eye(len(centre)), []
    for points in (centre + shifts, centre - shifts):
        rules = list(map(rule, points))
        with compilations() as compiled:
            jaxtd.simulate(rules, theta, TS, method="explicit")
        seen.append((compiled, np.asarray(end(rules))))
    (_, ahead), (compiled, behind) = seen
    assert not compiled

    def with_slope(x, shift):
        return jax.jvp(lambda x: end(rule(x)), (x,), (shift,))

    ends, slopes = jax.jit(jax.vmap(with_slope))(centre + shifts, shifts)
    assert_allclose(ends, ahead)
    assert_allclose(slopes, (ahead - behind) / 2, rtol=1e-3)


@pytest.mark.parametrize("name", cases.RULES)
def test_every_rule_can_be_made_from_traced_numbers(name):
    def field(decay):
        return cases.rule(name, weight_decay=decay).field(theta)

    theta = cases.point(3)[0]
    assert_allclose(jax.jit(jax.jacfwd(field))(0.1), -theta)


@pytest.mark.parametrize("off_policy", [False, True])
def test_expected_sarsa_is_td_on_the_pairs(off_policy):
    for episodic in (False, True):
        rule, theta = cases.rule("sarsa", "linear", off_policy, episodic), cases.point(3)[0]
        expected = cases.reference("sarsa", "linear", off_policy, episodic)(theta)
        assert_allclose(rule.gradient_system().field(theta), expected)


@pytest.mark.parametrize("name", ["td", "sarsa"])
def test_with_weight_decay_the_learned_transformation_solves_the_pde(name):
    rule, theta = cases.rule(name, off_policy=False), cases.point(3)
    transform = jaxtd.affine_transform(system := rule.gradient_system())
    assert_allclose(system.residual(transform, theta), 0, atol=1e-12)
    assert_allclose(system.gradient(theta[0]), jax.grad(system.energy)(jnp.asarray(theta[0])))
    result = jaxtd.compare(rule, transform, theta, TS)
    flow = scipy_solution(cases.reference(name, off_policy=False), theta[0], TS)
    assert_allclose(result.td[0], flow, atol=1e-6)
    assert np.min(result.gain) > 2


def test_weights_set_a_control_rules_samples():
    weights = np.arange(1.0, 2 * N + 1).reshape(N, 2)
    rule = jaxtd.QLearning(cases.mdp(), jaxtd.Tabular(2 * N), weights=weights)
    run = jaxtd.sample(rule, np.zeros(2 * N), 10**6, 1e-9, key=KEY)
    expected = weights.ravel() / weights.sum() * cases.tables(control=True)[1]
    assert_allclose(1e3 * np.asarray(run.theta)[0, -1], expected, atol=2e-3)
