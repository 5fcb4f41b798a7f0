"""Products with ∇V and the kernel, against the Jacobian from plain autodiff."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from numpy.testing import assert_allclose

import jaxtd
from jaxtd._jax.outer_products import factored_gradient
from jaxtd.values.linearisation import column_cost, linearise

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


def embedded(read, shape=(5, 2), states=(3, 0, 4, 3, 1, -1, 2)):
    params = {"table": RANDOM.normal(size=shape), "w": RANDOM.normal(size=(4, 2))}
    return jaxtd.Network.from_function(
        lambda p, s: jnp.sin(p["w"] @ read(p["table"], s)).sum(), params, np.array(states)
    )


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
    "embedding": (lambda: embedded(lambda table, s: 2 * table[s]), [(5, 2), (4, 2)]),
    "embedding of a grid": (
        lambda: embedded(lambda table, s: table[s % 2, s % 3], (2, 3, 2)),
        [(6, 2), (4, 2)],
    ),
    "embedding read past its end": (
        lambda: embedded(lambda table, s: jnp.take(table, s + 1, axis=0, fill_value=0.5)),
        [(5, 2), (4, 2)],
    ),
    "two rows of an embedding": (
        lambda: embedded(lambda table, s: table[jnp.array([s, s // 2])].sum(axis=0)),
        [(4, 2)],
    ),
    "column of an embedding": (lambda: embedded(lambda table, s: table[:, s], (2, 5)), [(4, 2)]),
}


@pytest.mark.slow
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
        exact = here.values, here.gradient(weights), here.kernel(states), here.diagonal
        return (
            exact,
            (here.push(change), here.pull(weights)),
            jax.jacfwd(value)(theta),
            value(theta),
        )

    (values, gradient, kernel, diagonal), rounded, jacobian, plain = jax.device_get(found(theta))
    assert_allclose(values, plain, atol=1e-12)
    assert_allclose(gradient, weights @ jacobian, atol=1e-11)
    assert_allclose(kernel, jacobian @ jacobian[states].T, atol=1e-10)
    if name in VALUES:
        assert_allclose(diagonal, np.sum(jacobian**2, axis=1), atol=1e-10)
    for product, expected in zip(rounded, (jacobian @ change, weights @ jacobian), strict=True):
        assert_allclose(product, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", VALUES)
def test_dense_layers_are_found_however_they_are_written(name):
    make, expected = VALUES[name]
    value = make()
    arguments = np.zeros(value.size), value.features[0]
    _, pieces = jax.eval_shape(factored_gradient(value._one_state, (), *arguments), *arguments)
    assert [(piece[0].size, piece[1].size) for piece in pieces if len(piece) == 2] == expected


@pytest.mark.parametrize("dense", [False, True])
def test_a_large_embedding_is_factored_only_beside_dense_layers(dense):
    params = {"table": np.ones((400, 2)), "w": np.ones((4, 2) if dense else 2)}
    value = jaxtd.Network.from_function(
        lambda p, s: jnp.sin(p["w"] @ p["table"][s]).sum(), params, np.arange(400)
    )
    assert (column_cost(value) < 0.01) == dense
    # The solver corrects for the kernel's diagonal by itself only where it is given none.
    assert jax.eval_shape(lambda x: linearise(value, x).diagonal, np.ones(value.size)) is None


def test_networks_of_one_form_share_a_trace_but_not_their_fixed_arrays(monkeypatch):
    traces = []
    monkeypatch.setattr(
        "jaxtd.values.linearisation.factored_gradient",
        lambda *given: traces.append(1) or factored_gradient(*given),
    )

    def apply(p, x):
        return jax.lax.stop_gradient(p["scale"]) * (p["w"] @ x)

    gradient = jax.jit(lambda value: linearise(value, np.ones(3)).gradient(np.ones(7)))
    for scale in (2.0, 5.0):
        value = jaxtd.Network.from_function(apply, {"scale": scale, "w": np.ones(3)}, FEATURES)
        column_cost(value)
        assert_allclose(gradient(value), scale * FEATURES.sum(axis=0))
    assert len(traces) == 1
