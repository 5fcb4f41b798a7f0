"""Studies of learning rules, against answers from NumPy and from the Python functions."""

import jax
import numpy as np
import optax
import pytest

import jaxtd
from jaxtd.experiments.process_construction import key_for
from tests.experiments.figures import save_only
from tests.experiments.tiny import linear_flow, tiny

STEPS = {"kind": "mean-path", "steps": 1000, "step_size": 0.005, "save": 4}
BAIRD = {
    "process": {"kind": "baird"},
    "value": {"kind": "built-in"},
    "starts": {"kind": "built-in"},
    "run": STEPS,
    "keep": {"errors": ["value"]},
}
# Action 0 pays 1 and stays in state 0. Action 1 pays 3 and ends the episode.
MDP = {
    "kind": "mdp",
    "transitions": [[[1, 0], [0, 1]], [[0, 1], [0, 1]]],
    "rewards": [[1, 3], [0, 0]],
    "discount": 0.5,
    "terminal": [1],
}
OWN = """
import jaxtd

class Scaled(jaxtd.Rule):
    factor: float

    def __init__(self, process, value, factor):
        super().__init__(process, value)
        self.factor = factor

    def mean_signal(self, values):
        return self.factor * self.weights * self.td_errors(values)

    def sampled_update(self, v, transition):
        return self.factor * v.td_error(transition) * v.gradient(transition.state)
"""


def run(tables, out, **options):
    return jaxtd.run_experiment(tables, out, **{"figures": False, "keep_going": False} | options)


@pytest.mark.slow
def test_bairds_known_errors_and_a_divergence_that_is_counted(tmp_path, monkeypatch):
    save_only(monkeypatch, "value-error")
    rules = {"td": {"kind": "td"}, "tdc": {"kind": "tdc", "ratio": 10}}
    sweep = {"rules.td.run.step_size": [0.01, 5]}
    results = run(BAIRD | {"rules": rules, "sweep": sweep}, tmp_path, figures=True)
    data, table = results.dataset, results.table.set_index("rule")
    theta = data.theta.sel(rule="td,run.step_size=0.01")[0, -1]
    np.testing.assert_allclose(theta[[0, 6, 7]], [114.433716, 6.850030, 335.001209], rtol=1e-7)
    np.testing.assert_allclose(data.value_error[:, 0, 0], 5.318432, rtol=1e-6)
    np.testing.assert_allclose(table.value_error["tdc"], 1.935465, rtol=1e-6)
    np.testing.assert_array_equal(data["rules.td.run.step_size"], [0.01, 5, np.nan])
    assert table.diverged.tolist() == [0, 1, 0] and table.value_error.isna().tolist() == [0, 1, 0]
    assert "3 starts, 2 finished, 1 diverged" in repr(results)
    assert (tmp_path / "figures" / "value-error.pdf").stat().st_size > 5000


@pytest.mark.slow
def test_without_rules_or_transformations_it_is_tds_flow(tmp_path):
    results = run(tiny(transforms={}, sweep={"h": [0.02, 0.01]}), tmp_path)
    data = results.dataset
    assert data.theta.dims == ("h", "start", "time", "parameter") and len(results.table) == 2
    one = data.sel(h=0.01).isel(start=1)
    expected = linear_flow(0.01, one.starts.values, one.ts.values)
    np.testing.assert_allclose(one.theta, expected, atol=1e-7)
    td = jaxtd.experiment_setting(tiny(sweep={})).td
    np.testing.assert_allclose(one.value_error, td.value_error(expected), rtol=1e-6)


@pytest.mark.slow
def test_samples_with_an_optimiser_are_those_of_sample(tmp_path):
    adam = {"kind": "adam", "learning_rate": 0.1, "b1": 0.5}
    how = {"kind": "sample", "steps": 20, "optimizer": adam, "batch": 2, "save": [5]}
    tables = BAIRD | {"run": how, "seed": 3, "starts": {"kind": "built-in", "repeats": 2}}
    problem = jaxtd.problems.baird()
    rule = jaxtd.TD(problem.mdp.under(problem.policy, problem.behaviour), problem.td.value)
    options = {"optimizer": optax.adam(0.1, b1=0.5), "batch": 2, "save": [5]}
    expected = jaxtd.sample(rule, [problem.start] * 2, 20, key=key_for(3, "sampling"), **options)
    data = run(tables, tmp_path).dataset
    np.testing.assert_allclose(data.theta, expected.theta, rtol=1e-12)
    assert data.updates.values.tolist() == [5, 20] and (data.theta[0] != data.theta[1]).any()


@pytest.mark.slow
def test_a_users_rule_takes_a_swept_option_and_a_decaying_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    decaying = {"kind": "decaying", "initial": 0.1, "scale": 2}
    tables = BAIRD | {"run": STEPS | {"steps": 2, "step_size": decaying}}
    tables |= {"rules": {"mine": {"kind": "own:Scaled"}}}
    tables["sweep"] = {"rules": {"mine": {"options": {"factor": [2.0]}}}}
    problem = jaxtd.problems.baird()
    theta = problem.start
    for size in (0.1, 0.1 / 1.5):
        theta = theta + 2 * size * problem.td.field(theta)
    found = run(tables, "out").dataset.theta.sel(rule="mine,options.factor=2.0")
    np.testing.assert_allclose(found[0, -1], theta, rtol=1e-12)


@pytest.mark.slow
def test_rules_on_an_mdp_reach_their_own_true_values(tmp_path):
    rules = {"q": {"kind": "q-learning"}, "sarsa": {"kind": "expected-sarsa"}, "v": {"kind": "td"}}
    tables = BAIRD | {"process": MDP, "value": {"kind": "tabular"}, "rules": rules}
    tables |= {"starts": {"kind": "uniform", "low": 0, "high": 1, "count": 1}}
    theta = run(tables | {"run": STEPS | {"step_size": 0.5}}, tmp_path).dataset.theta[:, 0, -1]
    # Under the uniform policy V = (1 + V/2)/2 + 3/2.
    np.testing.assert_allclose(theta[:2, :2], [[2.5, 3], [1 + 4 / 3, 3]])
    np.testing.assert_allclose(theta[2, 0], 8 / 3)


@pytest.mark.slow
def test_an_action_value_network_has_an_output_for_each_action():
    value = {"kind": "mlp", "features": {"kind": "built-in"}, "width": 2}
    tables = BAIRD | {"value": value, "starts": {"kind": "fresh", "count": 2}}
    rule, starts, _ = jaxtd.experiment_setting(tables | {"rules": {"q": {"kind": "q-learning"}}})
    assert starts.shape == (2, 9 * 2 + 3 * 2) and rule.value(starts[0]).shape == (14,)
    np.testing.assert_allclose(rule.weights, np.tile([6, 1], 7) / 49)


@pytest.mark.slow
def test_policies_of_a_gymnasium_mdp_make_an_off_policy_process():
    process = {"kind": "gymnasium", "env": "FrozenLake-v1", "behaviour": "uniform"}
    process["policy"] = {"kind": "greedy"}
    tables = tiny(process=process, value={"kind": "tabular"}, sweep={})
    td = jaxtd.experiment_setting(tables).td
    assert float(td.true_values[0]) == pytest.approx(0.542026, abs=1e-6)
    visits = jaxtd.from_gymnasium("FrozenLake-v1").stationary
    np.testing.assert_allclose(jax.device_get(td.weights), visits, atol=1e-12)
