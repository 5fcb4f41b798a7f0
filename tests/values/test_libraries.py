"""Models from flax and haiku, against the libraries' own values and gradients."""

import functools

import flax
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import TD, Network
from tests.values.models import chain

KEY = jax.random.key(0)
FEATURES = np.array([[1.0, -1], [0.5, 2], [0, 0.3]])
SIZE = 9 + 6 + 4  # Two dense layers, with BatchNorm's scale and bias between them.


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.BatchNorm(use_running_average=True)(linen.Dense(3)(x))
        return linen.Dense(1)(jnp.tanh(x))


def linen_model(key):
    return Linen().apply, Linen().init(key, FEATURES[0])


def nnx_model(key, training=False):
    rngs = nnx.Rngs(key)
    norm = nnx.BatchNorm(3, use_running_average=not training, rngs=rngs)
    return nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), norm, jnp.tanh, nnx.Linear(3, 1, rngs=rngs))


@hk.without_apply_rng
@hk.transform_with_state
def haiku(x, training=False):
    x = hk.BatchNorm(True, True, 0.9)(hk.Linear(3)(x[None]), training)
    return hk.Linear(1)(jnp.tanh(x))[0]


def haiku_apply(both, x):
    return haiku.apply(*both, x)[0]


def haiku_model(key):
    return haiku_apply, haiku.init(key, FEATURES[0], True)


LIBRARIES = {
    "linen": (linen_model, lambda variables: variables["params"]),
    "nnx": (lambda key: (None, nnx_model(key)), lambda model: nnx.state(model, nnx.Param)),
    "haiku": (haiku_model, lambda both: both[0]),
}


@functools.cache
def made(library):
    """The value function, and the model in float64, with statistics that are not 0 and 1."""
    make, _ = LIBRARIES[library]
    apply, model = make(KEY)[0], jax.jit(lambda key: make(key)[1])(KEY)
    model = jax.tree.map(lambda x: np.asarray(x) + np.asarray(0.25, x.dtype), model)
    value = Network.from_function(apply, model, FEATURES) if apply else Network(model, FEATURES)
    exact = jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, model)
    return value, apply or (lambda model, x: model(x)), exact


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_only_parameters_are_in_theta(library):
    (value, apply, model), (make, parameters) = made(library), LIBRARIES[library]
    theta = value.flatten(model)
    assert (value.size, value.smoothness) == (SIZE, 3)
    assert_array_equal(theta, ravel_pytree(parameters(model))[0])
    jax.tree.map(assert_array_equal, value.unflatten(theta), model)
    starts = jaxtd.nearby_starts(theta, 2, key=KEY)
    values = jax.jit(jax.vmap(apply, (None, 0)))
    expected = [values(value.unflatten(start), FEATURES)[:, 0] for start in starts]
    assert_allclose(value(starts), expected, rtol=1e-12)
    fresh = jaxtd.fresh_starts(value, lambda key: make(key)[1], 2, key=KEY)
    second = jax.jit(lambda key: make(key)[1])(jax.random.split(KEY)[1])
    assert_allclose(fresh[1], ravel_pytree(parameters(second))[0], atol=1e-6)


@pytest.mark.slow
def test_td_follows_the_gradients_that_nnx_computes():
    value, _, model = made("nnx")
    td, rows = TD(chain(), value), []
    for x in FEATURES:
        gradient = nnx.grad(lambda model, x=x: model(x)[0])(jax.tree.map(jnp.asarray, model))
        rows.append(ravel_pytree(gradient)[0])
    transitions = np.array([[0.2, 0.8, 0], [0, 0.3, 0.7], [0.6, 0, 0.4]])
    values, stationary = model(FEATURES)[:, 0], np.linalg.matrix_power(transitions, 200)[0]
    errors = np.array([1, 0, -2]) + 0.9 * transitions @ values - values
    assert_allclose(td.field(value.flatten(model)), (stationary * errors) @ np.array(rows), 1e-10)


@pytest.mark.slow
def test_a_frozen_dict_of_variables_is_as_a_dict():
    variables = flax.core.freeze(made("linen")[2])
    assert Network.from_function(Linen().apply, variables, FEATURES).size == SIZE


def test_an_embedding_that_rounds_is_refused_with_the_way_out():
    with pytest.raises(ValueError, match=r"dtype=jnp\.float64"):
        Network(nnx.Embed(3, 1, rngs=nnx.Rngs(0)), [2, 0])
    value = Network(nnx.Embed(3, 1, dtype=jnp.float64, rngs=nnx.Rngs(0)), [2, 0])
    assert_array_equal(value([0.1, 0.2, 0.3]), [0.3, 0.1])


def test_layer_norms_are_smooth():
    module = linen.Sequential([linen.Dense(4), linen.LayerNorm(), linen.softplus, linen.Dense(1)])
    shapes = jax.eval_shape(module.init, KEY, FEATURES[0])
    variables = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)
    assert Network.from_function(module.apply, variables, FEATURES).smoothness == 3


@pytest.mark.slow
def test_a_weight_that_nnx_ties_appears_once():
    layer = nnx.Linear(2, 2, use_bias=False, rngs=nnx.Rngs(0))
    value = Network(nnx.Sequential(layer, layer, jnp.sum), FEATURES)
    matrix = np.array([[1.0, 2], [3, 4]])
    assert_allclose(value(matrix.ravel()), (FEATURES @ matrix @ matrix).sum(axis=1), rtol=1e-13)


def test_trainable_may_be_a_class_of_variable():
    assert Network(made("nnx")[2], FEATURES, trainable=nnx.BatchStat).size == 6


def test_a_model_in_training_mode_or_without_its_parameters_is_refused():
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        Network(nnx_model(KEY, training=True), FEATURES)
    with pytest.raises(TypeError, match="from_function"):
        Network(Linen(), FEATURES)
    with pytest.raises(ValueError, match="batch_stats"):
        Network.from_function(Linen().apply, {"params": made("linen")[2]["params"]}, FEATURES)


@pytest.mark.slow
def test_an_experiment_takes_a_flax_model():
    experiment = {
        "process": {"kind": "ring", "n": 3, "discount": 0.9},
        "value": {
            "kind": "network",
            "function": "tests.values.test_libraries:linen_model",
            "features": {"kind": "given", "rows": FEATURES.tolist()},
            "smoothness": 2,
        },
        "starts": {"kind": "fresh", "count": 2},
        "times": {"horizon": 1.0},
        "transforms": {"default": {"kind": "learned"}},
    }
    td, starts, _ = jaxtd.experiment_setting(experiment)
    assert (td.value.smoothness, starts.shape) == (2, (2, SIZE))
    experiment["value"]["trainable"], experiment["starts"]["kind"] = True, "nearby"
    assert jaxtd.experiment_setting(experiment).starts.shape == (2, SIZE + 6)


@pytest.mark.slow
def test_a_flax_model_is_simulated_and_sampled_like_its_formula():
    def values(theta):
        bias, kernel, shift, scale, last_bias, last = jnp.split(theta, [3, 9, 12, 15, 16])
        normal = (FEATURES @ kernel.reshape(2, 3) + bias - 0.25) / np.sqrt(1.25 + 1e-5)
        return jnp.tanh(normal * scale + shift) @ last + last_bias

    (value, _, model), found = made("nnx"), []
    for td in (TD(chain(), value), TD(chain(), jaxtd.Formula(values, SIZE))):
        flow = jaxtd.simulate(td, value.flatten(model), [0, 1.0])
        sampled = jaxtd.sample(td, value.flatten(model), 20, step_size=0.1, key=KEY)
        found.append([flow.theta[0, -1], sampled.theta[0, -1]])
    assert_allclose(*found, atol=1e-7)
