"""Any equinox module as a value function."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.checks import is_traced, output_shapes, real_array
from ..base.lapack import calls_lapack
from ..base.wrapped import Wrapped
from .smoothness import continuous_derivatives
from .value import Value

_PROBED_STATES = 8


class Network(Value):
    """V(θ)[s] = model(features[s]), with the model's inexact arrays read from θ.

    The model maps one state's features to a number, of shape () or (1,). θ lists its inexact
    arrays in the order of `jax.flatten_util.ravel_pytree`. Integer features stay integers, for
    models with an embedding.

    Example:
        >>> model = eqx.nn.MLP(2, "scalar", 16, 1, jnp.tanh, key=jax.random.key(0))
        >>> value = Network(model, np.eye(2))
        >>> values = value(value.flatten(model))
    """

    features: Array
    template: Wrapped
    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    smoothness: int = eqx.field(static=True)
    _factorises: bool = eqx.field(static=True, repr=False)

    def __init__(self, model: Any, features: Any) -> None:
        self.features = _checked_features(features)
        self.template = Wrapped(model)
        self.state_count = len(self.features)
        theta = _flatten(model)
        self.size = theta.size
        _check_output(model, self.features)
        # Every state runs the same model, so a few of them show its kinks.
        probed = np.linspace(0, self.state_count - 1, _PROBED_STATES).astype(int)
        few = (self.features if is_traced(self.features) else np.asarray(self.features))[probed]

        def values(theta: Array) -> Array:
            return jax.vmap(_unflatten(model, theta))(few)

        self.smoothness = continuous_derivatives(values, theta)
        self._factorises = calls_lapack(values, theta)

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " n"]:
        return self._each_state(self._one_state, theta)

    def jacobian(self, theta: Float[Array, " m"]) -> Float[Array, "n m"]:
        # Each row involves one state only, so this costs one pass where `jacfwd` costs m.
        return self._each_state(jax.grad(self._one_state), theta)

    def flatten(self, model: Any) -> Float[Array, " m"]:
        """The θ of a model shaped like this one."""
        found, expected = _shapes(model), _shapes(self.template.unwrap())
        if found != expected:
            raise ValueError(f"model has arrays of shapes {found}, but this one needs {expected}.")
        return real_array("model", _flatten(model))

    def unflatten(self, theta: Float[Array, " m"]) -> Any:
        """The model whose parameters are θ."""
        if np.shape(theta) != (self.size,):
            raise ValueError(f"theta has shape {np.shape(theta)}, but must be ({self.size},).")
        return _unflatten(self.template.unwrap(), jnp.asarray(theta))

    def _each_state(self, function: Callable[[Array, Array], Array], theta: Array) -> Array:
        if self._factorises:
            return jax.lax.map(lambda row: function(theta, row), self.features)
        return jax.vmap(function, (None, 0))(theta, self.features)

    def _one_state(self, theta: Float[Array, " m"], features: Array) -> Float[Array, ""]:
        return jnp.reshape(self.unflatten(theta)(features), ())


def _parameters(model: Any) -> list[Array]:
    return jax.tree.leaves(eqx.filter(model, eqx.is_inexact_array))


def _shapes(model: Any) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in _parameters(model)]


def _flatten(model: Any) -> Any:
    leaves = _parameters(model)
    if not callable(model) or not leaves:
        raise TypeError("model must be a callable equinox module with floating-point arrays.")
    numpy = jnp if is_traced(leaves) else np
    return numpy.concatenate([numpy.asarray(leaf, np.float64).ravel() for leaf in leaves])


def _unflatten(model: Any, theta: Float[Array, " m"]) -> Any:
    parameters, rest = eqx.partition(model, eqx.is_inexact_array)
    shapes = _shapes(model)
    pieces = jax.lax.split(theta, [math.prod(shape) for shape in shapes])
    leaves = map(jnp.reshape, pieces, shapes)
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(parameters), leaves), rest)


def _checked_features(features: Any) -> Array:
    array = real_array("features", features)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"features has shape {array.shape}: it needs a row for each state.")
    given = features if is_traced(features) else np.asarray(features)
    return jax.device_put(given) if np.issubdtype(given.dtype, np.integer) else array


def _check_output(model: Any, features: Array) -> None:
    one_state = jax.ShapeDtypeStruct(features.shape[1:], features.dtype)
    complaint = f"model can't be applied to one row of features, of shape {one_state.shape}"
    output = output_shapes(model, one_state, complaint)
    shape = getattr(output, "shape", None)
    if shape not in ((), (1,)):
        found = f"a {type(output).__name__}" if shape is None else f"outputs of shape {shape}"
        raise ValueError(
            f"model gives {found} for one state, but a value is one number: it needs a single "
            'output, of shape () or (1,). For an MLP, use out_size="scalar".'
        )
