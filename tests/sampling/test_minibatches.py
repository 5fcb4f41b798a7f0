"""Minibatches and importance ratios: the mean update stays the field, and its variance falls."""

import importlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import TD
from jaxtd.processes.pair_chain import PairChain
from tests.problems import linear, network
from tests.sampling.test_replay import DISCOUNTS, LINKED, LOG, REWARDS, STATES, TARGETS

KEY, RNG, BASE = jax.random.key(0), np.random.default_rng(0), linear()
MDP = jaxtd.MDP(RNG.dirichlet(np.full(8, 0.5), (8, 2)), RNG.normal(size=(8, 2)), 0.6, terminal=[7])
POLICY, BEHAVIOUR = np.tile([0.7, 0.3], (8, 1)), np.tile([0.4, 0.6], (8, 1))
OFF = MDP.under(POLICY, behaviour=BEHAVIOUR)
START, PAIRS = np.array([3.0, -2, 4]), jaxtd.Linear(RNG.normal(size=(8, 2, 3)))
WEIGHTS = np.arange(1.0, 17).reshape(8, 2)


def drifts(rule, start, steps, batch, **options):
    """The mean update of θ and any further state, in each of 32 runs that hardly move."""
    run = jaxtd.sample(rule, [start] * 32, steps, 1e-11, key=KEY, batch=batch, save=1, **options)
    saved = np.concatenate([x for x in (run.theta, run.auxiliary) if x is not None], axis=-1)
    return (saved[:, 1] - saved[:, 0]) / (steps * 1e-11)


CASES = {
    "off-policy traces": lambda: (TD(OFF, BASE.value, trace=0.7), {}),
    "off-policy n steps": lambda: (TD(OFF, BASE.value, steps=3), {"sampling": "independent"}),
    "emphatic": lambda: (jaxtd.EmphaticTD(OFF, BASE.value), {}),
    "two successors": lambda: (jaxtd.ResidualGradient(OFF, BASE.value), {}),
    "a target's rate": lambda: (jaxtd.TargetTD(OFF, BASE.value, rate=2), {"auxiliary": -START}),
    "weighted pairs on one path": lambda: (
        jaxtd.QLearning(MDP, PAIRS, weights=WEIGHTS, behaviour=BEHAVIOUR),
        {"sampling": "markov"},
    ),
    "the Hessian term": lambda: (
        jaxtd.GTD2(OFF, network(width=2)[0].value, weight_decay=0.1),
        {"auxiliary": np.cos(np.arange(13))},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_mean_of_the_minibatches_is_the_field(name):
    rule, options = CASES[name]()
    start = START if rule.parameter_count == 3 else np.sin(np.arange(13))
    found = drifts(rule, start, 4000, 4, **options)
    state = rule.joined(start, options.get("auxiliary"))
    field, error = np.asarray(jax.jit(rule)(state)), found.std(axis=0) / 32**0.5
    assert np.all(np.abs(found.mean(axis=0) - field) < 4.5 * error + 2e-4 * np.abs(field).max())
    assert error.max() < 0.01 * np.abs(field).max()


@pytest.mark.slow
def test_the_variance_of_an_update_falls_as_one_over_the_batch():
    listed, features = BASE.process.host_moves(), np.asarray(BASE.value.features)
    values, chances = features @ START, np.asarray(BASE.process.stationary)[listed.source]
    errors = np.asarray(BASE.process.move_rewards) + 0.9 * values[listed.target]
    updates = (errors - values[listed.source])[:, None] * features[listed.source]
    variance = np.cov(updates.T, aweights=chances * listed.probability, ddof=0).diagonal()
    run = jaxtd.sample(BASE, [START] * 128, 100, 1e-9, key=KEY, sampling="independent", batch=16)
    assert_allclose(np.diff(run.theta, axis=1).var(axis=(0, 1)) / 1e-18, variance / 16, rtol=0.06)


@pytest.mark.slow
def test_a_tables_minibatch_adds_up_repeated_states_and_looks_ahead_row_by_row(monkeypatch):
    theta = np.arange(8.0)
    for rows in np.arange(40).reshape(5, 8):
        later = np.minimum(rows + 1, 39)
        second = REWARDS[later] + DISCOUNTS[later] * theta[TARGETS[later]]
        onward = np.where(LINKED[rows], second, theta[TARGETS[rows]])
        errors = REWARDS[rows] + DISCOUNTS[rows] * onward - theta[STATES[rows]]
        theta = theta + 0.5 * np.bincount(STATES[rows], errors, 8) / 8
    td = TD(BASE.process, jaxtd.Tabular(8), steps=2)
    for most in 0, 32:  # outside a kernel, and in one
        module = importlib.import_module("jaxtd.sampling.sample")
        monkeypatch.setattr(module, "_KERNEL_PARAMETERS", most)
        run = jaxtd.sample(td, np.arange(8.0), 5, 0.5, log=LOG, batch=8)
        assert_allclose(run.theta[0, -1], theta, atol=1e-13)


@pytest.mark.slow
def test_different_rules_in_a_list_start_their_own_further_state_and_share_their_draws():
    rules = [
        jaxtd.TargetTD(BASE.process, BASE.value, period=1),
        jaxtd.TDC(BASE.process, BASE.value),
    ]
    run = jaxtd.sample(rules, START, 20, 0.05, key=KEY)
    assert_allclose(np.asarray(run.auxiliary)[:, 0, 0], [START, 0 * START])
    assert_allclose(run.theta[0], jaxtd.sample(BASE, START, 20, 0.05, key=KEY).theta, atol=1e-13)


def test_the_sampled_chain_of_pairs_is_that_of_the_mdp():
    light, whole = PairChain(MDP, BEHAVIOUR, None), MDP.pairs(BEHAVIOUR)
    for name in "stationary", "start", "moves", "move_rewards", "discount":
        both = (jax.tree.leaves(getattr(chain, name)) for chain in (light, whole))
        assert_allclose(*map(np.hstack, both), atol=1e-14)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch": 0}, "batch must be"),
        ({"batch": 2**21}, "above the limit"),
        ({"sampling": "mean"}, "takes no batch"),
        ({"log": LOG, "steps": 11}, "steps is 11 of batch 4, but the log has 40"),
        ({"log": LOG, "td": TD(BASE.process, BASE.value, trace=0.5)}, "replayed in batches"),
        ({"log": LOG, "td": jaxtd.ResidualGradient(BASE.process, BASE.value)}, "two independent"),
        ({"log": LOG, "td": TD(OFF, BASE.value)}, "no importance ratios"),
        ({"td": [BASE, jaxtd.GTD2(BASE.process, BASE.value)]}, "all or none of them further state"),
        ({"auxiliary": START}, "no state besides θ"),
    ],
)
def test_what_has_no_meaning_is_refused(changes, message):
    given = {"td": BASE, "starts": START, "steps": 5, "step_size": 0.1, "key": KEY, "batch": 4}
    with pytest.raises(ValueError, match=message):
        jaxtd.sample(**given | changes)
