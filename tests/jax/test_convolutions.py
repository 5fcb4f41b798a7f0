"""A convolution by patches, against XLA's own."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxtd._jax.convolutions import by_patches


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_patches_give_the_convolution(seed):
    random = np.random.default_rng(seed)
    layout = [("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "CNWH")][seed % 2]
    shapes = [((2, 3, 6, 7), (4, 3, 2, 3)), ((2, 6, 7, 3), (2, 3, 3, 4))][seed % 2]
    signal, filters = (random.normal(size=shape) for shape in shapes)
    strides, signal_spacing, filter_spacing = random.integers(1, 3, (3, 2)).tolist()
    padding = [tuple(edges) for edges in random.integers(-1, 3, (2, 2)).tolist()]

    def convolved(signal, filters):
        options = strides, padding, signal_spacing, filter_spacing, layout
        return jax.lax.conv_general_dilated(signal, filters, *options)

    parameters = jax.make_jaxpr(convolved)(signal, filters).eqns[0].params
    found = jax.jit(lambda *arrays: by_patches(*arrays, **parameters))(signal, filters)
    assert_allclose(found, convolved(signal, filters), atol=1e-12)
