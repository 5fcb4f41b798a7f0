import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxtd

RNG = np.random.default_rng(0)
P, PAID, WEIGHTS = RNG.dirichlet(np.ones(4), 4), RNG.normal(size=(4, 4)), np.array([1, 0, 2, 3])
LABELS = pytest.mark.parametrize("labels", [list("dcab"), [0, 1, 2, 3], [3, 0, 2, 1], [5, 6, 7, 8]])


def mixed(array, labels):
    """`array` under `labels`, with its rows and columns in other orders."""
    if array.ndim == 1:
        return pd.Series(array, labels).iloc[[2, 0, 3, 1]]
    return pd.DataFrame(array, labels, labels).iloc[[2, 0, 3, 1], [3, 2, 1, 0]]


@LABELS
@pytest.mark.parametrize("rewards", [PAID, PAID[0]])
def test_every_argument_of_a_chain_is_matched_by_label(labels, rewards):
    ended = np.arange(4) == 1
    plain = jaxtd.MRP(P, rewards, 0.8, ended, WEIGHTS)
    rest = mixed(rewards, labels), 0.8, mixed(ended, labels), mixed(WEIGHTS, labels)
    own_order = pd.DataFrame(P, labels, labels).iloc[:, ::-1]
    for mrp in (
        jaxtd.MRP(own_order, *rest),
        jaxtd.MRP(own_order.rename(columns=str), *rest),
        jaxtd.MRP(mixed(P, labels), *rest, states=labels),
        jaxtd.MRP(P, rest[0], 0.8, rest[2].astype(int), rest[3].to_dict(), states=labels),
    ):
        assert mrp.states == tuple(labels)
        assert_allclose(mrp.true_values, plain.true_values)
        assert_allclose(mrp.stationary, plain.stationary)
    off_policy = jaxtd.TD(mrp, jaxtd.Tabular(4), weights=rest[3][rest[3] > 0])
    assert_allclose(off_policy.process.weights, WEIGHTS / 6)


@LABELS
def test_a_raw_process_is_matched_by_label(labels):
    raw = jaxtd.RawProcess(pd.DataFrame(P, labels, labels).iloc[:, ::-1], mixed(PAID[0], labels))
    assert_allclose(raw.matrix, P)
    assert_allclose(raw.true_values, PAID[0])


@LABELS
@pytest.mark.parametrize("kind", ["linear", "network"])
@pytest.mark.slow
def test_features_are_matched_by_label(labels, kind):
    def value(features):
        if kind == "linear":
            return jaxtd.Linear(features)
        return jaxtd.Network.from_function(lambda w, x: (w @ x) ** 2, np.ones(4), features)

    table = pd.DataFrame(np.vstack([PAID, WEIGHTS]), [*labels, 99]).iloc[::-1]
    chain = jaxtd.MRP(P, PAID, 0.8, states=labels)
    raw = jaxtd.RawProcess(pd.DataFrame(P, labels, labels), PAID[0])
    for process in (chain, raw):
        assert_allclose(*(jaxtd.TD(process, value(x)).field(P[0]) for x in (table, PAID)))
    with pytest.raises(ValueError, match="features has nothing for"):
        jaxtd.TD(chain, value(table[:4]))


@pytest.mark.slow
def test_a_tabular_theta_is_matched_by_label():
    td = jaxtd.TD(jaxtd.MRP(P, PAID, 0.8, states=list("dcab")), jaxtd.Tabular(4))
    assert_allclose(td.field(mixed(P[0], list("dcab"))), td.field(P[0]))
    starts = pd.DataFrame(P, columns=list("dcab")).iloc[:, ::-1]
    assert_allclose(jaxtd.simulate(td, starts, [0.0]).theta[:, 0], P)


def test_a_crosstab_may_lack_a_column_or_a_terminal_row():
    table = pd.crosstab(np.array(["a", "b", "b"]), np.array(["b", "b", "end"]), normalize="index")
    mrp = jaxtd.MRP(table, {"a": 1, "b": 1, "end": 0}, 1, terminal="end")
    assert_allclose(mrp.true_values, [3, 2, 0])


def test_a_policy_is_matched_by_state_and_action():
    table, actions = RNG.dirichlet(np.ones(4), 16), RNG.integers(4, size=16)
    for plain, labelled in [
        (table, pd.DataFrame(table).iloc[::-1, ::-1]),
        (actions, pd.Series(actions)[::-1]),
    ]:
        lakes = (jaxtd.from_gymnasium("FrozenLake-v1", policy=x) for x in (plain, labelled))
        assert_allclose(*(lake.transitions for lake in lakes))


def test_the_series_of_a_log_are_matched_by_index():
    states, rewards = pd.Series([0, 1, 2]), pd.Series([5.0, 6, 7])
    assert jaxtd.Transitions(states, rewards[::-1], states).rewards.tolist() == [5, 6, 7]
    assert jaxtd.Transitions(states[:-1], rewards[1:], states[1:]).next_states.tolist() == [1, 2]
    with pytest.raises(ValueError, match="rewards has another index"):
        jaxtd.Transitions(states, rewards.set_axis([9, 1, 0]), states)


def test_a_default_index_goes_by_position_beside_names():
    mrp = jaxtd.MRP(pd.DataFrame(P, columns=list("dcab")), pd.Series(PAID[0]), 0.8)
    assert mrp.states == tuple("dcab")
    assert_allclose(mrp.rewards, PAID[0])


@pytest.mark.parametrize(
    ("transitions", "rewards", "cause"),
    [
        (pd.DataFrame(P, list("abcd"), list("wxyz")), PAID, "same labels"),
        (pd.DataFrame(P, list("abca"), list("abca")), PAID, "'a' 2 times"),
        (mixed(P, list("abcd")), pd.Series(1, list("abc")), "nothing for the states 'd'"),
        (mixed(P, [1, 2, 3, 4]), pd.Series(PAID[0]), "rewards names 0"),
        (P, pd.Series(1, list("abcd")), "rewards names 'a'"),
    ],
)
def test_labels_that_do_not_match_are_refused(transitions, rewards, cause):
    with pytest.raises(ValueError, match=cause):
        jaxtd.MRP(transitions, rewards, 0.8)


def test_a_linear_theta_is_matched_to_the_features_columns():
    features = pd.DataFrame(np.arange(8.0).reshape(4, 2), columns=["bias", "speed"])
    td = jaxtd.TD(jaxtd.MRP(P, PAID, 0.8), jaxtd.Linear(features))
    assert_allclose(td.field(pd.Series({"speed": 2.0, "bias": 1.0})), td.field([1.0, 2.0]))


def test_rewards_may_be_a_table_of_one_column():
    rewards = pd.DataFrame({"reward": PAID[0]}, list("abcd"))[::-1]
    assert_allclose(
        jaxtd.MRP(mixed(P, list("abcd")), rewards, 0.8, states=list("abcd")).rewards, PAID[0]
    )
