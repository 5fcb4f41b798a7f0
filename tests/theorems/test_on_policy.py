import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import TD, problems
from jaxtd.theorems.mixing import mixing_constants, mixing_time
from tests.problems import example, linear

KEY, START = jax.random.key(0), np.array([2.0, -1, 1])
ALGORITHMS = [{}, {"steps": 3}, {"trace": 0.5}]


def problem(seed, discount=0.6, terminal=None, **algorithm):
    """A random chain on 8 states, with three features of length at most 1."""
    rng = np.random.default_rng(seed)
    transitions, features = rng.dirichlet(np.full(8, 0.4), 8), rng.normal(size=(8, 3))
    mrp = jaxtd.MRP(transitions, rng.normal(size=(8, 8)), discount, terminal)
    features /= np.linalg.norm(features, axis=1).max()
    return TD(mrp, jaxtd.Linear(features), **algorithm)


def reasons(claim):
    assert claim.bound is None and not claim.results
    return repr(claim.failed)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.slow
def test_the_lemmas_and_the_rate_hold_on_random_chains(algorithm):
    for seed in range(12):
        terminal = [7] if seed % 3 == 0 else None
        td = problem(seed, [0.3, 0.9][seed % 2], terminal, **algorithm)
        masses = np.asarray(getattr(td.process, "chain", td.process).stationary)
        td = td.with_h(td.h / 2) if seed % 4 == 0 else td
        progress, update = jaxtd.progress_bound(td), jaxtd.update_bound(td)
        theta = np.random.default_rng(seed).normal(size=(200, 3))
        offset, field = progress["fixed_point"] - theta, np.asarray(td.field(theta))
        error = (offset @ np.asarray(td.value.features).T) ** 2 @ masses
        gained = np.sum(offset * field, axis=1) / error
        length = np.linalg.norm(field, axis=1) / error**0.5
        assert progress["constant"] <= progress["tightest"] <= gained.min()
        assert length.max() <= update["tightest"] <= update.bound
        assert_allclose(progress.measure(theta), progress["constant"] / gained)
        assert_allclose(update.measure(theta), length)

        rate = jaxtd.mean_path_rate(td, START)
        run = jaxtd.mean_path(td, START, 300, rate["step_size"], average=True)
        assert np.all(rate.measure(run.theta) <= rate.bound_at(run.steps))
        assert rate["rate"] <= rate["true_rate"]
        offset = np.asarray(run.average)[0, 1:] - rate["fixed_point"]
        error = (offset @ np.asarray(td.value.features).T) ** 2 @ masses
        assert np.all(error <= rate["average_bound"](np.asarray(run.steps)[1:]))


def test_the_constants_are_attained_on_two_states():
    chain = jaxtd.MRP([[0, 1], [1, 0]], [1, 1], 0.9)
    same, opposite = (TD(chain, jaxtd.Linear([[1], [sign]])) for sign in (1, -1))
    assert jaxtd.progress_bound(same)["tightest"] == pytest.approx(0.1)
    assert jaxtd.update_bound(opposite)["tightest"] == pytest.approx(1.9)
    rate = jaxtd.mean_path_rate(same, [0])
    assert_allclose([rate["step_size"], rate["rate"]], [0.025, 0.0025])
    assert rate["true_rate"] == pytest.approx(-2 * np.log(1 - 0.0025))
    assert rate.bound_at([400])[0] == pytest.approx(100 / np.e)


def test_the_lecture_refuses_outside_its_assumptions():
    td = problem(0)
    twice = TD(td.process, jaxtd.Linear(np.full((8, 3), 0.5)))
    assert "Markov chain" in reasons(jaxtd.progress_bound(example()))
    assert "the weights are μ" in reasons(jaxtd.progress_bound(problems.baird().td))
    assert "discount" in reasons(jaxtd.progress_bound(problems.boyan().td))
    assert "Linear" in reasons(jaxtd.update_bound(problems.spiral().td))
    assert "‖φ(s)‖ ≤ 1" in reasons(jaxtd.update_bound(linear()))
    assert "chain's own" in reasons(jaxtd.update_bound(td.with_h(9.0)))
    assert "ω > 0" in reasons(jaxtd.mean_path_rate(twice, START))
    assert jaxtd.progress_bound(twice).applies


@pytest.mark.parametrize("rule", [5e-4, "robust", "decaying"])
@pytest.mark.parametrize(
    ("sampling", "trace"), [("independent", 0), ("markov", 0), ("markov", 0.5)]
)
@pytest.mark.slow
def test_finite_time_bounds_hold_on_random_chains(sampling, trace, rule):
    for seed in range(4):
        td = problem(seed, trace=trace)
        claim = jaxtd.finite_time_bound(td, START, 3000, rule, sampling=sampling)
        options = claim["options"] | {"average": True}
        run = jaxtd.sample(
            td, np.tile(START, (32, 1)), 3000, claim["step_size"], key=KEY, **options
        )
        errors = claim.measure(run.average if claim["averaged"] else run.theta).mean(axis=0)
        assert not np.any(errors > claim.bound_at(run.steps) * (1 + 1e-12))
        assert errors[-1] <= claim.bound


def test_finite_time_bounds_match_a_case_worked_by_hand():
    # θ* = 0, ω = σ² = 1, e₀ = 1, G = 3 and 1 − γ = ½. The chain mixes in one step, so τ = 1.
    chain, value = jaxtd.MRP(np.full((2, 2), 0.5), [1, -1], 0.5), jaxtd.Linear([[1], [1]])

    def bounds(td, sampling):
        rules = ("robust", 0.01, "decaying")
        return [jaxtd.finite_time_bound(td, [1], 400, x, sampling=sampling).bound for x in rules]

    td, logs = TD(chain, value), 1 + np.log(400)
    assert_allclose(bounds(td, "independent"), [0.3, np.exp(-2) + 0.04, 64 / 464])
    assert_allclose(bounds(td, "markov"), [9.5, np.exp(-4) + 1.89, 2.97 * logs])
    # With λ = ½: B = 4, 1 − κ = ⅔, and (γλ)ᵗ is below the three step sizes after 3, 4 and 5 steps.
    expected = [1553 * 0.0375, np.exp(-16 / 3) + 0.12 * 109, 0.09 * 273 * logs]
    assert_allclose(bounds(TD(chain, value, trace=0.5), "markov"), expected)


def test_mixing_constants_bound_every_power():
    for seed in range(5):
        chain = jaxtd.garnet(12, 2, key=jax.random.key(seed))
        pairs, times = mixing_constants(chain), np.arange(2500)
        powers = np.array(
            [*itertools.accumulate([np.eye(12), *[chain.transitions] * 2499], np.dot)]
        )
        apart = np.abs(powers - np.asarray(chain.stationary)).sum(axis=2).max(axis=1) / 2
        assert np.all(apart <= pairs[:, :1] * pairs[:, 1:] ** times + 1e-12)
        exact = np.argmax(apart <= 1e-3)
        assert exact <= mixing_time(pairs, 1e-3) <= 2 * exact


def test_finite_time_bounds_refuse_outside_their_assumptions():
    def why(td, step_size=1e-4, steps=3000, **options):
        return reasons(jaxtd.finite_time_bound(td, START, steps, step_size, **options))

    td, cycle = problem(0), TD(jaxtd.ring(3, 1.0), jaxtd.Tabular(3))
    assert "α ≤ ω(1 − γ)/8" in why(td, 0.1, sampling="independent")
    assert "T ≥ 64" in why(td, "robust", 10, sampling="independent")
    assert "no trace" in why(problem(0, trace=0.5), sampling="independent")
    assert "T > 2τ" in why(problem(0, trace=0.5), steps=3)
    assert "one step" in why(problem(0, steps=2))
    assert "the ball" in why(td, radius=0.1)
    assert "aperiodic" in why(cycle)
    assert "no episode ends" in why(problem(0, terminal=[7]))
