"""Nonlinear function approximation by a neural network from any JAX library."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from .._jax.frozen import Recording
from .._jax.indexing import entry
from .._jax.jaxprs import trace
from .._jax.lapack import calls_lapack, map_rows
from .._jax.wrapped import Wrapped
from ..base.checks import count, is_traced, require_float64
from ..base.labelled import Labels, unlabelled
from .inspection import refuse_faults, smoothness_of
from .one_state import recorded, state_value
from .rows import Features, WithFeatures
from .trainable import Filter, chosen_leaves, learning_leaves, places
from .value import of_any_theta, require_one_theta


class Network(WithFeatures):
    """V(θ)[s] = model(features[s]), with the arrays that learn read from θ.

    θ lists them in the order of `jax.flatten_util.ravel_pytree`. By default they are the model's
    floating-point arrays, less running statistics and the arrays that get no gradient, as under
    `jax.lax.stop_gradient`. The others keep the values that they have now.

    Args:
        model: an equinox or flax nnx module that maps one state's features to a number, of shape
            () or (1,), or to one for each action. For flax linen and haiku, use
            `Network.from_function`.
        features: a row for each state. Integers become float64, unless the model needs integers,
            as an embedding does.
        actions: the number A of actions, for a model of action values, whose output has shape
            (A,). V(θ) then has shape [n, A].
        trainable: the arrays of θ, in place of the default. It is a filter as for
            `eqx.partition`, or a class such as `nnx.LoRAParam`. True takes all.
        smoothness: how many continuous derivatives V has, from 0 to 3, if you know better than
            jaxtd's own count.

    Example:
        >>> model = eqx.nn.MLP(2, "scalar", 16, 1, jnp.tanh, key=jax.random.key(0))
        >>> value = Network(model, np.eye(2))
        >>> values = value(value.flatten(model))
    """

    features: Array
    template: Wrapped
    _apply: Wrapped = eqx.field(repr=False)
    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    smoothness: int = eqx.field(static=True)
    # For each leaf of the template, the number of the piece of θ that fills it.
    _places: tuple[int | None, ...] = eqx.field(static=True, repr=False)
    _rows: Labels | None = eqx.field(static=True, repr=False)
    # The shape of one state's values. A network over pairs has (A,) here, and no `actions`.
    _outputs: tuple[int, ...] = eqx.field(static=True, repr=False)
    _calls_lapack: bool = eqx.field(static=True, repr=False)
    _recording: Recording | None = eqx.field(static=True, repr=False)

    def __init__(
        self,
        model: PyTree,
        features: Features,
        *,
        actions: int | None = None,
        trainable: Filter | None = None,
        smoothness: int | None = None,
    ) -> None:
        require_float64()
        apply, model = model if isinstance(model, _Functional) else (_called, model)
        model = _with_arrays(apply, model)
        _require_model(apply, model)
        self._apply, self.template = Wrapped(apply), Wrapped(jax.tree.map(_in_float64, model))
        features, self._rows = unlabelled(features)
        self.actions = None if actions is None else count("actions", actions)
        self._outputs = () if self.actions is None else (self.actions,)
        self.features, recording = recorded(self._apply, self.template, features, self.actions)
        self._recording = recording if recording.lasts else None
        self.state_count = len(self.features)
        if trainable is None:
            self._places = places(model, learning_leaves(model, recording.traced))
        else:
            self._places = places(model, chosen_leaves(model, trainable))
        self.size = _size(self._pieces(self.template.unwrap()))
        self._calls_lapack = calls_lapack(recording.traced)
        # Indices may come from the features, so this follows all states.
        traced, _ = trace(self._all_states, jax.ShapeDtypeStruct((self.size,), np.float64))
        refuse_faults("model", traced, "Check features against the model's sizes.")
        arrays = zip(self.template.arrays, self._places, strict=True)
        inputs = [x if i is None else i for x, i in arrays if x is not None]
        self.smoothness = smoothness_of(recording.traced, inputs, smoothness)

    @classmethod
    def from_function(
        cls,
        apply: Callable[[PyTree, Array], Array],
        params: PyTree,
        features: Features,
        *,
        actions: int | None = None,
        trainable: Filter | None = None,
        smoothness: int | None = None,
    ) -> Self:
        """V(θ)[s] = apply(params, features[s]), as flax linen and haiku write a model.

        `params` is any pytree, and stands for the model in `trainable`, `flatten`, `unflatten` and
        `fresh_starts`. Of a linen module's variables, only the collection "params" learns.
        """
        model = _Functional((apply, params))
        return cls(model, features, actions=actions, trainable=trainable, smoothness=smoothness)

    @of_any_theta
    def __call__(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n"]:
        return self._each_state(self._one_state, theta)

    @of_any_theta
    def jacobian(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n m"]:
        # Each row involves one state only, so this costs one pass where `jacfwd` costs m.
        return self._each_state((jax.jacrev if self._outputs else jax.grad)(self._one_state), theta)

    def flatten(self, model: PyTree) -> Float[Array, " m"]:
        """The θ of a model shaped like this one. Its arrays that don't learn are ignored."""
        model = _with_arrays(self._apply.unwrap(), model)
        found, expected = _shapes(model), _shapes(self.template.unwrap())
        if found != expected:
            raise ValueError(f"model has arrays of shapes {found}, but this one needs {expected}.")
        pieces = self._pieces(model)
        numpy = jnp if is_traced(pieces) else np
        flat = numpy.concatenate([numpy.asarray(piece, np.float64).ravel() for piece in pieces])
        return self.checked("model", flat)

    def unflatten(self, theta: Float[Array, " m"]) -> PyTree:
        """The model whose parameters are θ."""
        if is_traced(theta):
            return self._filled(self._split(theta)).unwrap()
        require_one_theta(theta, self.size)
        shapes = self._shapes()  # NumPy cuts θ, since JAX would compile each cut.
        parts = np.split(np.array(theta, np.float64), np.cumsum(list(map(math.prod, shapes)))[:-1])
        return self._filled(list(map(jax.device_put, map(np.reshape, parts, shapes)))).unwrap()

    def _with_every_array(self) -> Self:
        """The same model, with all its floating-point arrays in θ."""
        parts = self._apply.unwrap(), self.template.unwrap(), self.features
        whole = self.from_function(*parts, actions=next(iter(self._outputs), None), trainable=True)
        return whole._replaced(actions=self.actions, state_count=self.state_count)

    def _module(self) -> PyTree | None:
        """The model, if it is called as it is, has one output, and all its real arrays learn."""
        model = self.template.unwrap()
        whole = len(self._shapes()) == len(_shapes(model))
        return model if whole and not self._outputs and self._apply.unwrap() is _called else None

    def _pieces(self, model: PyTree) -> list[Array]:
        """The arrays that learn, of a model shaped like this one."""
        numbers = zip(self._places, self.template.arrays, strict=True)
        wanted = [number for number, array in numbers if eqx.is_inexact_array(array)]
        pieces = dict(zip(wanted, _inexact(model), strict=True))
        return [piece for number, piece in pieces.items() if number is not None]

    def _shapes(self) -> list[tuple[int, ...]]:
        return [piece.shape for piece in self._pieces(self.template.arrays)]

    def _split(self, theta: Float[Array, " m"]) -> list[Array]:
        """θ cut into the arrays that learn."""
        require_one_theta(theta, self.size)
        shapes = self._shapes()
        sizes = [math.prod(shape) for shape in shapes]
        return list(map(jnp.reshape, jax.lax.split(jnp.asarray(theta), sizes), shapes))

    def _filled(self, pieces: Sequence[Array]) -> Wrapped:
        pairs = zip(self.template.arrays, self._places, strict=True)
        arrays = [x if number is None else pieces[number] for x, number in pairs if x is not None]
        return jax.tree.unflatten(jax.tree.structure(self.template), arrays)

    def _each_state(self, function: Callable[[Array, Array], Array], theta: Array) -> Array:
        if self._calls_lapack:
            found = jax.lax.map(lambda row: function(theta, row), self.features)
        else:
            found = jax.vmap(function, (None, 0))(theta, self.features)
        return jax.lax.collapse(found, 0, 2) if self._outputs and self.actions is None else found

    def _all_states(self, theta: Float[Array, " m"]) -> Float[Array, " n"]:
        return jax.vmap(functools.partial(self._one_state, theta))(self.features)

    def _one_state(self, theta: Float[Array, " m"], features: Array) -> Float[Array, "*actions"]:
        return self._of_pieces(self._split(theta), features)

    def _of_pieces(self, pieces: Sequence[Array], features: Array) -> Float[Array, "*actions"]:
        # The recording is in float64, and T trains faster on the model itself in float32.
        exact = self._recording if pieces[0].dtype == np.float64 else None
        output = (exact or state_value)(self._filled(pieces), features, self._apply)
        return jnp.reshape(output, self._outputs)

    def _entry(self, pieces: Sequence[Array], index: Int[Array, ""]) -> Float[Array, ""]:
        """Entry `index` of V: the value of one state or, over pairs, that of the pair s·A + a."""
        if not self._outputs:
            return self._of_pieces(pieces, entry(self.features, index))
        (actions,) = self._outputs
        return entry(self._action_values(pieces, index // actions, actions), index % actions)

    def _action_values(
        self, pieces: Sequence[Array], state: Int[Array, ""], actions: int
    ) -> Float[Array, " actions"]:
        """One state's values of a network over pairs, whether it has A outputs or A rows for it."""
        if self._outputs:
            return self._of_pieces(pieces, entry(self.features, state))
        rows = entry(self.features.reshape(-1, actions, *self.features.shape[1:]), state)
        return map_rows(functools.partial(self._of_pieces, pieces), rows)


class _Functional(tuple[Callable[[PyTree, Array], Array], PyTree]):
    """The `apply` and `params` of `from_function`, on their way to the constructor."""


def _called(model: PyTree, features: Array) -> Array:
    """The `apply` of a model that is its own function."""
    return model(features)


def _with_arrays(apply: Callable[[PyTree, Array], Array], model: PyTree) -> PyTree:
    """A Python float in `params` learns, as under `jax.grad`. In a module it is a setting."""
    if apply is _called:
        return model
    return jax.tree.map(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, float) else leaf,
        model,
        is_leaf=lambda node: isinstance(node, eqx.Module),
    )


def _require_model(apply: Callable[[PyTree, Array], Array], model: PyTree) -> None:
    if apply is not _called and not callable(apply):
        raise TypeError(
            f"apply must be a function of params and one state's features, not "
            f"{type(apply).__name__}."
        )
    if apply is not _called and not _inexact(model):
        raise TypeError("params must be a pytree with floating-point arrays.")
    if apply is _called and not (callable(model) and _inexact(model)):
        raise TypeError(
            "model must be a callable equinox module or flax nnx module with floating-point "
            "arrays. For flax linen or haiku, use Network.from_function(apply, params, features)."
        )


def _size(pieces: Sequence[Array]) -> int:
    if any(np.iscomplexobj(piece) for piece in pieces):
        raise TypeError("model has complex arrays, but θ is real: hold their two parts apart.")
    if not (size := sum(piece.size for piece in pieces)):
        raise ValueError(
            "None of the model's arrays learns, so θ would be empty. Each is left out by "
            "trainable=, is a running statistic, or gets no gradient, as under stop_gradient."
        )
    return size


def _inexact(model: PyTree) -> list[Array]:
    return list(filter(eqx.is_inexact_array, jax.tree.leaves(model)))


def _shapes(model: PyTree) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in _inexact(model)]


def _in_float64(leaf: PyTree) -> PyTree:
    """A leaf that later changes to the user's array don't reach, in float64 if it is real."""
    if not eqx.is_array(leaf):
        return leaf
    dtype = np.float64 if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf.dtype
    if isinstance(leaf, jax.Array) and leaf.dtype == dtype:
        return leaf
    if is_traced(leaf):
        return leaf.astype(dtype)
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.array(leaf, dtype))
