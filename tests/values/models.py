"""Small models with arrays that don't learn, made without random numbers."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxtd

FEATURES = np.array([[90.0], [105.0], [110.0]])


def chain():
    return jaxtd.MRP([[0.2, 0.8, 0], [0, 0.3, 0.7], [0.6, 0, 0.4]], [1, 0, -2], 0.9)


class Standardised(eqx.Module):
    mean: jax.Array
    weights: jax.Array
    scale: jax.Array

    def __call__(self, x):
        mean, scale = jax.lax.stop_gradient((self.mean, self.scale))
        return self.weights[1] @ jnp.tanh(self.weights[0] * (x - mean) / scale + 0.5)


def standardised(key=None):
    return Standardised(np.array([100.0]), np.array([[0.5, -1], [1, 0.3]]), np.array([10.0]))
