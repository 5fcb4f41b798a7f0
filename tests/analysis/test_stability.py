import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import stability

BAIRD = jaxtd.problems.baird()
CHAIN, VALUE = BAIRD.td.process.chain, BAIRD.td.value
PHI = np.asarray(BAIRD.features)
C, B = PHI.T @ PHI / 7, 0.99 * PHI.T @ PHI[[6] * 7] / 7


def on_baird(kind, **options):
    return kind(CHAIN, VALUE, weights=np.ones(7), **options)


def kolter(p, epsilon=0.01, **options):
    values, transitions = np.array([1, 1.05]), np.full((2, 2), 0.5)
    chain = jaxtd.MRP(transitions, values - 0.99 * transitions @ values, 0.99)
    return jaxtd.TD(chain, jaxtd.Linear([[1], [1.05 + epsilon]]), weights=[p, 1 - p], **options)


def test_td_is_unstable_on_bairds_problem():
    found = stability(BAIRD.td)
    assert (found.stable, found.largest_step, found.neutral) == (False, 0, 1)
    assert_allclose(found.eigenvalues, np.sort_complex(np.linalg.eigvals(B - C)), atol=1e-13)
    assert "not stable" in repr(found) and not stability(BAIRD.td, 1e-6).stable


def test_the_largest_step_of_a_rotating_flow_has_its_closed_form():
    td = jaxtd.TD(jaxtd.ring(4, 1.0, discount=0.9), jaxtd.Tabular(4))
    # The eigenvalues are (γiᵏ − 1)/4, and the step is limited by k = 2.
    assert stability(td).largest_step == pytest.approx(8 / 1.9)
    assert stability(td, 4.2).stable and not stability(td, 4.22).stable
    assert stability(td, 2).spectral_radius == pytest.approx(0.95)
    spinning = jaxtd.TD(jaxtd.RawProcess([[1, 3], [-3, 1]], [0, 0]), jaxtd.Tabular(2))
    assert stability(spinning).largest_step == pytest.approx(0.2)


@pytest.mark.parametrize("matrix", [[[0, 1], [-1, 0]], [[0, 1], [0, 0]], [[1, -1], [1, -1]]])
def test_an_orbit_or_a_drift_is_not_stable(matrix):
    assert not stability(jaxtd.TD(jaxtd.RawProcess(matrix, [0, 0]), jaxtd.Tabular(2))).stable


def test_terminal_and_very_rare_states_leave_td_stable():
    found = stability(jaxtd.TD(jaxtd.random_walk(5), jaxtd.Tabular(7)))
    assert found.stable and found.neutral == 2
    found = stability(jaxtd.TD(jaxtd.ring(3), jaxtd.Tabular(3), weights=[1, 1e-6, 1e-12]))
    assert found.stable and found.neutral == 0


@pytest.mark.parametrize(("epsilon", "pole"), [(0.01, 0.684386), (0.001, 0.711397)])
def test_kolters_example_loses_stability_at_its_pole(epsilon, pole):
    assert stability(kolter(pole - 1e-6, epsilon)).stable
    assert not stability(kolter(pole + 1e-6, epsilon)).stable
    sides = [jaxtd.equilibria(kolter(pole + x, epsilon), [[0.0]]).theta for x in (-1e-6, 1e-6)]
    assert sides[0] * sides[1] < -1e4


def test_weight_decay_removes_kolters_pole():
    assert stability(kolter(1, weight_decay=0.01971)).stable
    assert not stability(kolter(1, weight_decay=0.01969)).stable


@pytest.mark.slow
def test_a_target_flow_is_stable_below_the_known_rate():
    assert stability(on_baird(jaxtd.TargetTD, rate=2.019815)).stable
    assert not stability(on_baird(jaxtd.TargetTD, rate=2.019817)).stable


@pytest.mark.slow
def test_the_shortest_stable_period_is_77():
    found = {k: stability(on_baird(jaxtd.TargetTD, period=k), 0.01) for k in range(70, 81)}
    assert [k for k in found if found[k].stable] == [77, 78, 79, 80]
    whole = np.eye(8)
    for _ in range(77):
        whole = whole + 0.01 * (B - C @ whole)
    assert_allclose(np.sort(abs(found[77].multipliers)), np.sort(abs(np.linalg.eigvals(whole))))
    assert found[77].eigenvalues is None and found[77].neutral == 1
    assert stability(on_baird(jaxtd.TargetTD, period=10**7), 0.01).stable
    assert not stability(on_baird(jaxtd.TargetTD, period=10**4), 10).stable


@pytest.mark.slow
@pytest.mark.parametrize(("share", "stable"), [(0.01, True), (0.03, False)])
def test_a_polyak_target_has_the_multipliers_of_its_step(share, stable):
    found, one = stability(on_baird(jaxtd.TargetTD, polyak=share), 0.01), np.eye(8)
    step = np.block([[one - 0.01 * C, 0.01 * B], [share * one, (1 - share) * one]])
    assert_allclose(np.sort(abs(found.multipliers)), np.sort(abs(np.linalg.eigvals(step))))
    assert found.stable == stable == (found.spectral_radius < 1)


class Scaled(jaxtd.Rule):
    def shape(self, errors):
        return 2 * errors

    def mean_signal(self, values):
        return self.weights * self.shape(self.td_errors(values))

    def sampled_update(self, v, transition):
        raise NotImplementedError


@pytest.mark.slow
def test_a_users_affine_rule_is_analysed_and_solved_exactly():
    rule = on_baird(Scaled)
    assert_allclose(stability(rule).eigenvalues, 2 * stability(BAIRD.td).eigenvalues, atol=1e-13)
    assert len(jaxtd.equilibria(rule, jaxtd.Box(-1, 1))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("shape", [lambda x: jnp.clip(x, -1e6, 1e6), lambda x: x + jnp.exp(-x * x)])
def test_a_users_rule_that_is_not_affine_is_refused(shape):
    kind = type("Bent", (Scaled,), {"shape": lambda self, errors: shape(errors)})
    with pytest.raises(TypeError, match="this Bent with Linear values"):
        stability(on_baird(kind))


def test_what_has_no_verdict_is_refused_by_name():
    with pytest.raises(TypeError, match="this TD with Formula values"):
        stability(jaxtd.problems.spiral().td)
    with pytest.raises(TypeError, match="this QLearning with Tabular values"):
        stability(jaxtd.QLearning(BAIRD.mdp, jaxtd.Tabular(14), weights=np.ones((7, 2))))
    with pytest.raises(TypeError, match="not PerturbedGradient"):
        stability(jaxtd.PerturbedGradient(lambda x: x @ x, lambda x: x, 2))
    with pytest.raises(ValueError, match="give step_size"):
        stability(on_baird(jaxtd.TargetTD, period=5))
    with pytest.raises(ValueError, match="step_size must be one positive"):
        stability(BAIRD.td, 0)
