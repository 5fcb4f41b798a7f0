"""Products with ∇V and the kernel, against the Jacobian from plain autodiff."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from numpy.testing import assert_allclose

import jaxtd
from jaxtd._jax.convolutions import by_patches
from jaxtd._jax.outer_products import factored_gradient
from jaxtd.values.linearisation import linearise

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(7, 3))


def written(apply, **shapes):
    params = {name: RANDOM.normal(size=shape) for name, shape in shapes.items()}
    return jaxtd.Network.from_function(apply, params, FEATURES)


class Flax(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.gelu(linen.LayerNorm()(linen.Dense(5)(x[None])))
        return linen.Dense(1)(x + linen.Dense(5)(x))[0]


def flax():
    return jaxtd.Network.from_function(
        Flax().apply, Flax().init(jax.random.key(0), FEATURES[0]), FEATURES
    )


def mlp():
    model = eqx.nn.MLP(3, "scalar", 5, 2, jnp.tanh, key=jax.random.key(0))
    return jaxtd.Network(model, FEATURES)


def filtered(p, x):
    return jnp.tanh(jnp.convolve(jnp.tanh(p["w"] @ x), p["filter"], "same")).sum()


# Each value function, and the sizes of the outer products that its gradient should show.
VALUES = {
    "equinox": (mlp, [(5, 3), (5, 5)]),
    "flax": (flax, [(3, 5), (5, 5)]),
    "transposed, scaled and inside jit": (
        lambda: written(jax.jit(lambda p, x: jnp.sin(x @ (2 * p["w"].T / 3)).sum()), w=(4, 3)),
        [(4, 3)],
    ),
    "einsum": (
        lambda: written(lambda p, x: jnp.sin(jnp.einsum("iab,i", p["w"], x)).sum(), w=(3, 2, 2)),
        [(3, 4)],
    ),
    "shuffled axes": (
        lambda: written(lambda p, x: jnp.sin(jnp.einsum("aib,i", p["w"], x)).sum(), w=(2, 3, 2)),
        [],
    ),
    "tied": (
        lambda: written(lambda p, x: jnp.sin(p["w"] @ jnp.sin(p["w"] @ x)).sum(), w=(3, 3)),
        [],
    ),
    "convolution": (lambda: written(filtered, w=(6, 3), filter=(3,)), [(6, 3)]),
}


@pytest.mark.parametrize("name", [*VALUES, "formula"])
def test_products_and_kernel_match_the_jacobian(name):
    value = (
        VALUES[name][0]() if name in VALUES else jaxtd.Formula(lambda x: jnp.sin(FEATURES @ x), 3)
    )
    theta, change = RANDOM.normal(size=(2, value.size))
    weights, states = RANDOM.normal(size=7), np.array([5, 0, 2])

    @jax.jit
    def found(theta):
        here = linearise(value, theta)
        exact = here.values, here.gradient(weights), here.kernel(states)
        return exact, (here.push(change), here.pull(weights)), jax.jacfwd(value)(theta)

    (values, gradient, kernel), rounded, jacobian = found(theta)
    assert_allclose(values, value(theta), atol=1e-12)
    assert_allclose(gradient, weights @ jacobian, atol=1e-11)
    assert_allclose(kernel, jacobian @ jacobian[states].T, atol=1e-10)
    for product, expected in zip(rounded, (jacobian @ change, weights @ jacobian), strict=True):
        assert_allclose(product, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", VALUES)
def test_dense_layers_are_found_however_they_are_written(name):
    make, expected = VALUES[name]
    value = make()
    arguments = np.zeros(value.size), FEATURES[0]
    _, pieces = jax.eval_shape(factored_gradient(value._one_state, (), *arguments), *arguments)
    assert [(piece[0].size, piece[1].size) for piece in pieces if len(piece) == 2] == expected


@pytest.mark.parametrize("seed", range(6))
def test_patches_give_the_convolution(seed):
    random = np.random.default_rng(seed)
    layout = [("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "CNWH")][seed % 2]
    shapes = [((2, 3, 6, 7), (4, 3, 2, 3)), ((2, 6, 7, 3), (2, 3, 3, 4))][seed % 2]
    signal, filters = (random.normal(size=shape) for shape in shapes)
    strides, signal_spacing, filter_spacing = random.integers(1, 3, (3, 2)).tolist()
    padding = [tuple(edges) for edges in random.integers(-1, 3, (2, 2)).tolist()]

    def convolved(signal, filters):
        options = strides, padding, signal_spacing, filter_spacing, layout
        return jax.lax.conv_general_dilated(signal, filters, *options)

    parameters = jax.make_jaxpr(convolved)(signal, filters).eqns[0].params
    found = jax.jit(lambda *arrays: by_patches(*arrays, **parameters))(signal, filters)
    assert_allclose(found, convolved(signal, filters), atol=1e-12)
