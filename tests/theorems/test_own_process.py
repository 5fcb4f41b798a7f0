import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd

CHAIN = [[0.2, 0.8, 0], [0, 0.3, 0.7], [0.6, 0, 0.4]], [1, 0, -2], 0.9
MATRIX = np.array([[1, 0.5, 0], [0, -1, 0], [0, 0, 2]])  # Its S is indefinite.


def own_split(self):
    return jaxtd.RawProcess(MATRIX, np.zeros(3)).split()


class WithChain(jaxtd.Process):
    mrp: jaxtd.MRP
    true_values: jax.Array
    split = own_split

    def __init__(self, *chain):
        self.mrp = jaxtd.MRP(*chain)
        self.true_values = self.mrp.true_values

    @property
    def chain(self):
        return self.mrp


class OwnMRP(jaxtd.MRP):
    split = own_split


class OwnAlgorithm(jaxtd.Algorithm):
    split = own_split

    def __init__(self, *chain):
        super().__init__(jaxtd.MRP(*chain), trace=0.5)


@pytest.mark.parametrize("kind", [WithChain, OwnMRP, OwnAlgorithm])
def test_an_own_a_is_never_taken_for_td_on_its_chain(kind):
    process, start = kind(*CHAIN), np.ones(3)
    td = jaxtd.TD(process, jaxtd.Tabular(3))
    with pytest.raises(TypeError, match="an A of its own"):
        jaxtd.sample(td, start, 10, 0.1, key=jax.random.key(0))
    with pytest.raises(TypeError, match="MRP"):
        jaxtd.TD(process, jaxtd.Tabular(3), steps=2)
    for claim in (
        jaxtd.finite_time_bound(td, start, 100, "decaying"),
        jaxtd.mean_path_rate(td, start),
        jaxtd.progress_bound(td),
        jaxtd.homogeneous_bound(td, start),
    ):
        assert "Markov chain" in claim.failed[0].statement
    assert jaxtd.linear_convergence(td).failed[0].statement.startswith("S is positive definite")
    stepped = jaxtd.mean_path(td, start, 1, 0.1).theta[0, -1]
    assert_allclose(stepped, start - 0.1 * MATRIX @ (start - process.true_values))


def test_a_subclass_that_keeps_a_is_still_td():
    class Weather(jaxtd.MRP):
        def __init__(self):
            super().__init__(*CHAIN)

    runs = [
        jaxtd.sample(jaxtd.TD(each, jaxtd.Tabular(3)), np.ones(3), 10, 0.1, key=jax.random.key(0))
        for each in (Weather(), jaxtd.MRP(*CHAIN))
    ]
    assert_allclose(runs[0].theta, runs[1].theta)
