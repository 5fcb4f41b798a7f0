import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import jaxtd
from jaxtd.analysis.invertibility import stretching
from jaxtd.simulation.blocks import one_blas_thread
from jaxtd.transforms.assessment import _at_points
from jaxtd.transforms.shifts import Affine, Zero


@pytest.fixture(autouse=True)
def _one_thread():
    with one_blas_thread():  # Threads would only fight those of the other tests.
        yield


def with_spectrum(size, *blocks):
    """A T for which I + DT has these blocks and a bulk of eigenvalues near 1, in a random basis."""
    bulk = np.linspace(0.6, 1.4, size - sum(len(np.atleast_2d(block)) for block in blocks))
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    matrix = basis @ scipy.linalg.block_diag(*blocks, np.diag(bulk)) @ basis.T
    return Affine(matrix - np.eye(size), np.zeros(size))


@pytest.mark.slow
@pytest.mark.parametrize("size", [8, 520])
@pytest.mark.parametrize(
    ("blocks", "folds"),
    [
        ([-0.2, 3], True),
        ([-0.2, -0.3], True),  # The determinant is positive.
        ([[[-0.3, 0.5], [-0.5, -0.3]]], False),  # a rotation
        ([[[0.5, 3], [0, 0.5]]], False),  # a shear, whose symmetric part is indefinite
        ([1e-4], False),
    ],
)
def test_negative_eigenvalues_and_extreme_singular_values_are_found(size, blocks, folds):
    transform = with_spectrum(size, *blocks)
    found = stretching(transform, np.zeros((1, size)))
    values = np.linalg.svdvals(np.eye(size) + transform.matrix)
    assert_allclose([found.smallest[0], found.largest[0]], values[[-1, 0]], rtol=2e-2)
    assert found.folds is folds


def test_a_spectrum_that_arnoldi_cannot_resolve_gives_none():
    matrix = np.random.default_rng(0).normal(size=(520, 520)) * 0.97 / 520**0.5
    assert stretching(Affine(matrix, np.zeros(520)), np.zeros((1, 520))).folds is None
    assert jaxtd.Report("pde", smallest_stretch=0.5, folds=None).invertible is None


def ring_problem(size):
    return jaxtd.TD(jaxtd.ring(size), jaxtd.Tabular(size))


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 40, 520])
@pytest.mark.parametrize(("depth", "folds"), [(1.3, True), (0.7, False)])
def test_a_fold_at_one_held_out_point_is_reported(size, depth, folds):
    points = np.random.default_rng(0).uniform(2, 4, (1100, size))
    points[777, 0] = 0

    def transform(theta):
        return (0.3 * jnp.sin(theta)).at[0].set(-depth * jnp.tanh(theta[0]))

    report = jaxtd.Report("pde", **_at_points(ring_problem(size), transform, points))
    assert (report.folds, report.invertible, report.examined) == (folds, not folds, 1100)
    assert report.smallest_stretch == pytest.approx(0.3, rel=1e-2)
    assert ("folds" in report.verdict) == folds


@pytest.mark.slow
def test_diagnose_finds_a_fold_above_512_parameters():
    model = eqx.nn.MLP(1, "scalar", 180, 1, jnp.tanh, key=jax.random.key(0))
    td = jaxtd.TD(jaxtd.ring(3), jaxtd.Network(model, [[-1.0], [0.5], [1.0]]))
    points = np.full((3, td.value.size), 5.0)
    points[1, :2] = 0
    found = jaxtd.diagnose(td, points, lambda theta: -2 * jnp.tanh(theta))
    assert_allclose(found.folds, points[[1]])


@pytest.mark.slow
def test_an_affine_t_that_reverses_a_direction_is_still_invertible():
    td = jaxtd.TD(jaxtd.RawProcess([[1, 2], [-2, 2]], [0, 0]), jaxtd.Tabular(2))
    T = jaxtd.affine_transform(td)  # K₁ has the eigenvalues ±2.
    assert (T.report.folds, T.report.invertible, T.report.helps) == (True, True, None)
    assert "reverses a direction" in T.report.verdict
    assert_allclose(T.inverse(np.ones(2) + T(np.ones(2))), 1)
    assert (T.with_h(0.1).report.folds, T.with_h(0.1).report.invertible) == (None, None)


def test_a_residual_above_rounding_is_not_called_exact():
    assert "exactly" in jaxtd.Report("exact", residual=1e-12).verdict
    assert "only to 1.0e-02" in jaxtd.Report("exact", residual=0.01).verdict


@pytest.mark.parametrize(("size", "folds"), [(4, False), (513, None)])
def test_a_file_from_before_folds_were_searched_claims_only_the_determinant(tmp_path, size, folds):
    td, path = ring_problem(size), tmp_path / "T.npz"
    report = jaxtd.Report("pde", h=td.h, smallest_stretch=1, folds=False, examined=8)
    jaxtd.Transform.made_for(td, Zero(), report).save(path)
    assert jaxtd.load_transform(path, td).report.invertible is True

    arrays = dict(np.load(path))
    header = json.loads(arrays["description"].tobytes())
    for name in ("examined", "unresolved"):
        del header["parts"]["report"]["fields"][name]
    np.savez(path, **arrays | {"description": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    loaded = jaxtd.load_transform(path, td).report
    assert (loaded.folds, loaded.invertible) == (folds, None if folds is None else True)
