import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest
from gymnasium.envs.toy_text.taxi import TaxiEnv
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array, csr_array, csr_matrix, issparse

import jaxtd
from jaxtd import MDP
from jaxtd.processes import decisions

RNG = np.random.default_rng(0)
P = RNG.dirichlet(np.ones(5), (5, 3)) * (RNG.random((5, 3, 5)) < 0.7) + 0.1 * np.eye(5)[4]
P /= P.sum(axis=2, keepdims=True)
R = RNG.standard_normal((5, 3, 5))
EXPECTED = (P * R).sum(axis=2)
POLICY, BEHAVIOUR = RNG.dirichlet(np.ones(3), (2, 5))
START = np.array([0.5, 0.25, 0.25, 0, 0])
LIVE = np.arange(5) != 4
ONWARD = P * LIVE[:, None, None] * LIVE


@pytest.fixture(scope="module")
def episodic():
    return MDP(P, R, 0.9, terminal=[4], start=START)


def visits(policy):
    counts = np.linalg.solve(np.eye(5) - np.einsum("sa,sat->ts", policy, ONWARD), START)
    return counts / counts.sum()


FORMS = {
    "lists": lambda table: table.tolist(),
    "coo": coo_array,
    "stacked": lambda table: table.reshape(15, 5),
    "csr": lambda table: csr_matrix(table.reshape(15, 5)),
    "by action": lambda table: [csr_array(table[:, a]) for a in range(3)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_process(form):
    for rewards in (FORMS[form](R), EXPECTED, csr_array(EXPECTED)):
        mdp = MDP(FORMS[form](P), rewards, 0.9)
        assert (mdp.state_count, mdp.action_count) == (5, 3)
        assert_allclose(mdp.successors().toarray(), P.reshape(15, 5))
        assert_allclose(mdp.rewards, EXPECTED)


def test_float32_rows_are_taken():
    assert_allclose(MDP(P.astype(np.float32), R, 0.9).successors().sum(axis=1), 1, rtol=1e-15)


def test_only_terminal_makes_ends():
    resting = np.eye(2)[[[1], [1]]]
    assert_array_equal(MDP(resting, [[1], [0]], 0.9).under([0, 0]).stationary, [0, 1])
    assert_array_equal(MDP(resting, [[1], [0]], 0.9, [1]).under([0, 0]).stationary, [1, 0])


def test_terminal_rows_are_not_read(episodic):
    mdp = MDP(P * LIVE[:, None, None], R, 0.9, terminal=[4], start=START)
    chain = mdp.under(POLICY * LIVE[:, None])
    assert_allclose(chain.true_values, episodic.under(POLICY).true_values)
    assert_array_equal(mdp.checked_policy("policy", POLICY * LIVE[:, None])[4], 1 / 3)


def test_a_policy_makes_its_chain(episodic):
    chain, onward = episodic.under(POLICY), np.einsum("sa,sat->st", POLICY, ONWARD)
    rewards = (POLICY * EXPECTED).sum(axis=1) * LIVE
    assert_allclose(chain.true_values, np.linalg.solve(np.eye(5) - 0.9 * onward, rewards))
    assert_allclose(chain.stationary, visits(POLICY))
    assert_allclose(episodic.successors().toarray(), ONWARD.reshape(15, 5))


def test_the_chain_of_pairs_has_action_values_and_visits(episodic):
    chain, values = episodic.pairs(POLICY), np.asarray(episodic.under(POLICY).true_values)
    q = EXPECTED * LIVE[:, None] + 0.9 * ONWARD @ values
    assert_allclose(chain.true_values, q.ravel())
    assert_allclose(chain.stationary, (visits(POLICY)[:, None] * POLICY).ravel())
    assert_array_equal(chain.terminal, ~LIVE.repeat(3))
    moves = chain.host_moves()
    assert_array_equal(chain.move_rewards, R.reshape(15, 5)[moves.source, moves.target // 3])


def test_pairs_with_several_closed_classes_have_values():
    chain = MDP(np.eye(2)[[[0, 1], [1, 0]]], [[1, 0], [2, 0]], 0.5).pairs([0, 0])
    assert_allclose(chain.true_values, [2, 2, 4, 1])
    with pytest.raises(ValueError, match="2 closed classes"):
        _ = chain.stationary


def test_a_sparse_mdp_stays_sparse():
    targets = (np.arange(600)[:, None] + [1, -1]).ravel() % 600
    mdp = MDP(csr_array((np.ones(1200), (np.arange(1200), targets))), np.ones((600, 2)), 0.5)
    policy = np.full((600, 2), 0.5)
    assert issparse(mdp.pairs(policy).matrix) and issparse(mdp.under(policy, policy).matrix)


def test_ratios_turn_the_behaviours_updates_into_the_targets(episodic):
    process, weights = episodic.under(POLICY, behaviour=BEHAVIOUR), visits(BEHAVIOUR)
    matrix = weights[:, None] * (np.eye(5) - 0.9 * np.einsum("sa,sat->st", POLICY, ONWARD))
    assert_allclose(process.matrix, matrix, atol=1e-15)
    moves, values = process.behaviour.host_moves(), np.arange(5.0) * LIVE
    errors = process.behaviour.move_rewards + 0.9 * values[moves.target] - values[moves.source]
    update = weights * moves.by_source(np.asarray(moves.probability * process.ratios * errors))
    assert_allclose(update, matrix @ (process.true_values - values), atol=1e-15)


def test_a_target_policy_may_have_several_closed_classes():
    mdp = MDP(np.eye(2)[[[0, 1], [1, 0]]], [[1, 0], [2, 0]], 0.5)
    process = mdp.under([0, 0], behaviour=[[0.5, 0.5], [0.75, 0.25]])
    assert_allclose(process.matrix, np.diag([1 / 6, 1 / 3]))
    assert_allclose(process.ratios, [2, 0, 4 / 3, 0])
    with pytest.raises(ValueError, match="behaviour gives no single weight"):
        mdp.under([0, 0], behaviour=[0, 0])


def test_policies_from_the_optimal_values(episodic):
    q = np.asarray(episodic.optimal_values)
    assert_allclose(episodic.greedy_policy(0.3), 0.1 + 0.7 * np.eye(3)[q.argmax(axis=1)])
    assert_allclose(episodic.softmax_policy(2), np.exp(q / 2) / np.exp(q / 2).sum(1, keepdims=True))
    assert_allclose(episodic.softmax_policy(1e-310)[LIVE], episodic.greedy_policy()[LIVE])


def test_labels_order_rewards_and_policies(episodic):
    names = list("abcde")
    rewards, policy = (pd.DataFrame(x, names).iloc[::-1, ::-1] for x in (EXPECTED, POLICY))
    mdp = MDP(P, rewards, 0.9, ["e"], {"a": 2, "c": 1, "b": 1}, states=names)
    assert mdp.under(policy).states == tuple(names)
    assert_allclose(mdp.under(policy).true_values, episodic.under(POLICY).true_values)
    assert_array_equal(mdp.start, START)


def test_it_is_a_pytree_with_a_summary(episodic):
    assert repr(episodic) == "MDP(5 states, 3 actions, episodic, discount=0.9)"
    before = jax.tree.structure(episodic)
    copy = jax.tree.map(np.asarray, episodic)
    assert_array_equal(episodic.optimal_values, copy.optimal_values)
    assert jax.tree.structure(episodic) == before
    assert jax.eval_shape(lambda mdp: mdp.rewards, episodic).shape == (5, 3)
    with pytest.raises(TypeError, match="traced"):
        jax.eval_shape(lambda mdp: mdp.optimal_values, episodic)


@pytest.mark.parametrize(
    "make",
    [lambda: gymnasium.make("FrozenLake-v1"), lambda: gymnasium.make("CliffWalking-v1"), TaxiEnv],
)
def test_gymnasiums_tables_agree_with_value_iteration(make):
    env = make()
    mdp, table = MDP.from_gymnasium(env, 0.8), env.unwrapped.P
    rows = [(s, a, *outcome) for s in table for a in table[s] for outcome in table[s][a]]
    s, a, probability, target, reward, done = map(np.array, zip(*rows, strict=True))
    q = np.zeros(mdp.rewards.shape)
    for _ in range(170):
        returns, q = reward + 0.8 * ~done * q.max(axis=1)[target], np.zeros(q.shape)
        np.add.at(q, (s, a), probability * returns)
    assert_allclose(mdp.optimal_values, q, rtol=1e-12)
    assert_allclose(mdp.start, env.unwrapped.initial_state_distrib)


def test_bairds_policies_give_his_counterexample():
    problem = jaxtd.problems.baird()
    process = problem.mdp.under(problem.policy, problem.behaviour)
    assert_allclose(process.matrix, (np.eye(7) - 0.99 * np.eye(7)[6]) / 7, atol=1e-15)
    assert_allclose(np.unique(process.ratios), [0, 7])
    assert repr(process).startswith("OffPolicy(7 states, discount=0.99, ratios up to 7,")


def changed(table, where, value):
    table = table.copy()
    table[where] = value
    return table


SQUARE = RNG.dirichlet(np.ones(3), (3, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((P.transpose(1, 0, 2), R, 0.9), r"np.transpose\(transitions, \(1, 0, 2\)\)"),
        ((P.transpose(0, 2, 1), R, 0.9), r"np.transpose\(transitions, \(0, 2, 1\)\)"),
        ((P.transpose(2, 1, 0), R, 0.9), "sums to 1 along axis 0"),
        ((SQUARE.transpose(0, 2, 1), np.ones((3, 3)), 0.9), "sums to 1 along axis 1"),
        ((P.reshape(15, 5).T, R, 0.9), "Its transpose"),
        (([csr_array(x) for x in SQUARE], np.ones((3, 3)), 0.9), "each action or one for each"),
        (([csr_array(x) for x in P], R, 0.9), "vstack"),
        ((P.round(2), R, 0.9), "was rounded"),
        ((changed(P, (1, 2), 0), R, 0.9), r"transitions\[1, 2\] sums to 0.*not available"),
        ((changed(P, (1, 2, 3), -1), R, 0.9), r"transitions\[1, 2, 3\] is -1"),
        ((coo_array(changed(P, (1, 2, 3), np.nan)), R, 0.9), r"transitions\[1, 2, 3\] is NaN"),
        ((P, changed(EXPECTED, (1, 2), -np.inf), 0.9), r"rewards\[1, 2\] is -inf"),
        ((P, EXPECTED.T, 0.9), "Transpose it"),
        ((P, FORMS["by action"](R)[:2], 0.9), "5 states and 3 actions"),
        ((P, R, 1.1), "discount must be"),
        ((P, R, 1), "cannot reach a terminal state"),
        ((P, R, 0.9, [5]), "terminal names 5"),
        ((P, R, 0.9, range(5)), "every state"),
        ((P, R, 0.9, [0], START), "weight on terminal"),
    ],
)
def test_bad_tables_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        MDP(*arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: mdp.under(POLICY.T), r"policy has shape \(3, 5\)"),
        (lambda mdp: mdp.under(POLICY, 2 * BEHAVIOUR), "behaviour row 0"),
        (lambda mdp: mdp.pairs([0, 3, 0, 0, 0]), r"policy\[1\] is 3"),
        (lambda mdp: mdp.under(POLICY, [0] * 5), "never takes action 1 in state 0"),
        (lambda mdp: mdp.greedy_policy(2), "epsilon must be"),
        (lambda mdp: mdp.softmax_policy(0), "temperature must be"),
    ],
)
def test_bad_policies_are_refused(episodic, call, message):
    with pytest.raises(ValueError, match=message):
        call(episodic)


def test_a_data_frame_of_transitions_is_not_taken_by_position():
    with pytest.raises(TypeError, match="pandas table"):
        MDP(pd.DataFrame(P.reshape(15, 5)), R, 0.9)


def test_a_list_of_transitions_needs_a_reward_for_each(episodic):
    with pytest.raises(ValueError, match="one reward for each"):
        jaxtd.MRP(episodic.under(POLICY).host_moves(), [1.0], 0.9, terminal=[4])


def test_too_many_outcomes_are_refused(episodic, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_OUTCOMES", 40)
    with pytest.raises(ValueError, match="limit is 40"):
        MDP(P, R, 0.9)
    with pytest.raises(ValueError, match="limit is 40"):
        episodic.pairs(POLICY)
