"""No program batches LAPACK calls widely enough to deadlock XLA's workers."""

import math
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd._jax.lapack import in_small_batches, map_rows
from tests import problems

RANDOM = np.random.default_rng(0)


def lapack_batches(function, *arguments):
    """The number of matrices, and their size, in each LAPACK call of the lowered program."""
    text = jax.jit(function).lower(*arguments).as_text()
    shapes = re.findall(r"custom_call @lapack_.*? : \(tensor<([\dx]+)xf64>", text)
    sizes = [[int(size) for size in shape.split("x")] for shape in shapes]
    return [(math.prod(shape[:-2]), shape[-1]) for shape in sizes]


@pytest.mark.slow
def test_small_batches_equal_the_plain_call_under_nested_vmap():
    matrices, vectors = RANDOM.normal(size=(5, 20, 20)), RANDOM.normal(size=(3, 20))
    nested = jax.vmap(jax.vmap(in_small_batches(jnp.linalg.solve), (0, None)), (None, 0))
    expected = [[np.linalg.solve(matrix, vector) for matrix in matrices] for vector in vectors]
    assert_allclose(jax.jit(nested)(matrices, vectors), expected, rtol=1e-9)
    assert max(lapack_batches(nested, matrices, vectors)) == (6, 20)


@pytest.mark.slow
@pytest.mark.parametrize("width", [None, 1, 2])
def test_rows_that_call_lapack_run_singly(width):
    matrices = RANDOM.normal(size=(5, 3, 3))

    def inverses(rows):
        return map_rows(jnp.linalg.inv, rows, width)

    assert_allclose(jax.jit(inverses)(matrices), np.linalg.inv(matrices), rtol=1e-9)
    assert max(lapack_batches(inverses, matrices)) == (1, 3)


@pytest.mark.slow
def test_the_solvers_keep_their_batch_width_but_factor_few_matrices_at_once():
    td, theta = problems.network(states=20, width=8)
    starts = np.tile(theta, (64, 1))
    calls = lapack_batches(lambda x: jaxtd.compare(td, jnp.sin, x, [1, 2]), starts)
    assert max(calls) == (6, 20)


def solving(theta):
    return jnp.linalg.solve(jnp.eye(2) + jnp.outer(theta, theta), theta)


@pytest.mark.slow
def test_a_formula_or_transformation_that_calls_lapack_is_never_batched():
    td = jaxtd.TD(problems.example().process, jaxtd.Formula(solving, 2))

    def everything(starts):
        return jaxtd.compare(td, solving, starts, [1, 2]), td.residual(solving, starts)

    assert max(lapack_batches(everything, np.ones((64, 2)))) == (1, 2)


class Solving(eqx.Module):
    weights: jax.Array

    def __call__(self, features):
        return solving(self.weights * features)[0]


def test_a_network_that_calls_lapack_takes_its_states_singly():
    features, theta = RANDOM.normal(size=(30, 2)), np.array([0.5, 2])
    value = jaxtd.Network(Solving(theta), features)
    scaled = theta * features
    assert_allclose(eqx.filter_jit(value)(theta), scaled[:, 0] / (1 + np.sum(scaled**2, axis=1)))
    assert max(lapack_batches(lambda x: (value(x), value.jacobian(x)), theta)) == (1, 2)
