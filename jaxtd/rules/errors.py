"""The value error, the Bellman error and the projected Bellman error (Sutton and Barto, 11.4).

Each is a root mean square under the weights d. A θ that holds NaN, as after a start has diverged,
gives NaN.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.lapack import map_points, map_rows
from .._linalg.singular_values import left_singular_vectors
from ..values.linear import Linear, Tabular
from ..values.network import Network
from ..values.value import Value

_MAX_ENTRIES = 2**27  # of one ∇V

TDErrors = Callable[[Float[Array, " n"]], Float[Array, " n"]]
Weights = Float[Array, " n"]
Points = Float[Array, "*batch m"]


@jax.jit
def value_error(value: Value, true_values: Weights, weights: Weights, theta: Points) -> Array:
    """‖V − V*‖."""
    return map_points(lambda x: _norm(_weighted(weights, value(x) - true_values)), theta)


@jax.jit
def bellman_error(value: Value, td_errors: TDErrors, weights: Weights, theta: Points) -> Array:
    """‖δ‖."""
    return map_points(lambda x: _norm(_weighted(weights, td_errors(value(x)))), theta)


def projected_error(value: Value, td_errors: TDErrors, weights: Weights, theta: Points) -> Array:
    """‖Πδ‖, where Π projects on the span of ∇V's columns, whatever its rank."""
    if isinstance(value, Tabular):
        return bellman_error(value, td_errors, weights, theta)
    if value.state_count * value.size > _MAX_ENTRIES:
        raise ValueError(
            f"The projected Bellman error factors ∇V, whose {value.state_count:,} × {value.size:,} "
            f"entries are more than the limit of {_MAX_ENTRIES:,}. Use bellman_error, which is at "
            "least as large, and equal where ∇V has full row rank."
        )
    return _projected_error(value, td_errors, weights, theta)


@jax.jit
def _projected_error(value: Value, td_errors: TDErrors, weights: Weights, theta: Points) -> Array:
    def basis_at(theta: Array) -> Array:
        return _basis(jnp.sqrt(weights)[:, None] * _jacobian(value, theta))

    def error(basis: Callable[[Array], Array], theta: Array) -> Array:
        return _norm(_weighted(weights, td_errors(value(theta))) @ basis(theta))

    if not isinstance(value, Linear):
        width = min(512, _MAX_ENTRIES // (value.state_count * value.size))  # Each holds its ∇V.
        return map_points(functools.partial(error, basis_at), theta, width)
    # The span does not depend on the features' units, so neither should its computed rank.
    columns = jnp.sqrt(weights)[:, None] * value.features
    units = jnp.abs(columns).max(axis=0)
    basis = _basis(columns / jnp.where(units > 0, units, 1))
    return map_points(functools.partial(error, lambda _: basis), theta)


def _jacobian(value: Value, theta: Float[Array, " m"]) -> Float[Array, "n m"]:
    """∇V, by rows if it is wide, since `jacfwd` would start from an m × m identity."""
    n = value.state_count
    if isinstance(value, Network) or value.size <= n:
        return value.jacobian(theta)
    pull_back = jax.vjp(value, theta)[1]
    return map_rows(lambda s: pull_back(jax.nn.one_hot(s, n, dtype=float))[0], jnp.arange(n), 64)


def _basis(matrix: Float[Array, "n m"]) -> Float[Array, "n rank"]:
    """Orthonormal columns that span those of `matrix`, padded with zeros."""
    n, m = matrix.shape
    sound = jnp.isfinite(matrix).all()
    matrix = jnp.where(sound, matrix, 0)
    left, sizes = left_singular_vectors(matrix)
    return jnp.where(sound, left * (sizes > max(n, m) * np.finfo(float).eps * sizes[0]), jnp.nan)


def _weighted(weights: Weights, vector: Float[Array, " n"]) -> Float[Array, " n"]:
    return jnp.sqrt(weights) * vector


def _norm(vector: Array) -> Float[Array, ""]:
    """The Euclidean norm, scaled so that the squares of a diverging run do not overflow."""
    largest = jax.lax.stop_gradient(jnp.abs(vector).max())
    unit = jnp.where(largest > 0, largest, 1)
    return unit * jnp.linalg.norm(vector / unit)
