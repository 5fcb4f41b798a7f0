import jax
import numpy as np
import pytest
import scipy.linalg

import jaxtd
from tests import problems
from tests.simulation.reference import compilations

POINTS = np.random.default_rng(0).normal(size=(16, 8))


def relative_residual(td, transform):
    points = POINTS[:, : td.value.size]
    return np.linalg.norm(td.residual(transform, points)) / np.linalg.norm(td.skew(points))


def designed(eigenvalues, skew, true_values=(1, -2, 0.5)):
    """A tabular problem with these eigenvalues and this W, in a hidden eigenbasis."""
    basis = np.linalg.qr(POINTS[:3, :3])[0]
    matrix = basis @ (np.diag(eigenvalues) + skew - np.transpose(skew)) @ basis.T
    return jaxtd.TD(jaxtd.RawProcess(matrix, basis @ true_values), jaxtd.Tabular(3))


def whitened():
    chain = problems.linear().process
    root = np.real(scipy.linalg.fractional_matrix_power(chain.symmetric, -0.5))
    return jaxtd.TD(chain, jaxtd.Linear(root))


@pytest.mark.parametrize("seed", range(5))
def test_it_solves_the_pde_on_random_chains(seed):
    td = problems.linear(seed)
    transform = jaxtd.affine_transform(td)
    assert relative_residual(td, transform) < 1e-12
    assert transform.report.objective == "exact"
    assert transform.report.residual < 1e-12


def test_a_new_chain_compiles_nothing():
    first, second = problems.linear(0), problems.linear(1).with_h(0.3)
    jaxtd.affine_transform(first)(POINTS[:, :3])
    with compilations() as seen:
        jaxtd.affine_transform(second).with_h(0.2)(POINTS[:, :3])
    assert not seen


def test_a_repeated_eigenvalue_is_solved_where_w_vanishes_in_its_eigenspace():
    td = designed([1, 1, 3], np.array([[0, 0, 0.1], [0, 0, 0.2], [0, 0, 0]]))
    transform = jaxtd.affine_transform(td)
    assert relative_residual(td, transform) < 1e-12
    assert transform.report.slope == pytest.approx(np.hypot(0.1, 0.2) / 2)


def test_the_error_names_the_eigenvalue_and_the_size_of_the_obstruction():
    td = designed([1.5, 1.5, 3], np.array([[0, 0.25, 0.1], [0, 0, 0.2], [0, 0, 0]]))
    with pytest.raises(ValueError, match=r"size 0\.25 .* 1\.5 \(repeated 2 .*least_squares=True"):
        jaxtd.affine_transform(td)
    size = whitened().process.scale_free_irreversibility
    with pytest.raises(ValueError, match=rf"size {size:.3g} .* 1 \(repeated 8 "):
        jaxtd.affine_transform(whitened())


def test_least_squares_leaves_only_the_obstruction():
    td = designed([1.5, 1.5, 3], np.array([[0, 0.25, 0.1], [0, 0, 0.2], [0, 0, 0]]))
    transform = jaxtd.affine_transform(td, least_squares=True)
    left = td.residual(transform, td.process.true_values + np.eye(4, 3))
    np.testing.assert_allclose(np.linalg.svd(left)[1], [0.25, 0.25, 0], atol=1e-13)
    assert repr(transform).startswith("No smooth T exists")


def test_dependent_features_are_solved_and_their_null_space_is_left_alone():
    base = problems.linear()
    mixing = np.random.default_rng(1).normal(size=(3, 8))
    td = jaxtd.TD(base.process, jaxtd.Linear(np.asarray(base.value.features) @ mixing))
    transform = jaxtd.affine_transform(td)
    assert relative_residual(td, transform) < 1e-11
    np.testing.assert_allclose(transform(POINTS) @ scipy.linalg.null_space(mixing), 0, atol=1e-12)


def test_terminal_states_are_no_obstruction():
    moves = [[0, 0.9, 0, 0.1, 0], [0, 0, 0.7, 0, 0.3], [0.6, 0.2, 0, 0.2, 0], *np.eye(5)[3:]]
    td = jaxtd.TD(jaxtd.MRP(moves, [1, 0, 2, 0, 0], 0.9), jaxtd.Tabular(5))
    assert relative_residual(td, jaxtd.affine_transform(td)) < 1e-12


def test_an_indefinite_s_is_solved_and_a_singular_one_can_obstruct():
    skew = np.array([[0, 0.25, 0.1], [0, 0, 0.2], [0, 0, 0]])
    td = designed([-1, 0, 3], skew)
    assert relative_residual(td, jaxtd.affine_transform(td)) < 1e-12
    # S vanishes on the one feature, so 𝒮 = 0 and L = 0, while 𝒜 is a constant.
    flat = jaxtd.TD(jaxtd.RawProcess([[0, 1], [-1, 1]], [0, 2]), jaxtd.Linear([[1], [0]]))
    with pytest.raises(ValueError, match="size 2 at degree 0"):
        jaxtd.affine_transform(flat)


def test_near_equal_eigenvalues_are_reported_with_their_range_of_h():
    td = designed([1, 1.0001, 3], np.array([[0, 0.1, 0], [0, 0, 0], [0, 0, 0]]))
    report = jaxtd.affine_transform(td).report
    assert (report.slope, report.h_limit) == pytest.approx((1000, 1e-4))
    assert "good for h well below 0.0001" in repr(report)


def test_a_reversible_flow_needs_no_shift_even_where_the_skew_part_would_obstruct():
    assert not np.any(jaxtd.affine_transform(whitened().with_h(0))(POINTS))


def test_other_input_is_refused_with_the_way_out():
    with pytest.raises(TypeError, match="learn_transform"):
        jaxtd.affine_transform(problems.example())
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(jaxtd.affine_transform)(problems.linear())
