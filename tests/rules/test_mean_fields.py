"""Each rule's mean field against NumPy, the sum of its one-sample updates, and rlax."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import jaxtd
from tests.rules import cases
from tests.rules.cases import ACTIONS, BEHAVIOUR, CONTROL, DECAY, POLICY, PREDICTION, RULES, N

KINDS = [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "linear")) for kind in cases.KINDS]


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_field_is_its_formula_on_and_off_policy_and_with_episodes(name, kind):
    for setting in cases.SETTINGS:
        rule = cases.rule(name, kind, *setting)
        state = cases.state_of(rule)
        expected = cases.reference(name, kind, *setting)(state)
        assert_allclose(cases.whole_field(rule, state), expected, atol=1e-12)


@functools.cache
def large_mdp():
    random, n = np.random.default_rng(0), 520
    pairs = np.arange(n * ACTIONS)
    targets = np.c_[(pairs // ACTIONS + 1) % n, random.integers(0, n, (len(pairs), 2))]
    entries = random.dirichlet(np.ones(3), len(pairs)).ravel()
    transitions = scipy.sparse.csr_array((entries, (pairs.repeat(3), targets.ravel())))
    rewards = random.normal(size=(n, ACTIONS))
    mdp = jaxtd.MDP(transitions, rewards, 0.9)
    return mdp, mdp.under(np.full((n, ACTIONS), 0.5)), 0.9 * transitions.toarray(), rewards


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PREDICTION, "dqn"])
def test_the_field_on_a_sparse_chain(name):
    problem, chain, onward, rewards = large_mdp()
    if name in PREDICTION:
        problem, rewards = chain, rewards.mean(axis=1)
        onward = onward.reshape(len(rewards), ACTIONS, -1).mean(axis=1)
    random = np.random.default_rng(1)
    features, d = random.normal(size=(rewards.size, 3)), random.dirichlet(np.ones(rewards.size))
    rule = RULES[name](problem, jaxtd.Linear(features), weights=d, weight_decay=DECAY)
    assert max(map(np.size, jax.tree.leaves(rule.bare()))) < 20 * rewards.size

    def at(theta):
        return features @ theta, features, np.zeros((len(d), 3, 3))

    expected = cases.field(name, at, (d, rewards.ravel(), onward), *cases.point(3))
    assert_allclose(cases.whole_field(rule, cases.state_of(rule)), expected, atol=1e-12)


def every_transition(name, off_policy, episodic):
    """Each (s, a, s′) as a `Transition`, with the chance that the behaviour policy draws it."""
    acting = BEHAVIOUR if off_policy else POLICY
    s, a, t = np.indices((N, ACTIONS, N), np.uint32).reshape(3, -1)
    chance, onward = acting[s, a] * cases.TRANSITIONS[s, a, t], t < N - episodic
    columns = cases.REWARDS[s, a, t], cases.DISCOUNT * onward
    ones, visits = np.ones(len(s)), cases.visits(acting, episodic)[s]
    if name in CONTROL:
        return jaxtd.Transition(s * ACTIONS + a, *columns, t * ACTIONS, onward, ones, ones), (
            visits * chance
        )
    each = jaxtd.Transition(s, *columns, t, onward, ones, POLICY[s, a] / acting[s, a])
    if name != "residual":
        return each, visits * chance
    i, j = np.nonzero(s[:, None] == s)
    first, second = (jax.tree.map(lambda x, rows=rows: x[rows], each) for rows in (i, j))
    return first._replace(second=second), visits[i] * chance[i] * chance[j]


@jax.jit
def summed_updates(rule, theta, further, transitions, chances):
    v = rule.pointwise(theta, False)
    zero = jax.tree.map(jnp.zeros_like, v.parameters)

    def one(transition):
        directions = rule.update(v, rule.pointwise(further, False).parameters, transition, None)[0]
        return jnp.concatenate(
            [ravel_pytree(v.added(zero, x))[0][: len(theta)] for x in directions]
        )

    return chances @ jax.vmap(one)(transitions)


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("kind", ["linear", "network"])
def test_the_field_is_the_weighted_sum_of_the_one_sample_updates(name, kind):
    for setting in cases.SETTINGS:
        rule = cases.rule(name, kind, *setting)
        theta, further = cases.point(m := rule.value.size)
        transitions = every_transition(name, *setting)
        found = summed_updates(rule.for_sampling(True), theta, further, *transitions)
        decay = np.r_[
            DECAY * theta, (name == "tdrc") * cases.RATIO * cases.REGULARIZATION * further
        ]
        assert len(found) == (2 * m if name in ("gtd2", "tdrc") else m)
        field = cases.whole_field(rule, cases.state_of(rule))
        assert_allclose(found - decay[: len(found)], field[: len(found)], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td", "target", "q", "dqn", "sarsa"])
def test_the_field_is_minus_the_gradient_of_rlaxs_loss(name):
    import rlax

    rule, values = (
        cases.rule(name, "network", True, True),
        cases.value("network", name in CONTROL)[1],
    )
    theta, frozen = cases.point(rule.value.size)
    transitions, chances = every_transition(name, True, True)

    def loss(theta, x):
        now, later = values(theta), values(frozen if name in ("target", "dqn") else theta)
        step = x.reward, x.discount
        if name in PREDICTION:
            return x.ratio * rlax.td_learning(now[x.state], *step, later[x.next_state]) ** 2 / 2
        (s, a), t = divmod(jnp.int32(x.state), ACTIONS), x.next_state // ACTIONS
        arguments = now.reshape(N, -1)[s], a, *step, later.reshape(N, -1)[t]
        if name == "sarsa":
            return rlax.expected_sarsa(*arguments, jnp.asarray(POLICY)[t]) ** 2 / 2
        return rlax.q_learning(*arguments) ** 2 / 2

    gradient = jax.jit(jax.grad(lambda x: chances @ jax.vmap(loss, (None, 0))(x, transitions)))
    field = cases.whole_field(rule, cases.state_of(rule))[: len(theta)]
    assert_allclose(field, -np.asarray(gradient(theta)) - DECAY * theta, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("n", [N, 520])
def test_a_field_differentiates_in_the_rewards(n):
    transitions, features = jaxtd.ring(n).transitions, np.random.default_rng(0).normal(size=(n, 3))

    def field(rewards):
        chain = jaxtd.MRP(transitions, rewards, 0.9)
        return jaxtd.ResidualGradient(chain, jaxtd.Linear(features)).field(np.ones(3))

    expected = (features - 0.9 * transitions @ features).T / n
    assert_allclose(jax.jit(jax.jacrev(field))(np.ones(n)), expected, atol=1e-14)
