"""The count of continuous derivatives, against what calculus says of each function."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import nn
from jax.lax import stop_gradient

from jaxtd import TD, Formula, Network, RawProcess
from tests.simulation.reference import compilations

KEY = jax.random.key(0)
FEATURES = np.random.default_rng(0).normal(size=(5, 4))


def by_hand(x):
    weights = jnp.exp(x - x.max())
    return weights / weights.sum()


def in_a_loop(function):
    return lambda x: jax.lax.scan(lambda y, _: (function(y), None), x, length=3)[0]


def softplus(x):
    return jnp.abs(x)


KNOWN = {
    "kink beside a root": (lambda x: jnp.sqrt(x) + nn.relu(x - 1), 0),
    "far clip": (lambda x: jnp.clip(x, -30, 30), 0),
    "very far kink": (lambda x: nn.relu(x - 1e200), 0),
    "small kink": (lambda x: 1e9 + x + 1e-6 * jnp.abs(x), 0),
    "narrow bump": (lambda x: nn.relu(1e-6 - (x - 5.4321) ** 2), 0),
    "root of a square": (lambda x: jnp.sqrt(x**2), 0),
    "root of abs": (lambda x: jnp.sqrt(jnp.abs(x)), 0),
    "step": (lambda x: jnp.where(x > 1e3, x + 1, x), 0),
    "floor": (lambda x: x + jnp.floor(x / 100), 0),
    "cast": (lambda x: x + x.astype(int), 0),
    "maximum of two": (lambda x: jnp.maximum(x, x[::-1] - 100), 0),
    "less its maximum": (lambda x: x - x.max(), 0),
    "softmax's numerator": (lambda x: jnp.exp(x - x.max()), 0),
    "softmax of a kink": (lambda x: nn.softmax(nn.relu(x)), 0),
    "pooling": (lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (2,), (1,), "SAME"), 0),
    "sort": (jnp.sort, 0),
    "condition": (lambda x: jax.lax.cond(x[0] > 50, jnp.sin, jnp.cos, x), 0),
    "kink in a loop": (in_a_loop(nn.relu), 0),
    "floored variance": (lambda x: x / jnp.maximum(x.var(), 1e-3), 0),
    "false variance": (lambda x: x * nn.relu(jnp.mean(x**2) - jnp.sum(x) ** 2), 0),
    "half stopped": (lambda x: x * stop_gradient(x), 0),
    "named like a smooth one": (jax.jit(softplus), 0),
    "complex modulus": (lambda x: jnp.abs(jnp.exp(1j * x) + jnp.exp(2j * x)), 0),
    "selu": (nn.selu, 0),
    "hard swish": (nn.hard_swish, 0),
    "elu of another slope": (lambda x: nn.elu(x, 2.0), 0),
    "elu": (nn.elu, 1),
    "far elu": (lambda x: nn.elu(1e4 * x - 3e7), 1),
    "celu": (lambda x: nn.celu(x, 2.0), 1),
    "soft sign": (nn.soft_sign, 1),
    "huber": (optax.huber_loss, 1),
    "signed square": (lambda x: x * jnp.abs(x), 1),
    "elu by index": (lambda x: x + jnp.where(x[0] > 0, x[0], jnp.expm1(x[0])), 1),
    "elu in a loop": (in_a_loop(nn.elu), 1),
    "cubic spline": (lambda x: nn.relu(x - 0.3) ** 3, 2),
    "tanh then straight": (lambda x: jnp.where(x > 0, x, jnp.tanh(x)), 2),
    "fourth power": (lambda x: nn.relu(x) ** 4, 3),
    "softplus": (nn.softplus, 3),
    "softplus by hand": (lambda x: nn.relu(x) + jnp.log1p(jnp.exp(-jnp.abs(x))), 3),
    "normal distribution": (jax.scipy.stats.norm.cdf, 3),
    "log1mexp": (nn.log1mexp, 3),
    "mish": (nn.mish, 3),
    "log sigmoid": (nn.log_sigmoid, 3),
    "exact gelu": (lambda x: nn.gelu(x, approximate=False), 3),
    "softmax": (nn.softmax, 3),
    "masked softmax": (lambda x: nn.softmax(x, where=np.arange(4) > 0), 3),
    "softmax by hand": (by_hand, 3),
    "log softmax": (nn.log_softmax, 3),
    "logsumexp": (lambda x: nn.logsumexp(jnp.outer(x, x), axis=1), 3),
    "standardize": (nn.standardize, 3),
    "layer norm": (eqx.nn.LayerNorm(4), 3),
    "group norm": (eqx.nn.GroupNorm(2, 4), 3),
    "rms norm": (eqx.nn.RMSNorm(4), 3),
    "attention": (lambda x: eqx.nn.MultiheadAttention(1, 2, key=KEY)(*[x.reshape(2, 2)] * 3)[0], 3),
    "expm": (lambda x: jax.scipy.linalg.expm(x.reshape(2, 2))[0], 3),
    "solve": (lambda x: jnp.linalg.solve(jnp.outer(x, x) + np.eye(4), x), 3),
    "determinant": (lambda x: x * jnp.linalg.det(jnp.outer(x, x) + np.eye(4)), 3),
    "fixed mask": (lambda x: jnp.where(np.arange(4) > 1, x, x**2), 3),
    "smooth loop": (lambda x: jax.lax.fori_loop(0, 3, lambda i, y: jnp.tanh(y) + y[i], x), 3),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_count_is_that_of_calculus(name):
    function, smoothness = KNOWN[name]
    assert Formula(function, 4).smoothness == smoothness


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-8, 1, 1e4])
@pytest.mark.parametrize(
    ("activation", "smoothness"), [(nn.relu, 0), (nn.elu, 1), (nn.softplus, 3)]
)
def test_the_count_is_the_same_at_any_weights_and_compiles_nothing(activation, smoothness, scale):
    model = eqx.nn.MLP(4, "scalar", 8, 2, activation, key=KEY)
    model = jax.tree.map(lambda x: scale * np.asarray(x) if eqx.is_array(x) else x, model)
    with compilations() as found:
        assert Network(model, FEATURES).smoothness == smoothness
    assert not found


def test_a_kink_before_all_that_learns_is_none_in_theta():
    model = eqx.nn.MLP(4, "scalar", 8, 1, nn.relu, key=KEY)
    head = eqx.tree_at(lambda m: m.layers[1].weight, jax.tree.map(lambda _: False, model), True)
    assert Network(model, FEATURES, trainable=head).smoothness == 3


def test_smoothness_overrides_the_count():
    process = RawProcess([[2, 1.1], [0.9, 1]], [0, 0])

    def clipped(theta):
        return jnp.clip(theta, -30, 30)

    assert "smoothness=3" in TD(process, Formula(clipped, 2)).why_no_remainder()
    assert TD(process, Formula(clipped, 2, smoothness=3)).why_no_remainder() is None
    assert Network(eqx.nn.Linear(4, 1, key=KEY), FEATURES, smoothness=0).smoothness == 0


@pytest.mark.parametrize("smoothness", [-1, 4, 1.5, True, "3"])
def test_a_smoothness_that_is_no_count_is_refused(smoothness):
    with pytest.raises((ValueError, TypeError), match="smoothness must be"):
        Formula(jnp.sin, 2, smoothness=smoothness)
