"""Any equinox module as a value function."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ..base.checks import is_traced, output_shapes, real_array
from ..base.frozen import fingerprint
from ..base.lapack import calls_lapack
from ..base.wrapped import Wrapped
from .faults import refuse_faults
from .smoothness import continuous_derivatives
from .value import Value, of_one_theta, require_one_theta

_PROBED_STATES = 8


class Network(Value):
    """V(θ)[s] = model(features[s]), with the model's inexact arrays read from θ.

    The model maps one state's features to a number, of shape () or (1,). θ lists its inexact
    arrays in the order of `jax.flatten_util.ravel_pytree`. Integer features become float64, unless
    the model needs integers, as an embedding does.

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
    _fingerprint: bytes = eqx.field(static=True, repr=False)

    def __init__(self, model: Any, features: Any) -> None:
        theta = _flatten(model)
        if _layers(model, eqx.nn.StateIndex):
            raise TypeError(
                "model has a layer with state, such as BatchNorm, but V must depend on θ and one "
                "state's features alone. Use a layer without state, such as LayerNorm."
            )
        self.template, self.size = Wrapped(model), theta.size
        self.features = _fitting_features(model, theta, features)
        self.state_count = len(self.features)
        values = functools.partial(_values, model, self.features)
        traced = jax.make_jaxpr(values)(theta)
        refuse_faults("model", traced, "Check features against the model's sizes.")
        # Every state runs the same model, so a few of them show its kinks.
        probed = np.linspace(0, self.state_count - 1, _PROBED_STATES).astype(int)
        few = (self.features if is_traced(self.features) else np.asarray(self.features))[probed]
        self.smoothness = continuous_derivatives(Partial(_values, model, few), traced, theta)
        self._factorises = calls_lapack(values, theta)
        self._fingerprint = fingerprint(Partial(_values, model, few), theta)

    @of_one_theta
    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " n"]:
        return self._each_state(self._one_state, theta)

    @of_one_theta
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
        require_one_theta(theta, self.size)
        return _unflatten(self.template.unwrap(), theta)

    def _each_state(self, function: Callable[[Array, Array], Array], theta: Array) -> Array:
        if self._factorises:
            return jax.lax.map(lambda row: function(theta, row), self.features)
        return jax.vmap(function, (None, 0))(theta, self.features)

    def _one_state(self, theta: Float[Array, " m"], features: Array) -> Float[Array, ""]:
        return jnp.reshape(self.unflatten(theta)(features), ())


def _parameters(model: Any) -> list[Array]:
    return jax.tree.leaves(eqx.filter(model, eqx.is_inexact_array))


def _layers(model: Any, kind: type) -> list[Any]:
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _shapes(model: Any) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in _parameters(model)]


def _flatten(model: Any) -> Any:
    leaves = _parameters(model)
    if not callable(model) or not any(leaf.size for leaf in leaves):
        raise TypeError("model must be a callable equinox module with floating-point arrays.")
    if any(np.iscomplexobj(leaf) for leaf in leaves):
        raise TypeError("model has complex arrays, but θ is real: hold their two parts apart.")
    numpy = jnp if is_traced(leaves) else np
    return numpy.concatenate([numpy.asarray(leaf, np.float64).ravel() for leaf in leaves])


def _unflatten(model: Any, theta: Float[Array, " m"]) -> Any:
    parameters, rest = eqx.partition(model, eqx.is_inexact_array)
    shapes = _shapes(model)
    sizes = [math.prod(shape) for shape in shapes]
    if is_traced(theta):
        leaves = map(jnp.reshape, jax.lax.split(jnp.asarray(theta), sizes), shapes)
    else:
        pieces = np.split(np.array(theta, np.float64), np.cumsum(sizes)[:-1])
        leaves = map(jax.device_put, map(np.reshape, pieces, shapes))
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(parameters), leaves), rest)


def _values(model: Any, features: Array, theta: Array) -> Array:
    return jax.vmap(_unflatten(model, theta))(features)


def _fitting_features(model: Any, theta: Any, features: Any) -> Array:
    """`features` in float64 if the model takes that: layers such as LayerNorm truncate integers."""
    reals = real_array("features", features)
    if reals.ndim == 0 or reals.size == 0:
        raise ValueError(f"features has shape {reals.shape}: it needs a row for each state.")
    given = jnp.asarray(features) if is_traced(features) else np.asarray(features)
    try:
        _check_output(model, theta, reals)
        return reals
    except ValueError:
        if not np.issubdtype(given.dtype, np.integer):
            raise
    with jax.ensure_compile_time_eval():
        integers = jax.device_put(given.astype(np.int64))
    _check_output(model, theta, integers)
    return integers


def _check_output(model: Any, theta: Any, features: Array) -> None:
    row = jax.ShapeDtypeStruct(features.shape[1:], features.dtype)
    complaint = f"model can't be applied to one row of features, of shape {row.shape}"
    if not all(layer.inference for layer in _layers(model, eqx.nn.Dropout)):
        complaint += ", with no key. Try eqx.nn.inference_mode(model)"
    output = output_shapes(lambda x: _unflatten(model, x[0])(x[1]), (theta, row), complaint)
    shape = getattr(output, "shape", None)
    if shape not in ((), (1,)):
        found = f"a {type(output).__name__}" if shape is None else f"outputs of shape {shape}"
        raise ValueError(
            f"model gives {found} for one state, but a value is one number: it needs a single "
            'output, of shape () or (1,). For an MLP, use out_size="scalar".'
        )
    if output.dtype != np.float64:
        raise ValueError(f"model returns {output.dtype}, but must compute and return float64.")
