"""Remark 4.3."""

import numpy as np
import pytest

import jaxtd
from tests import problems
from tests.theorems.test_nonlinear_bound import CIRCLE, QUADRATICS


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_kernel_inequality_holds_for_networks(seed):
    td, theta = problems.network(seed, states=4, inputs=2, width=3)
    td = jaxtd.TD(td.process, td.value, steps=seed + 1)
    points = theta + np.random.default_rng(seed).normal(size=(2, 8, 13))
    points[1, -1] = np.nan
    claim = jaxtd.tangent_kernel(td, points)
    ratios = claim.measure(points).ravel()
    assert np.all((ratios[:-1] > 0) & (ratios[:-1] <= claim.bound))
    assert np.isnan(ratios[-1])


@pytest.mark.slow
def test_the_kernels_spectrum_is_the_examples_and_the_second_line_needs_its_alpha():
    td = problems.example()
    claim = jaxtd.tangent_kernel(td, CIRCLE)
    expected = np.sort(np.c_[(4 * CIRCLE.sum(axis=1) + 1) ** 2, np.ones(16)])[:, ::-1]
    np.testing.assert_allclose(claim["spectrum"], expected)
    np.testing.assert_allclose(claim["gradient_squared"], np.sum(td.gradient(CIRCLE) ** 2, axis=1))
    largest = (3 + 5**0.5) / 2
    np.testing.assert_allclose(claim["limit"], 2 * largest * td.energy(CIRCLE) * expected[:, 0])
    options = {"alpha": QUADRATICS[1], "centre": [0, 0]}
    near = jaxtd.tangent_kernel(td, 0.01 * CIRCLE, **options)
    assert np.all(near["gradient_squared"] <= near["limit"])
    assert not jaxtd.tangent_kernel(td, CIRCLE, **options).applies
