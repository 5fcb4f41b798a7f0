"""A convolution as a product with the matrix of its input's patches ("im2col").

Under `vmap`, each state's own gradient of a filter is a convolution in as many groups as states,
which takes XLA tens of times as long as this product.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def is_plain(parameters: dict[str, Any]) -> bool:
    """Whether `by_patches` takes a `conv_general_dilated` with these parameters."""
    return parameters["feature_group_count"] == parameters["batch_group_count"] == 1


def by_patches(signal: Array, filters: Array, **parameters: Any) -> Array:
    """`jax.lax.conv_general_dilated` without groups, given that primitive's parameters."""
    layouts = parameters["dimension_numbers"]
    signal, filters = signal.transpose(layouts.lhs_spec), filters.transpose(layouts.rhs_spec)
    edges = zip(parameters["padding"], parameters["lhs_dilation"], strict=True)
    padding = [(0, 0, 0)] * 2 + [(low, high, spacing - 1) for (low, high), spacing in edges]
    signal = jax.lax.pad(signal, jnp.zeros((), signal.dtype), padding)

    sides, window = np.array(signal.shape[2:]), np.array(filters.shape[2:])
    strides, spacing = (np.array(parameters[name]) for name in ("window_strides", "rhs_dilation"))
    places = np.maximum((sides - spacing * (window - 1) - 1) // strides + 1, 0)
    corners = strides[:, None] * np.indices(tuple(places)).reshape(len(sides), -1)
    offsets = spacing[:, None] * np.indices(tuple(window)).reshape(len(sides), -1)
    index = np.ravel_multi_index(tuple(corners[:, :, None] + offsets[:, None]), tuple(sides))

    patches = signal.reshape(*signal.shape[:2], math.prod(sides))[:, :, index]
    result = jnp.einsum("bcpw,fcw->bfp", patches, filters.reshape(*filters.shape[:2], -1))
    return result.reshape(*result.shape[:2], *places).transpose(np.argsort(layouts.out_spec))
