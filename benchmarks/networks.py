"""The architectures that papers use, each as a user would write it. All map features to a value."""

import equinox as eqx
import jax
import jax.numpy as jnp


class Dense(eqx.Module):
    """Dense layers, each with an optional LayerNorm and, past the first, a skip connection."""

    layers: list
    norms: list
    head: eqx.nn.Linear
    activation: object = eqx.field(static=True)
    skips: bool = eqx.field(static=True)

    def __init__(self, inputs, width, depth, activation, key, norm=False, skips=False):
        *keys, last = jax.random.split(key, depth + 1)
        sizes = [inputs] + [width] * (depth - 1)
        self.layers = [eqx.nn.Linear(n, width, key=k) for n, k in zip(sizes, keys, strict=True)]
        self.norms = [eqx.nn.LayerNorm(width) if norm else eqx.nn.Identity() for _ in keys]
        self.head = eqx.nn.Linear(width, "scalar", key=last)
        self.activation, self.skips = activation, skips

    def __call__(self, x):
        for i, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            y = self.activation(norm(layer(x)))
            x = x + y if self.skips and i else y
        return self.head(x)


class Convolution(eqx.Module):
    """A dense layer makes a signal of length `width`, which a convolution of 4 channels reads."""

    first: eqx.nn.Linear
    convolution: eqx.nn.Conv1d
    head: eqx.nn.Linear
    activation: object = eqx.field(static=True)

    def __init__(self, inputs, width, depth, activation, key):
        keys = jax.random.split(key, 3)
        self.first = eqx.nn.Linear(inputs, width, key=keys[0])
        self.convolution = eqx.nn.Conv1d(1, 4, 5, padding=2, key=keys[1])
        self.head = eqx.nn.Linear(4 * width, "scalar", key=keys[2])
        self.activation = activation

    def __call__(self, x):
        signal = self.activation(self.first(x))[None]
        return self.head(self.activation(self.convolution(signal)).ravel())


class Embedding(eqx.Module):
    """A table of 16 numbers for each of `inputs` states, then dense layers."""

    table: eqx.nn.Embedding
    rest: Dense

    def __init__(self, inputs, width, depth, activation, key):
        keys = jax.random.split(key)
        self.table = eqx.nn.Embedding(inputs, 16, key=keys[0])
        self.rest = Dense(16, width, depth, activation, keys[1])

    def __call__(self, state):
        return self.rest(self.table(state))


def action_values(inputs, width, actions):
    return lambda key: eqx.nn.MLP(inputs, actions, width, 2, jnp.tanh, key=key)


ACTIVATIONS = {"tanh": jnp.tanh, "gelu": jax.nn.gelu, "silu": jax.nn.silu, "elu": jax.nn.elu}
ARCHITECTURES = {
    "mlp": lambda n, width, depth, f, key: eqx.nn.MLP(n, "scalar", width, depth, f, key=key),
    "layer-norm": lambda *arguments: Dense(*arguments, norm=True),
    "skip": lambda *arguments: Dense(*arguments, skips=True),
    "convolution": Convolution,
    "embedding": Embedding,
}
