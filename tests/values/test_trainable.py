"""θ holds only the arrays that learn."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import stop_gradient
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import TD, Formula, Network
from tests.values.models import FEATURES, chain, standardised

KEY = jax.random.key(0)


@pytest.mark.slow
def test_arrays_under_stop_gradient_are_as_constants_in_a_formula():
    def values(theta):
        return jnp.tanh(theta[:2] * (FEATURES - 100) / 10 + 0.5) @ theta[2:]

    value = Network(standardised(), FEATURES)
    theta = value.flatten(standardised())
    assert_array_equal(theta, [0.5, -1, 1, 0.3])
    assert eqx.tree_equal(value.unflatten(theta), jax.tree.map(jnp.asarray, standardised()))
    assert value.smoothness == 3
    found, expected = (TD(chain(), v).residual(jnp.sin, theta) for v in (value, Formula(values, 4)))
    assert_allclose(found, expected, rtol=1e-12)


def recurrent(p, x):
    return jax.lax.scan(lambda y, _: (p["a"] * y + stop_gradient(p["b"]), None), x, length=2)[0]


@jax.custom_vjp
def straight_through(x):
    return jnp.round(x)


straight_through.defvjp(lambda x: (jnp.round(x), None), lambda _, g: (g,))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("apply", "theta"),
    [
        (lambda p, x: p["a"] * x, [2]),
        (lambda p, x: p["a"] * jnp.where(x > p["b"], x, 0), [2]),
        (jax.jit(lambda p, x: p["a"] * stop_gradient(jnp.exp(p["b"]) * x)), [2]),
        (recurrent, [2]),
        (lambda p, x: p["a"] * x + p["b"] * stop_gradient(p["b"]), [2, 3]),
        (lambda p, x: p["a"] * straight_through(p["b"] * x), [2, 3]),
        (lambda p, x: jax.nn.softmax(jnp.r_[p["a"] * x, p["b"]])[0], [2, 3]),
    ],
)
def test_an_array_is_in_theta_if_it_gets_a_gradient(apply, theta):
    params = {"a": np.float32([2]), "b": np.float32([3]), "name": None}
    value = Network.from_function(apply, params, [[1.0], [4.0]])
    assert_array_equal(value.flatten(params), theta)
    exact = jax.tree.map(np.float64, params)
    assert_allclose(value(theta), [np.sum(apply(exact, np.array([x]))) for x in (1.0, 4.0)], 1e-13)


def test_a_python_float_in_params_learns():
    params = [np.ones(1), 2.0]
    value = Network.from_function(lambda p, x: p[0] @ x + p[1], params, FEATURES)
    assert_array_equal(value.flatten(params), [1, 2])
    assert_allclose(value([2.0, -180.0]), [0, 30, 40])


@pytest.mark.slow
def test_the_residual_has_the_true_derivative_of_a_field_with_stop_gradient():
    td = TD(chain(), Formula(lambda t: FEATURES[:, 0] / 100 * t[0] * stop_gradient(t[0] + t[1]), 2))
    theta, shift = np.array([0.7, 0.4]), np.array([1.0, -2.0])
    ahead, behind = np.asarray(td.gradient(theta + 1e-6 * np.outer([1, -1], shift)))
    expected = -(ahead - behind) / 2e-6 - td.skew(theta)
    assert_allclose(td.residual(lambda _: jnp.asarray(shift), theta), expected, atol=1e-8)


@pytest.mark.slow
def test_trainable_chooses_theta_for_the_flow_and_for_sampling():
    model = eqx.nn.MLP(1, "scalar", 4, 1, jnp.tanh, use_final_bias=False, key=KEY)
    head = eqx.tree_at(lambda m: m.layers[1], jax.tree.map(lambda _: False, model), True)
    value = Network(model, FEATURES / 100, trainable=head)
    hidden = np.tanh(FEATURES / 100 @ model.layers[0].weight.T + model.layers[0].bias)
    theta, found = value.flatten(model), []
    for td in (TD(chain(), value), TD(chain(), jaxtd.Linear(hidden))):
        run = jaxtd.sample(td, theta, 20, step_size=0.1, key=KEY)
        found.append([td.field(theta), run.theta[0, -1]])
    assert_allclose(*found, rtol=1e-10)


@pytest.mark.parametrize(
    ("trainable", "size"), [(True, 6), (eqx.is_array, 6), (lambda x: x.ndim == 1, 2)]
)
def test_trainable_replaces_the_default(trainable, size):
    assert Network(standardised(), FEATURES, trainable=trainable).size == size


@pytest.mark.parametrize(
    ("trainable", "message"),
    [
        (False, "θ would be empty"),
        ({"a": True}, "shaped like the model"),
        ("mean", "True or False"),
    ],
)
def test_a_bad_trainable_is_named(trainable, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Network(standardised(), FEATURES, trainable=trainable)


@pytest.mark.parametrize("state_in_params", [False, True])
def test_equinox_batch_norm_keeps_its_statistics(state_in_params):
    norm = eqx.nn.BatchNorm(1, "batch", eps=0.0, mode="ema", inference=True)
    state = eqx.nn.State(norm).set(norm.ema_state_index, (np.array([100.0]), np.array([25.0])))
    if state_in_params:
        value = Network.from_function(lambda p, x: p[0](x, p[1])[0], (norm, state), FEATURES)
    else:
        value = Network.from_function(lambda model, x: model(x, state)[0], norm, FEATURES)
    assert_allclose(value([3.0, 1.0]), [-5, 4, 7], rtol=1e-13)


def test_later_changes_to_the_model_do_not_reach_the_value_function():
    model, slope = standardised(), np.ones(1)
    value = Network.from_function(lambda model, x: slope * model(x), model, FEATURES)
    expected = [float(model(x)) for x in FEATURES]
    model.mean[:], slope[...] = 0, 5
    assert_allclose(value(value.flatten(model)), expected, rtol=1e-13)


def test_a_network_is_made_and_differentiated_under_jit():
    @jax.jit
    def total(model, slope):
        value = Network.from_function(lambda model, x: slope * model(x), model, FEATURES)
        return value(value.flatten(model)).sum()

    expected = sum(standardised()(x) for x in FEATURES)
    assert_allclose(jax.grad(total, 1)(standardised(), 2.0), expected, rtol=1e-13)
