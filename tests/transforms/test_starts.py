import tracemalloc

import jax
import numpy as np
import pytest

import jaxtd
from jaxtd.transforms.starts import split_region
from tests import problems

TD, THETA = problems.network(1, states=6, inputs=2, width=4)
STARTS = np.asarray(jaxtd.nearby_starts(THETA, 256, key=jax.random.key(0)))


def test_every_key_holds_out_the_same_starts():
    region = jaxtd.Trajectories(STARTS, 30)
    first, second = (split_region(TD, region, np.random.default_rng(seed)) for seed in (0, 1))
    np.testing.assert_array_equal(first.held_out, second.held_out)


def test_held_out_starts_are_never_trained_on():
    random = np.random.default_rng(0)
    starts = split_region(TD, jaxtd.Trajectories(np.tile(STARTS, (2, 1)), 30), random)
    assert starts.independent
    drawn = starts.draw(1000, random)
    assert not np.isin(drawn, np.r_[starts.held_out, starts.validation]).any()
    assert len(np.unique(drawn, axis=0)) == 1000


@pytest.mark.slow
def test_memory_grows_no_faster_than_the_starts():
    def peak(count):
        region = jaxtd.Trajectories(np.random.default_rng(0).normal(size=(count, 17)), 30)
        tracemalloc.start()
        split_region(TD, region, np.random.default_rng(0))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(4000)
    assert peak(40_000) < 12 * peak(4000)


def test_correlated_starts_are_not_recombined():
    random = np.random.default_rng(0)
    plane = THETA + 0.02 * random.normal(size=(256, 2)) @ random.normal(size=(2, THETA.size))
    drawn = split_region(TD, jaxtd.Trajectories(plane, 30), random).draw(100, random)
    assert np.linalg.matrix_rank(drawn - THETA, tol=1e-10) == 2
