"""The problems on which the results are checked. They share shapes, so that little compiles."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ...analysis.claims import Claim
from ...processes.chains import garnet
from ...processes.mrp import MRP
from ...processes.raw import RawProcess
from ...rules.td import TD
from ...values.linear import Linear, Tabular
from ...values.network import Network

START = (2.0, -1.0, 1.0)


def chain(seed: int = 0) -> MRP:
    """A random chain on 8 states, with γ = 0.6."""
    random = np.random.default_rng(seed)
    return MRP(random.dirichlet(np.full(8, 0.4), 8), random.normal(size=8), 0.6)


def features(seed: int = 0) -> Float[np.ndarray, "8 3"]:
    """Three random features with ‖φ(s)‖ ≤ 1, which cannot represent V*."""
    rows = np.random.default_rng([seed, 1]).normal(size=(8, 3))
    return rows / np.linalg.norm(rows, axis=1).max()


def linear(seed: int = 0, trace: float = 0.0) -> TD:
    """Those features on that chain."""
    return TD(chain(seed), Linear(features(seed)), trace=trace)


def tabular(matrix: ArrayLike) -> TD:
    """Tabular TD for any A, with V* = (1, 2, …)."""
    size = np.shape(matrix)[0]
    return TD(RawProcess(matrix, 1 + np.arange(size)), Tabular(size))


def narrow() -> tuple[TD, Float[np.ndarray, " 9"]]:
    """A tanh network with 9 weights on Garnet(32, 3), and the θ at which it gives V*."""
    chain_key, model, features, values = _drawn_network()
    value, transitions = Network(model, features), garnet(32, 3, key=chain_key).transitions
    theta, values = np.asarray(value.flatten(model)), np.asarray(values)
    return TD(MRP(transitions, values - 0.9 * (transitions @ values), 0.9), value), theta


@eqx.filter_jit
def _drawn_network() -> tuple[Array, eqx.nn.MLP, Array, Array]:
    chain_key, feature_key, model_key, _ = jax.random.split(jax.random.key(1), 4)
    model = eqx.nn.MLP(2, "scalar", 2, 1, jnp.tanh, key=model_key)
    model = jax.tree.map(lambda x: 3 * x if eqx.is_array(x) else x, model)
    features = jax.random.normal(feature_key, (32, 2))
    return chain_key, model, features, jax.vmap(model)(features)


def directions(size: int, count: int = 8) -> Float[np.ndarray, "count size"]:
    """Random unit vectors."""
    points = np.random.default_rng(0).normal(size=(count, size))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def edge(claim: Claim) -> Float[np.ndarray, "start m"]:
    """Points z₀ on the edge of the ball from which an ultimate bound holds."""
    return claim["centre"] + claim["start_radius"] * directions(len(claim["centre"]))


def times_past(claim: Claim, first: float) -> Float[np.ndarray, " time"]:
    """0, then times from `first` to twice that after which an ultimate bound holds."""
    return np.r_[0, np.geomspace(first, 2 * claim["time"], 64)]
