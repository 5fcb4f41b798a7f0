"""Matrix-free products with the Jacobian J = ∇V(θ), and the neural tangent kernel JJᵀ.

For a network of dense layers and embeddings, each state's gradient is kept as the layers' inputs
and output sensitivities. Products with J then skip the network's own operations, and the kernel is
a sum of elementwise products of small Gram matrices (Novak, Sohl-Dickstein and Schoenholz 2022,
"Fast finite width neural tangent kernel").
"""

import functools
import math
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.outer_products import FactoredGradient, factored_gradient
from .._jax.wrapped import Structure
from .._linalg.jacobian_products import Linearisation, Product
from .factors import FactoredJacobian
from .network import Network
from .value import Value

_WIDTHS = 32  # Factors are kept while one gradient's hold at most this many times √m numbers,
_NUMBERS = 2**22  # or with convolutions, while all states' hold at most this many.
# An embedding with more rows adds a diagonal to the kernel, which a few of its columns can't span.
_TABLE_ROWS = 192


def linearise(value: Value, theta: Float[Array, " m"]) -> Linearisation:
    """By the factors of each state's gradient if those are small, and else by autodiff."""
    if not (isinstance(value, Network) and (factored := _factored(value))):
        return _by_autodiff(value, theta)
    here = _by_factors(factored, *_factors(factored, value, theta))
    if math.prod(value._outputs) == 1:
        return here
    # Factors take a backward pass for each action, which only the kernel needs.
    return _by_autodiff(value, theta)._replace(kernel=here.kernel, diagonal=here.diagonal)


def values_and_derivative(value: Value, state: Float[Array, " 2*m"]) -> Float[Array, " 2*n"]:
    """V(θ) followed by ∇V(θ)·w, for a state that is θ followed by w."""
    theta, direction = jnp.split(state, 2)
    return jnp.concatenate(jax.jvp(value, (theta,), (direction,)))


def linearise_with_derivative(
    value: Value, theta: Float[Array, " m"], direction: Float[Array, " m"]
) -> Linearisation:
    """The same for the two blocks V(θ) and ∇V(θ)·w, as functions of θ and w. The kernel is V's.

    Their Jacobian is [[J, 0], [J′, J]], where J′ is the derivative of J along w. So each product
    with it is a product with J, and that product's derivative.
    """
    if not (isinstance(value, Network) and (factored := _factored(value))):
        both = functools.partial(values_and_derivative, value)
        whole = _by_autodiff(both, jnp.concatenate([theta, direction]))
        return whole._replace(kernel=_by_autodiff(value, theta).kernel)
    factors = functools.partial(_factors, factored, value)
    (values, jacobian), (derivatives, change) = jax.jvp(factors, (theta,), (direction,))

    def push(jacobian: FactoredJacobian, change: FactoredJacobian, vector: Array) -> Array:
        of_theta, of_w = jnp.split(vector, 2)
        return jnp.concatenate(jax.jvp(FactoredJacobian.push, (jacobian, of_theta), (change, of_w)))

    def pull(jacobian: FactoredJacobian, change: FactoredJacobian, vector: Array) -> Array:
        first, second = jnp.split(vector, 2)
        return jnp.concatenate(
            jax.jvp(FactoredJacobian.pull, (jacobian, second), (change, first))[::-1]
        )

    return _by_factors(factored, values, jacobian)._replace(
        values=jnp.concatenate([values, derivatives]),
        gradient=functools.partial(pull, jacobian, change),
        push=_in_float32(push, jacobian, change),
        pull=_in_float32(pull, jacobian, change),
        rows=None,
    )


def column_cost(value: Value) -> float:
    """How many evaluations of the field one column of the kernel costs."""
    factored = _factored(value) if isinstance(value, Network) else None
    return factored.numbers / (3 * value.size) if factored else 1.3


def _by_autodiff(value: Product, theta: Float[Array, " m"]) -> Linearisation:
    values, push = jax.linearize(value, theta)
    transpose = jax.linear_transpose(push, theta)

    def pull(weights: Array) -> Array:
        return transpose(weights)[0]

    def kernel(states: Array) -> Array:
        units = jax.nn.one_hot(states, len(values), dtype=values.dtype)
        return jax.lax.map(lambda unit: push(pull(unit)), units).T

    return Linearisation(values, pull, push, pull, kernel)


def _factors(
    factored: FactoredGradient, network: Network, theta: Array
) -> tuple[Array, FactoredJacobian]:
    found = jax.vmap(factored, (None, None, 0))(theta, network, network.features)
    values, pieces = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), found)
    return values, FactoredJacobian.of(pieces)


def _by_factors(
    factored: FactoredGradient, values: Array, jacobian: FactoredJacobian
) -> Linearisation:
    def rounded(rows: FactoredJacobian) -> tuple[Product, Product]:
        return _in_float32(FactoredJacobian.push, rows), _in_float32(FactoredJacobian.pull, rows)

    here = Linearisation(values, jacobian.pull, *rounded(jacobian), jacobian.kernel)
    if factored.table_rows > _TABLE_ROWS:
        return here
    return here._replace(
        diagonal=jacobian.diagonal(), rows=lambda states: rounded(jacobian.rows(states))
    )


def _in_float32(product: Callable[..., Array], *factors: FactoredJacobian) -> Product:
    rounded = jax.tree.map(lambda x: jnp.float32(x) if x.dtype == float else x, factors)
    return lambda vector: jnp.float64(product(*rounded, jnp.float32(vector)))


def _factored(network: Network) -> FactoredGradient | None:
    """One state's values and factors, unless autodiff would be faster."""
    if network._calls_lapack:
        return None
    arrays, structure = jax.tree.flatten(network)
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)
    # Without a recording the model reads a traced variable, which must not outlive its trace.
    find = _traced_once if network._recording else _traced_once.__wrapped__
    return find(structure, shapes, jax.sharding.get_abstract_mesh())


@functools.lru_cache(maxsize=32)
def _traced_once(
    structure: Structure, shapes: tuple[jax.ShapeDtypeStruct, ...], mesh: Hashable
) -> FactoredGradient | None:
    """`mesh` is part of the key because a trace holds the mesh of the `shard_map` around it."""
    network: Network = structure.unflatten(shapes)
    theta = jax.ShapeDtypeStruct((network.size,), np.float64)
    row = jax.ShapeDtypeStruct(network.features.shape[1:], network.features.dtype)
    found = factored_gradient(_one_state, network._outputs, theta, network, row)
    if not found or (found.table_rows > _TABLE_ROWS and not found.has_dense_layers):
        return None
    if found.numbers <= _WIDTHS * math.sqrt(network.size) * math.prod(network._outputs):
        return found
    # A filter's gradient costs far more to find than to keep.
    affordable = found.numbers * network.features.shape[0] <= _NUMBERS
    return found if found.convolves and affordable else None


def _one_state(theta: Array, network: Network, features: Array) -> Array:
    return network._one_state(theta, features)
