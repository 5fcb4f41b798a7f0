"""Sampled runs against the flow."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import TD
from tests.problems import linear

KEY = jax.random.key(0)


@pytest.mark.slow
def test_the_gap_shrinks_like_the_root_of_the_step_size_and_t_moves_the_mean():
    td = TD(jaxtd.ring(8, 0.6, 0.3), linear().value)
    start, transform = np.array([3.0, -2, 4]), jaxtd.affine_transform(td)
    claim = jaxtd.sampling_gap(td, start, 4, [3e-3, 1e-3, 2e-4], key=KEY, transform=transform)
    assert claim.estimated
    assert_allclose([claim["exponent"], claim["transformed_exponent"]], 0.5, atol=0.05)
    assert claim["transformed_from_gradient"][-1] < claim["from_gradient"][-1] / 2


@pytest.mark.slow
def test_the_gap_is_refused_where_runs_fail():
    claim = jaxtd.sampling_gap(linear(), np.ones(3), 4000, [10, 5], key=KEY)
    assert "no sampled run fails" in repr(claim.failed) and claim.bound is None
    with pytest.raises(ValueError, match="two different sizes"):
        jaxtd.sampling_gap(linear(), np.ones(3), 1, [0.01], key=KEY)
