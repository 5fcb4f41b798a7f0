"""Newton's method and conjugate residuals, which invert x + f(x) and its Jacobian."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

from jaxtd._linalg.conjugate_residuals import pull_back
from jaxtd._linalg.damped_newton import invert

pytestmark = pytest.mark.slow


def linear_map(matrix):
    return jax.tree_util.Partial(jnp.matmul, jnp.asarray(matrix))


def test_pull_back_solves_large_systems_without_the_matrix():
    random = np.random.default_rng(0)
    matrix, vector = random.normal(size=(100, 100)) / 20, 1e-9 * random.normal(size=100)
    found = jax.jit(pull_back)(linear_map(matrix), np.zeros(100), vector)
    assert_allclose(found, np.linalg.solve(np.eye(100) + matrix, vector), atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "vector", "expected"),
    [
        ([[0, -1], [1, 0]], [1, 2], [2, -1]),
        ([[1, 0], [0, -1]], [1, 1], [1, -1]),
        ([[2, 1], [0, 1]], [0, 0], [0, 0]),
        ([[1, 1], [1, 1]], [1, 2], [np.inf] * 2),
        ([[0, 0], [0, 0]], [1, 2], [np.inf] * 2),
        ([[2, 1], [0, 1]], [np.nan, 2], [np.nan] * 2),
    ],
)
def test_pull_back_through_turns_reflections_and_collapses(matrix, vector, expected):
    transform = linear_map(matrix - np.eye(2))
    found = jax.jit(pull_back)(transform, np.zeros(2), np.array(vector, float))
    assert_allclose(found, expected, atol=1e-12)


def test_the_line_search_inverts_a_map_on_which_plain_newton_cycles():
    x, residual = jax.jit(lambda z: invert(lambda x: 5 * jnp.tanh(3 * x), z))(np.array([2.0]))
    assert_allclose(x, scipy.optimize.brentq(lambda x: x + 5 * np.tanh(3 * x) - 2, 0, 1))
    assert residual < 1e-14
