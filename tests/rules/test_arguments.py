"""Labelled weights, runs as arguments, and how a rule prints."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxtd
from tests.rules import cases
from tests.rules.cases import ACTIONS, N

NAMED = jaxtd.MDP(cases.TRANSITIONS, cases.REWARDS, 0.8, states=list("abcde"))
PAIRS = jaxtd.Tabular(N * ACTIONS)
TABLE = pd.DataFrame(np.arange(1.0 * N * ACTIONS).reshape(N, ACTIONS), index=list("abcde"))


@pytest.mark.parametrize(
    "weights",
    [TABLE.iloc[::-1, ::-1], TABLE.stack().iloc[:0:-1], TABLE.stack().iloc[::-1].to_dict()],
    ids=["table", "series without its 0", "dict"],
)
def test_the_weights_of_pairs_are_matched_by_label(weights):
    rule = jaxtd.QLearning(NAMED, PAIRS, weights=weights)
    assert_allclose(rule.weights, np.arange(10) / 45)


def test_bad_weights_and_behaviours_are_named():
    with pytest.raises(ValueError, match="weights names 'z'"):
        jaxtd.QLearning(NAMED, PAIRS, weights=TABLE.rename({"a": "z"}))
    with pytest.raises(ValueError, match="-3 for action 1 in state 'b'"):
        jaxtd.QLearning(NAMED, PAIRS, weights=TABLE.replace(3, -3))
    stay_or_end = np.stack([np.eye(N), np.eye(N)[[0] * N]], axis=1)
    for discount, message in (0.9, "draw pairs independently"), (1, "under behaviour states"):
        mdp = jaxtd.MDP(stay_or_end, -np.ones(N), discount, terminal=[0])
        with pytest.raises(ValueError, match=message):
            jaxtd.QLearning(mdp, PAIRS, behaviour=np.zeros(N))


def test_a_traced_control_rule_says_how_to_sample_it():
    sample = jax.jit(lambda rule: jaxtd.sample(rule, np.zeros(3), 1, 0.1, key=jax.random.key(0)))
    with pytest.raises(TypeError, match="close over the rule"):
        sample(cases.rule("q"))


@pytest.mark.slow
def test_the_field_along_a_run_uses_its_further_state():
    rule = cases.rule("tdrc")
    run = jaxtd.mean_path(rule, np.ones(3), 4, 0.1)
    for field, path in (rule.field, run.theta), (rule.auxiliary_field, run.auxiliary):
        assert_allclose(0.1 * field(run)[:, :-1], np.diff(path, axis=1), atol=1e-14)


def test_a_rule_prints_its_problem_and_its_numbers():
    assert repr(cases.rule("dqn")) == (
        "QLearning(MDP(5 states, 2 actions, continuing, discount=0.8), Linear(size=3), "
        "weight_decay=0.03, rate=0.7)"
    )
    assert repr(cases.rule("tdrc")).endswith("ratio=1.5, regularization=0.4)")
    assert repr(cases.rule("q", period=10**7)).endswith("period=10000000)")
    raw = jaxtd.TD(jaxtd.RawProcess([[2, 1.1], [0.9, 1]], [0, 0]), jaxtd.Tabular(2))
    assert repr(raw) == "TD(RawProcess(2 states, h=0.1), Tabular(size=2), weight_decay=0, h=0.1)"
    system = jaxtd.PerturbedGradient(lambda x: x @ x, lambda x: x[::-1], 2)
    assert repr(system.with_h(0.5)) == "PerturbedGradient(size=2, h=0.5)"
