import jax
import numpy as np
import pytest

import jaxtd
from tests import problems

pytestmark = pytest.mark.slow

WEIGHTS = np.linspace(1, 2, 8)


def definitions(chain):
    """Each algorithm's options and its A."""
    step, eye = 0.9 * np.asarray(chain.transitions), np.eye(8)
    masses = np.diag(chain.stationary)
    return {
        "n-step": ({"steps": 3}, masses @ (eye - step @ step @ step)),
        "trace": ({"trace": 0.6}, masses @ np.linalg.solve(eye - 0.6 * step, eye - step)),
        "off-policy": ({"weights": WEIGHTS}, np.diag(WEIGHTS / WEIGHTS.sum()) @ (eye - step)),
    }


@pytest.mark.parametrize("name", ["n-step", "trace", "off-policy"])
def test_learning_and_comparing_use_the_algorithms_own_a(name):
    base = problems.linear()
    options, matrix = definitions(base.process)[name]
    td = jaxtd.TD(base.process, base.value, **options)
    raw = jaxtd.TD(jaxtd.RawProcess(matrix, base.process.true_values), base.value)
    starts, ts = np.random.default_rng(0).normal(size=(8, 3)), np.linspace(0, 20, 33)
    transform = jaxtd.learn_transform(td, jaxtd.Box(-1, 1), key=jax.random.key(0), effort=0.02)
    np.testing.assert_allclose(raw.residual(transform, starts), 0, atol=1e-10)
    result = jaxtd.compare(td, transform, starts, ts)
    np.testing.assert_allclose(result.td, jaxtd.simulate(raw, starts, ts).theta, atol=1e-8)
    assert np.all(np.isfinite(result.gain))
