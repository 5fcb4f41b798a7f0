"""Each method beside NumPy's or SciPy's answer, on matrices where those are accurate."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

from jaxtd._linalg import convex, graded, lanczos, m_matrix
from jaxtd._linalg.levenberg_marquardt import settle
from jaxtd._linalg.monomials import monomials
from jaxtd._linalg.scaling_and_squaring import affine_flow_maps


@pytest.mark.parametrize("size", [40, pytest.param(300, marks=pytest.mark.slow)])
def test_m_matrices_are_solved_from_either_side(size):
    random = np.random.default_rng(size)
    rates = sum(np.roll(np.diag(random.uniform(1, 2, size)), k, 1) for k in (1, -1))
    sparse, slack, rhs = scipy.sparse.csr_array(rates), random.random(size), random.random(size)
    singular = np.diag(rates.sum(axis=1)) - rates
    matrix = singular + np.diag(slack)
    assert_allclose(m_matrix.solve(sparse, slack, rhs), np.linalg.solve(matrix, rhs))
    assert_allclose(m_matrix.solve(sparse, slack, rhs, True), np.linalg.solve(matrix.T, rhs))
    assert_allclose(m_matrix.product(sparse, slack, rhs), matrix @ rhs)
    found, expected = m_matrix.null_vector(sparse)[0], scipy.linalg.null_space(singular.T)[:, 0]
    assert_allclose(found / found.sum(), expected / expected.sum(), rtol=1e-6)


def test_the_exponential_is_scipys_and_keeps_a_slow_decay():
    generator, ts = np.random.default_rng(0).normal(size=(4, 4)), np.array([0, 0.1, 3])
    generator[-1] = 0
    maps = affine_flow_maps(generator[:-1, :-1], generator[:-1, -1], ts)
    assert_allclose(maps, scipy.linalg.expm(ts[:, None, None] * generator)[:, :-1], atol=1e-12)
    slow = affine_flow_maps(-np.diag([1, 1e-20]), np.zeros(2), np.array([1e20]))
    assert slow[0, 1, 1] == pytest.approx(np.exp(-1))


def test_lanczos_finds_the_ends_of_known_spectra():
    upper = scipy.sparse.eye_array(1100, k=1, format="csr")
    exact = 2 * np.cos(np.pi / 1101)
    assert lanczos.skew_norm(upper - upper.T) == pytest.approx(exact, rel=1e-10)
    assert exact <= lanczos.largest_eigenvalue(upper + upper.T) <= exact * (1 + 2e-4)
    values = np.r_[0.5, np.linspace(1, 2, 98), 3]
    found = lanczos.extreme_singular_values(lambda vector: values**2 * vector, 100)
    assert_allclose(found, [0.5, 3], rtol=1e-3)


def test_a_graded_system_keeps_its_small_rows():
    random, scales = np.random.default_rng(0), np.array([1, 1e-10, 1e-20])
    unit, rhs = np.eye(3) + random.normal(size=(3, 3)) / 9, random.normal(size=3)
    found = graded.solve(scales[:, None] * unit * scales, scales * rhs)
    assert found.exists and not found.free.size
    assert_allclose(found.theta * scales, np.linalg.solve(unit, rhs))


def test_levenberg_marquardt_takes_each_start_to_its_own_root():
    roots = settle(lambda x: (x**2 - 2, 2 * x[..., None]), np.array([[0.3], [-40.0]]), 5)
    assert_allclose(roots[:, 0], [2**0.5, -(2**0.5)])


def test_the_largest_norm_on_a_ball_is_that_on_a_fine_circle():
    *matrix, vector = np.random.default_rng(0).normal(size=(3, 2))
    angles = np.linspace(0, 2 * np.pi, 10_000)
    seen = np.linalg.norm(np.c_[np.cos(angles), np.sin(angles)] @ matrix + vector, axis=1)
    assert convex.largest_on_ball(np.transpose(matrix), vector) == pytest.approx(seen.max())


def test_each_monomial_comes_once_by_rising_degree():
    exponents = monomials(3, 4)
    assert len(np.unique(exponents, axis=0)) == len(exponents) == math.comb(7, 3)
    assert np.all(np.diff(exponents.sum(axis=1)) >= 0) and exponents.sum(axis=1).max() == 4
