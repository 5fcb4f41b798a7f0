"""A convolution as a product with the matrix of its input's patches ("im2col").

Under `vmap`, each state's own gradient of a filter is a convolution in as many groups as states,
which takes XLA tens of times as long as this product.
"""

import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def is_plain(parameters: Mapping[str, object]) -> bool:
    """Whether `by_patches` takes a `conv_general_dilated` with these parameters."""
    return parameters["feature_group_count"] == parameters["batch_group_count"] == 1


def by_patches(
    signal: Array,
    filters: Array,
    *,
    dimension_numbers: jax.lax.ConvDimensionNumbers,
    padding: Sequence[tuple[int, int]],
    window_strides: Sequence[int],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    **_: object,
) -> Array:
    """`jax.lax.conv_general_dilated` without groups, given that primitive's parameters."""
    layouts = dimension_numbers
    signal, filters = signal.transpose(layouts.lhs_spec), filters.transpose(layouts.rhs_spec)
    edges = zip(padding, lhs_dilation, strict=True)
    margins = [(0, 0, 0)] * 2 + [(low, high, spacing - 1) for (low, high), spacing in edges]
    signal = jax.lax.pad(signal, jnp.zeros((), signal.dtype), margins)

    sides, window = np.array(signal.shape[2:]), np.array(filters.shape[2:])
    strides, spacing = np.array(window_strides), np.array(rhs_dilation)
    places = np.maximum((sides - spacing * (window - 1) - 1) // strides + 1, 0)
    corners = strides[:, None] * np.indices(tuple(places)).reshape(len(sides), -1)
    offsets = spacing[:, None] * np.indices(tuple(window)).reshape(len(sides), -1)
    index = np.ravel_multi_index(tuple(corners[:, :, None] + offsets[:, None]), tuple(sides))

    patches = signal.reshape(*signal.shape[:2], math.prod(sides))[:, :, index]
    result = jnp.einsum("bcpw,fcw->bfp", patches, filters.reshape(*filters.shape[:2], -1))
    return result.reshape(*result.shape[:2], *places).transpose(np.argsort(layouts.out_spec))
