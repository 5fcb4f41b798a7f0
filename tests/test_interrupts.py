"""Ctrl-C from Python. The work would never end, so no test needs a clock."""

import gc
import signal
import threading
import time

import jax
import numpy as np
import pytest

import jaxtd
from jaxtd.base import interrupts
from jaxtd.sampling import chunks
from jaxtd.transforms import learning
from jaxtd.transforms.neural import objectives
from tests.sampling.test_chunks import CHAIN, LINEAR
from tests.transforms.test_few_parameters import KEY, LAYER, POINTS, own

pytestmark = pytest.mark.usefixtures("ctrl_c")


def press_at(monkeypatch, owner, name, call):
    """Send Ctrl-C to the main thread as `owner.name` is called for the `call`th time."""
    original, calls = getattr(owner, name), iter(range(1, 2**62))

    def pressing(*arguments):
        if next(calls) == call:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return original(*arguments)

    monkeypatch.setattr(owner, name, pressing)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampling", "count", "step_size"),
    [("markov", 1, 0.01), ("mean", 300, 0.01), ("markov", 1, lambda k: 1 / (k + 9))],
)
def test_ctrl_c_stops_sampling_and_its_threads(monkeypatch, sampling, count, step_size):
    press_at(monkeypatch, chunks.ChunkLength, "timing", 5)
    td, starts, before = jaxtd.TD(CHAIN, LINEAR), np.ones((count, 2)), set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        jaxtd.sample(td, starts, 10**14, step_size, key=KEY, sampling=sampling)
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon:
            thread.join(120)
            assert not thread.is_alive()


@pytest.mark.slow
def test_ctrl_c_in_a_garbage_collectors_callback_is_not_dropped():
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), interrupts.watching():
        gc.callbacks.append(callback)
        gc.collect()
        time.sleep(120)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_ctrl_c_in_training_returns_the_best_network_without_judging_it(monkeypatch):
    press_at(monkeypatch, objectives.Equation, "loss", 5)
    monkeypatch.setattr(learning, "assess", None)
    stopped, waiting = own(key=jax.random.split(KEY))
    assert stopped.report.interrupted and "before T was judged" in stopped.report.verdict
    assert not np.allclose(stopped(POINTS), jax.vmap(LAYER)(POINTS)) and stopped(POINTS).any()
    assert "before it began" in waiting.report.verdict


@pytest.mark.slow
def test_ctrl_c_while_a_trained_network_is_judged_does_not_lose_it(monkeypatch):
    whole = own()
    press_at(monkeypatch, learning, "assess", 1)
    stopped = own()
    assert stopped.report.interrupted and np.isnan(stopped.report.gain)
    np.testing.assert_array_equal(stopped(POINTS), whole(POINTS))
