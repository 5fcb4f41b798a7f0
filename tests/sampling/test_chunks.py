"""Runs are taken in short calls, so that Ctrl-C is seen. Where they are cut changes nothing."""

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxtd
from jaxtd.sampling import chunks, many_runs, schedule

CHAIN = jaxtd.MRP([[0.2, 0.8, 0], [0, 0.3, 0.7], [0.6, 0, 0.4]], [1, 0, -2], 0.9)
FEATURES = [[1.0, 0.0], [0.5, 2.0], [-1.0, 1.0]]
LINEAR = jaxtd.Linear(FEATURES)
NETWORK = jaxtd.Network(eqx.nn.MLP(2, "scalar", 2, 1, jax.nn.tanh, key=jax.random.key(0)), FEATURES)


def cut_short(monkeypatch):
    """Three steps in the first two calls, and then one in each."""
    monkeypatch.setattr(chunks, "_SECONDS", 0)
    monkeypatch.setattr(many_runs, "_first_steps", lambda *_: 3)
    monkeypatch.setattr(schedule, "_FIRST_SUMS", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("td", "options"),
    [
        (jaxtd.TD(CHAIN, NETWORK, trace=0.5), {"average": True, "save": [0, 1, 7, 8]}),
        (jaxtd.TD(CHAIN, LINEAR, steps=3), {"radius": 2.0, "save": 4}),
        (jaxtd.TD(CHAIN, LINEAR), {"sampling": "mean", "save": 40, "step_size": 1e6}),
    ],
)
def test_the_cuts_change_no_result(monkeypatch, td, options):
    starts = np.random.default_rng(0).normal(size=(2, td.value.size))
    options = {"step_size": lambda k: 0.3 / (k + 1), "key": jax.random.key(1)} | options
    whole = jaxtd.sample(td, starts, 40, **options)
    cut_short(monkeypatch)
    monkeypatch.setattr(many_runs, "_CALL_BYTES", 3 * starts.nbytes)
    cut = jaxtd.sample(td, starts, 40, **options)
    jax.tree.map(np.testing.assert_array_equal, cut, whole)


def test_times_and_refusals_of_a_schedule_cross_the_cuts(monkeypatch):
    cut_short(monkeypatch)
    saves = np.array([0, 2, 3, 11, 20])
    times = schedule.Schedule(lambda k: 1.0 * k).times(saves, traced=False)
    np.testing.assert_array_equal(times, saves * (saves - 1) / 2)
    with pytest.raises(ValueError, match=r"step_size\(10\) is -1"):
        schedule.Schedule(lambda k: 9.0 - k).times(np.array([10**14]), traced=False)
