"""The forward pass on one state's features: its recording, and checks of what it returns."""

from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from .._jax.frozen import Recording
from .._jax.wrapped import Wrapped
from ..base.checks import complaining, is_traced, real_array
from .inspection import IN_FLAX

_Layer = TypeVar("_Layer")


def state_value(params: Wrapped, features: Array, apply: Wrapped) -> Array:
    """The model's output for one state, refused if the call changes the model's own arrays."""
    model = params.unwrap()
    before = jax.tree.leaves_with_path(model)
    output = apply.unwrap()(model, features)
    after = dict(jax.tree.leaves_with_path(model))
    for path, leaf in before:
        if eqx.is_array(leaf) and after.get(path) is not leaf:
            raise ValueError(
                f"it changes model{jax.tree_util.keystr(path)} when called, as BatchNorm and "
                "Dropout do in training, but V must depend on θ and the state alone. Call "
                "model.eval() first."
            )
    return output


def recorded(
    apply: Wrapped, params: Wrapped, features: PyTree, actions: int | None
) -> tuple[Array, Recording]:
    """`features`, and the recording of `state_value` on one row of them.

    They are in float64 if the model takes that, since layers such as LayerNorm truncate integers.
    """
    reals = real_array("features", features)
    if reals.ndim == 0 or reals.size == 0:
        raise ValueError(f"features has shape {reals.shape}: it needs a row for each state.")
    given = jnp.asarray(features) if is_traced(features) else np.asarray(features)
    try:
        return reals, _checked(apply, params, reals, actions)
    except ValueError:
        if not np.issubdtype(given.dtype, np.integer):
            raise
    with jax.ensure_compile_time_eval():
        integers = jax.device_put(given.astype(np.int64))
    return integers, _checked(apply, params, integers, actions)


def _checked(apply: Wrapped, params: Wrapped, features: Array, actions: int | None) -> Recording:
    row = jax.ShapeDtypeStruct(features.shape[1:], features.dtype)
    complaint = f"model can't be applied to one row of features, of shape {row.shape}"
    # Each library has its own classes of error, some of which derive from Exception alone.
    with complaining(complaint + _advice(params.unwrap()), Exception):
        recording = Recording.of(state_value, params, row, apply)
    output = recording.shapes
    shape = getattr(output, "shape", None)
    found = f"a {type(output).__name__}" if shape is None else f"outputs of shape {shape}"
    if actions is not None and shape != (actions,):
        raise ValueError(
            f"model gives {found} for one state, but actions={actions} needs one output for each "
            f"action, of shape ({actions},)."
        )
    if actions is None and shape not in ((), (1,)):
        several = shape[0] if shape and len(shape) == 1 else "their number"
        raise ValueError(
            f"model gives {found} for one state, but a value is one number: it needs a single "
            'output, of shape () or (1,). For an MLP, use out_size="scalar". If it has an '
            f"output for each action, pass actions={several}."
        )
    if output.dtype != np.float64:
        raise ValueError(
            f"model returns {output.dtype}, but must compute and return float64. {IN_FLAX}"
        )
    return recording


def _advice(model: PyTree) -> str:
    if _layers(model, eqx.nn.StateIndex):
        return (
            ". For a layer with state, such as BatchNorm, use Network.from_function(lambda model, "
            "x: model(x, state)[0], eqx.nn.inference_mode(model), features)"
        )
    if not all(layer.inference for layer in _layers(model, eqx.nn.Dropout)):
        return ", with no key. Try eqx.nn.inference_mode(model)"
    return ""


def _layers(model: PyTree, kind: type[_Layer]) -> list[_Layer]:
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
