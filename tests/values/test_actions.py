"""Action values, and their form with one entry for each state-action pair."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd.values.linearisation import linearise
from jaxtd.values.pairs import over_pairs

RANDOM = np.random.default_rng(0)
FEATURES, KEY = RANDOM.normal(size=(4, 2)), jax.random.key(0)
TABLE = RANDOM.normal(size=(4, 3, 5))


def model(key=KEY, activation=jnp.tanh):
    return eqx.nn.MLP(2, 3, 5, 1, activation, key=key)


def duelling(p, x):
    hidden = jnp.tanh(x @ p["hidden"])
    advantages = hidden @ p["advantage"]
    return p["value"] @ hidden + advantages - advantages.mean()


def by_numpy(net):
    first, last = net.layers
    return np.tanh(FEATURES @ np.asarray(first.weight).T + first.bias) @ last.weight.T + last.bias


@pytest.fixture(scope="module")
def q():
    return jaxtd.Network(model(), FEATURES, actions=3)


@pytest.mark.slow
def test_a_network_gives_a_row_of_values_for_each_state(q):
    starts = jaxtd.fresh_starts(q, model, 2, key=KEY)
    expected = np.array([by_numpy(model(key)) for key in jax.random.split(KEY, 2)])
    assert (q.state_count, q.actions, q.smoothness) == (4, 3, 3)
    assert_allclose(q(starts), expected, atol=1e-14)
    flat = over_pairs(q, 4, 3)
    assert (flat.state_count, flat.actions) == (12, None)
    assert_allclose(flat(starts), expected.reshape(2, 12), atol=1e-14)
    assert_allclose(q.jacobian(starts[0]), jax.jit(jax.jacfwd(q))(starts[0]), atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlp", "duelling", "embedding"])
def test_products_and_kernel_match_the_jacobian(q, name):
    if name == "duelling":
        shapes = {"hidden": (2, 5), "advantage": (5, 3), "value": (5,), "unused": (2,)}
        params = {name: RANDOM.normal(size=shape) for name, shape in shapes.items()}
        q = jaxtd.Network.from_function(duelling, params, FEATURES, actions=3, trainable=True)
    if name == "embedding":
        params = RANDOM.normal(size=(3, 2)), RANDOM.normal(size=(2, 3))
        q = jaxtd.Network.from_function(
            lambda p, s: jnp.tanh(p[0][s]) @ p[1], params, [2, 0, 1, 2], actions=3
        )
    flat, pairs = over_pairs(q, 4, 3), np.array([7, 0, 11])
    (theta, change), weights = RANDOM.normal(size=(2, q.size)), RANDOM.normal(size=12)

    @jax.jit
    def found(theta):
        here = linearise(flat, theta)
        exact = here.values, here.gradient(weights), here.kernel(pairs), here.diagonal
        rounded = here.push(change), here.pull(weights)
        return exact, rounded, q(theta).ravel(), flat.jacobian(theta)

    exact, rounded, values, J = jax.device_get(found(theta))
    for x, y in zip(exact, (values, weights @ J, J @ J[pairs].T, (J * J).sum(1)), strict=True):
        assert_allclose(x, y, atol=1e-11)
    products = J @ change, weights @ J
    for x, y in zip(rounded, products, strict=True):
        assert_allclose(x, y, atol=1e-5 * np.abs(y).max())


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [True, False])
def test_one_pair_and_one_state_agree_with_all_values(q, outputs):
    if not outputs:
        q = jaxtd.Network.from_function(
            lambda w, x: jnp.sin(w @ x), np.ones(5), TABLE.reshape(12, 5)
        )
    flat, theta = over_pairs(q, 4, 3), RANDOM.normal(size=q.size)

    @jax.jit
    def found(theta, pair, state):
        pieces = flat._split(theta)
        return flat(theta), flat._entry(pieces, pair), flat._action_values(pieces, state, 3)

    values, one, row = found(theta, 7, 3)
    assert_allclose(np.r_[one, row], values[np.array([7, 9, 10, 11])], atol=1e-14)


def test_tables_features_and_formulas_become_values_of_pairs():
    theta, table = RANDOM.normal(size=5), jaxtd.Tabular(12)
    assert over_pairs(table, 4, 3) is table
    assert isinstance(over_pairs(jaxtd.Linear(TABLE), 4, 3), jaxtd.Linear)
    for value in (jaxtd.Linear(TABLE), jaxtd.Formula(lambda x: TABLE @ x, 5)):
        assert_allclose(value(theta), TABLE @ theta)
        assert_allclose(over_pairs(value, 4, 3)(theta), (TABLE @ theta).ravel())


def test_a_users_own_value_has_no_actions_unless_it_says_so():
    class Own(jaxtd.Value):
        size: int = eqx.field(static=True)
        state_count: int = eqx.field(static=True)
        smoothness: int = eqx.field(static=True)

        def __call__(self, theta):
            return theta.reshape(self.state_count, -1) if self.actions else theta

    assert Own(6, 6, 3).actions is None
    assert_allclose(over_pairs(Own(6, 3, 3, actions=2), 3, 2)(np.arange(6.0)), np.arange(6))


def test_labelled_features_follow_the_states_and_the_pairs():
    q = jaxtd.Network(model(), pd.DataFrame(FEATURES, index=list("dcba")), actions=3)
    assert_allclose(over_pairs(q, list("abcd"), 3).features, FEATURES[::-1])
    index = pd.MultiIndex.from_product([list("ba"), [0, 1]])
    linear = jaxtd.Linear(pd.DataFrame(FEATURES, index=index))
    assert_allclose(over_pairs(linear, list("ab"), 2).features, FEATURES[[2, 3, 0, 1]])


def test_kinks_and_faults_are_found_in_any_output():
    assert jaxtd.Network(model(activation=jax.nn.relu), FEATURES, actions=3).smoothness == 0
    with pytest.raises(ValueError, match="index 3 on an axis of length 3"):
        jaxtd.Network.from_function(lambda p, s: p[s], np.ones((3, 2)), np.arange(4), actions=2)


def test_values_that_do_not_fit_are_refused(q):
    with pytest.raises(ValueError, match=r"shape \(3,\) for one state.*pass actions=3"):
        jaxtd.Network(model(), FEATURES)
    with pytest.raises(ValueError, match=r"shape \(3,\) for one state, but actions=2"):
        jaxtd.Network(model(), FEATURES, actions=2)
    with pytest.raises(ValueError, match="4 states and 3 actions, but the MDP has 3 states and 4"):
        over_pairs(q, 3, 4)
    with pytest.raises(ValueError, match=r"gives 4 values.*needs 12"):
        over_pairs(jaxtd.Tabular(4), 4, 3)
    with pytest.raises(TypeError, match=r"not MLP.*actions=3"):
        over_pairs(model(), 4, 3)
    with pytest.raises(ValueError, match="action values"):
        jaxtd.TD(jaxtd.RawProcess(np.eye(4), np.zeros(4)), q)
