"""Value functions: their values, Jacobians, parameter order and bad input."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

from jaxtd import Formula, Linear, Network, Tabular, fresh_starts, nearby_starts
from tests.simulation.reference import compilations

KEY = jax.random.key(0)
FEATURES = np.random.default_rng(0).normal(size=(5, 4))


def mlp(key=KEY, outputs="scalar", width=16):
    return eqx.nn.MLP(4, outputs, width, 1, jnp.tanh, key=key)


def after(layer):
    first = layer if isinstance(layer, eqx.Module) else eqx.nn.Lambda(layer)
    return eqx.nn.Sequential([first, eqx.nn.Linear(4, 1, key=KEY)])


def scaled_kink(scale, theta):
    return scale * jnp.abs(theta)


@pytest.mark.slow
@pytest.mark.parametrize("outputs", ["scalar", 1])
def test_network_is_the_model_at_each_state(outputs):
    model = mlp(outputs=outputs)
    value = Network(model, FEATURES)
    first, last = ((np.asarray(x.weight), np.asarray(x.bias)) for x in model.layers)
    expected = np.tanh(FEATURES @ first[0].T + first[1]) @ last[0].T + last[1]
    assert_allclose(eqx.filter_jit(value)(value.flatten(model)), expected[:, 0], rtol=1e-13)


def test_theta_is_in_ravel_pytree_order_and_round_trips():
    model = mlp()
    value = Network(model, FEATURES)
    theta = value.flatten(model)
    assert_array_equal(theta, ravel_pytree(eqx.filter(model, eqx.is_inexact_array))[0])
    assert eqx.tree_equal(value.unflatten(theta), model)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Tabular(3),
        lambda: Linear(FEATURES),
        lambda: Formula(lambda theta: jnp.sin(FEATURES @ theta), 4),
        lambda: Network(mlp(), FEATURES),
    ],
)
def test_jacobian_matches_finite_differences(make):
    value = make()
    theta, direction = np.random.default_rng(1).normal(size=(2, value.size))
    at = eqx.filter_jit(value)
    expected = (np.asarray(at(theta + 1e-6 * direction)) - at(theta - 1e-6 * direction)) / 2e-6
    assert_allclose(np.asarray(eqx.filter_jit(value.jacobian)(theta)) @ direction, expected, 1e-7)


def test_integer_features_reach_an_embedding():
    value = Network(eqx.nn.Embedding(weight=jnp.zeros((3, 1))), [2, 0, 2])
    assert_array_equal(value(jnp.array([5.0, 6, 7])), [7, 5, 7])


@pytest.mark.parametrize(
    ("activation", "smoothness"),
    [
        (jnp.tanh, 3),
        (jax.nn.gelu, 3),
        (jax.nn.softplus, 3),
        (jax.nn.relu, 0),
        (jax.nn.leaky_relu, 0),
        (jax.nn.elu, 1),
        (lambda x: jax.nn.relu(x) ** 3, 2),
    ],
)
def test_kinks_are_found_and_smooth_branches_are_not(activation, smoothness):
    model = eqx.nn.MLP(4, "scalar", 16, 1, activation, key=KEY)
    assert Network(model, FEATURES).smoothness == smoothness


def test_kinks_are_found_for_a_value_made_under_jit():
    found = []

    @jax.jit
    def make():
        found.extend(Formula(f, 1).smoothness for f in (jnp.abs, jax.nn.softplus))

    make()
    assert found == [0, 3]


def test_nearby_starts_spread_in_proportion_to_theta():
    theta = np.array([1.0, 5])
    starts = np.asarray(nearby_starts(theta, 4000, key=KEY))
    assert_allclose(starts.mean(axis=0), theta, atol=0.02)
    assert_allclose(starts.std(axis=0), 0.2, rtol=0.05)


@pytest.mark.slow
def test_fresh_starts_are_separate_initialisations():
    value = Network(mlp(), FEATURES)
    expected = [value.flatten(mlp(key)) for key in jax.random.split(KEY, 2)]
    assert_allclose(fresh_starts(value, mlp, 2, key=KEY), expected, atol=1e-15)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Network(mlp(outputs=3), FEATURES), "single output"),
        (lambda: Network(mlp(), FEATURES.T), "one row of features"),
        (lambda: Network(mlp(), FEATURES * np.nan), r"features\[0, 0\] is NaN"),
        (lambda: Network(jnp.sum, FEATURES), "equinox module"),
        (lambda: Network(mlp(), FEATURES).flatten(mlp(width=4)), "shapes"),
        (lambda: Network(mlp(), FEATURES).unflatten(np.zeros(3)), r"must be \(97,\)"),
        (lambda: Linear(np.ones(3)), "must be a matrix"),
        (lambda: Tabular(0), "size must be at least 1"),
        (lambda: Formula(jnp.sum, 2), "one value for each state"),
        (lambda: Formula(lambda theta: FEATURES @ theta, 2), "size = 2"),
        (lambda: Formula(lambda theta: theta.astype(jnp.float32), 2), "float32"),
        (lambda: nearby_starts(np.zeros(3), 2, key=KEY), "all equal"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_float32_is_refused_with_the_line_that_fixes_it():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        Linear(FEATURES)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Formula(lambda t: t * t[2], 2), "index 2 on an axis of length 2"),
        (lambda: Formula(lambda t: t * t[-3], 2), "index -3 on an axis of length 2"),
        (lambda: Formula(lambda t: t[jnp.arange(6) // 2], 2), "index 2"),
        (lambda: Formula(jax.jit(lambda t: jnp.take(t, np.arange(3))), 2), "index 2"),
        (lambda: Formula(lambda t: t.at[2].add(1.0), 2), "index 2"),
        (lambda: Network(eqx.nn.Embedding(weight=np.zeros((99, 1))), np.arange(100)), "index 99"),
        (lambda: Network(after(lambda x: x * x[4]), FEATURES), "index 4 on an axis of length 4"),
        (lambda: Formula(lambda t: t.astype("f4").astype("f8"), 2), "rounds .* to float32"),
        (lambda: Network(after(eqx.nn.Dropout()), FEATURES), "inference_mode"),
        (lambda: Network(after(eqx.nn.BatchNorm(4, "batch", mode="ema")), FEATURES), "with state"),
        (lambda: Network(eqx.nn.Embedding(weight=np.zeros((3, 1), complex)), [0]), "complex"),
        (lambda: Formula(lambda t: t * t[1], 2)(np.ones(1)), "must have length 2"),
        (lambda: nearby_starts(np.full(3, 0.1), 2, key=KEY), "all equal"),
    ],
)
def test_what_would_give_wrong_numbers_in_silence_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_integer_features_are_not_truncated_by_a_layer():
    model, features = after(eqx.nn.LayerNorm(4, eps=0.0)), np.array([[0, 1, 1, 5], [3, 1, 0, 0]])
    normal = (features - features.mean(axis=1)[:, None]) / features.std(axis=1)[:, None]
    value, last = Network(model, features), model.layers[1]
    expected = normal @ np.asarray(last.weight[0]) + float(last.bias[0])
    assert_allclose(value(value.flatten(model)), expected, rtol=1e-13)


def test_only_inexact_leaves_are_parameters_and_they_are_float64():
    class Mixed(eqx.Module):
        weights: np.ndarray
        others: tuple

        def __call__(self, x):
            order, mask, _, scale, _ = self.others
            return scale * jnp.where(mask, self.weights[order], 0) @ x

    order, mask = np.array([3, 2, 1, 0]), np.array([True, True, False, True])
    value = Network(Mixed(np.ones(4, np.float32), (order, mask, KEY, 2.5, "label")), FEATURES)
    theta = np.array([0.1, 0.2, 0.3, 0.4])
    assert_allclose(value(theta), 2.5 * FEATURES @ (theta[order] * mask), rtol=1e-13)


def test_a_kink_is_found_at_any_scale():
    for scale in np.array([[1e-12], [1e12]]):
        assert Formula(jax.tree_util.Partial(scaled_kink, scale), 1).smoothness == 0


@pytest.mark.slow
def test_set_up_compiles_nothing_and_each_method_once():
    def use(seed):
        key, features = jax.random.key(seed), (1 + seed) * FEATURES[:3]
        model = mlp(key, width=3)
        with compilations() as set_up:
            value = Network(model, features)
            theta = value.flatten(value.unflatten(value.flatten(model)))
            Network(eqx.nn.Embedding(weight=np.ones((7, 1))), [6, seed])
            Formula(lambda theta: theta[np.array([0, 0, -1])], 2)
        with compilations() as calls:
            value(theta), value.jacobian(theta), nearby_starts(theta, 3, key=key, scale=1 + seed)
        return len(set_up), len(calls)

    assert [use(0), use(1)] == [(0, 3), (0, 0)]
    Network(eqx.nn.MLP(4, "scalar", 16, 1, key=KEY), FEATURES)
    model = eqx.nn.MLP(4, "scalar", 16, 1, key=jax.random.key(1))
    with compilations() as probes:
        assert Network(model, 2 * FEATURES).smoothness == 0
    assert not probes


@pytest.mark.slow
def test_a_new_value_function_sees_the_variables_that_have_changed():
    slope, matrix, key = 1.0, np.eye(2), jax.random.key(0)

    def sloped(x):
        return slope * x

    def turned(x):
        return jax.jit(lambda y: matrix @ y)(x)

    def model(key):
        layer = eqx.nn.Linear(2, "scalar", use_bias=False, key=key)
        return eqx.nn.Sequential([jax.tree.map(sloped, layer), eqx.nn.Lambda(sloped)])

    found, ones = [], np.ones(2)
    for slope in (1.0, 3.0):
        matrix, network = slope * np.eye(2), Network(model(key), np.eye(2))
        formulas = Formula(eqx.nn.Lambda(sloped), 2), Formula(turned, 2)
        starts = fresh_starts(network, model, 1, key=key)[0]
        found.append([starts, *(value(ones) for value in (network, *formulas))])
    assert_allclose(found[1], 3 * np.array(found[0]))


def test_a_formula_may_be_a_method_that_clips_and_returns_a_list():
    class Study:
        def values(self, theta):
            return [theta[jnp.clip(5, 0, 1)], 2.0]

    study = Study()
    first, second = (Formula(study.values, 2) for _ in range(2))
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert_allclose(jax.grad(lambda x: first([1.0, x]).sum())(0.7), 1)
    assert_allclose(jax.jit(lambda x: first(x))(np.float32([3, 4])), [4, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: Tabular(4),
        lambda: Linear(FEATURES),
        lambda: Formula(lambda theta: FEATURES @ theta, 4),
        lambda: Network(eqx.nn.Linear(4, 1, use_bias=False, key=KEY), FEATURES),
    ],
)
def test_values_take_any_array_of_theta(make):
    value, thetas = make(), np.random.default_rng(0).normal(size=(4, 300, 4))
    matrix = FEATURES if value.state_count == 5 else np.eye(4)
    assert_allclose(value(thetas), thetas @ matrix.T, atol=1e-14)
    assert_allclose(value.jacobian(thetas[0, :2]), [matrix, matrix])
