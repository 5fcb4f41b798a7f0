"""Lemma 2.2 for a system that has no value function."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import plots

HESSIAN, TURN = np.diag([1.0, 3]), np.array([[0, 1.0], [-1, 0]])
SHIFT = np.array([[0, 0.5], [0.5, 0]])  # It solves SHIFT·HESSIAN − HESSIAN·SHIFT = TURN.
STARTS, TS = np.array([[1.0, 2], [-1, 0.5]]), np.linspace(0, 3, 7)
SYSTEM = jaxtd.PerturbedGradient(lambda x: x @ HESSIAN @ x / 2 - 1, lambda x: TURN @ x, 2)


def transform(x):
    return 0.05 * SHIFT @ x


def test_its_parts_and_its_remainder_have_their_closed_forms():
    system = SYSTEM.with_h(0.05)
    assert_allclose(system.field(STARTS), STARTS @ (0.05 * TURN - HESSIAN).T)
    assert_allclose(system.residual(transform, STARTS), 0, atol=1e-15)
    for form in (system.remainder, system.leading_remainder):
        assert_allclose(form(transform, STARTS), STARTS @ (SHIFT @ TURN).T)


@pytest.mark.slow
def test_it_is_solved_compared_and_plotted():
    system = SYSTEM.with_h(0.05)
    result = jaxtd.compare(system, transform, STARTS, TS)
    for matrix, paths in ((0.05 * TURN - HESSIAN, result.td), (-HESSIAN, result.gradient)):
        expected = scipy.linalg.expm(TS[:, None, None] * matrix) @ STARTS[0]
        assert_allclose(paths[0], expected, atol=1e-7)
    assert_allclose(result.remainder, np.asarray(result.td) @ (SHIFT @ TURN).T, atol=1e-10)
    assert np.min(result.gain) > 10
    for ax in (
        plots.figure_1(result, system),
        plots.distance(result),
        plots.energy(result, system),
    ):
        assert r"PerturbedGradient, $\theta$" in "".join(ax.get_legend_handles_labels()[1])
    assert ax.get_title("right").endswith("\ncircles: $E < 0$")
    ax = plots.residual(system, lambda x: 0.9 * transform(x), jaxtd.Box(-1, 1), points=5)
    assert ax.get_title("right") == "relative residual 0.1"


def test_kinks_and_wrong_shapes_are_named():
    kinked = jaxtd.PerturbedGradient(lambda x: x @ x, jnp.abs, 2)
    with pytest.raises(ValueError, match="two of the perturbation"):
        kinked.remainder(transform, STARTS)
    with pytest.raises(ValueError, match=r"energy returns float64 of shape \(2,\)"):
        jaxtd.PerturbedGradient(jnp.square, jnp.sin, 2)
    with pytest.raises(ValueError, match=r"perturbation returns float64 of shape \(\)"):
        jaxtd.PerturbedGradient(jnp.sum, jnp.sum, 2)
