"""Small problems that many tests share, so that they also share compiled code."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxtd


def example(h=0.1):
    """The paper's Example 4.1."""
    return jaxtd.problems.example_4_1(h).td


def example_transform(h=0.1):
    """The T that solves Example 4.1's PDE."""
    return jaxtd.problems.example_4_1(h).transform


def network(seed=0, states=8, inputs=4, width=16, depth=1, activation=jnp.tanh):
    """TD for an MLP on a Garnet chain, and the MLP's initial θ."""
    chain, model = jax.random.split(jax.random.key(seed))
    mlp = eqx.nn.MLP(inputs, "scalar", width, depth, activation, key=model)
    value = jaxtd.Network(mlp, np.random.default_rng(seed).normal(size=(states, inputs)))
    return jaxtd.TD(jaxtd.garnet(states, 3, key=chain), value), np.asarray(value.flatten(mlp))


def linear(seed=0, states=8, size=3):
    """TD with random linear features on a Garnet chain."""
    features = np.random.default_rng(seed).normal(size=(states, size))
    return jaxtd.TD(jaxtd.garnet(states, 3, key=jax.random.key(seed)), jaxtd.Linear(features))
