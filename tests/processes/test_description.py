import math

import numpy as np
import pytest

import jaxtd


def stepped(chain, mu, distance):
    rows, steps = np.eye(len(chain)), 0
    while np.abs(rows - mu).sum(axis=1).max() / 2 > distance:
        rows, steps = rows @ chain, steps + 1
    return steps


@pytest.mark.parametrize("seed", range(8))
def test_mixing_time_agrees_with_stepping(seed):
    rng = np.random.default_rng(seed)
    chain = rng.dirichlet(np.full(5, 0.3), 5) / (1 + seed**2) + np.eye(5) * (1 - 1 / (1 + seed**2))
    mrp = jaxtd.MRP(chain, np.ones(5), 0.9)
    for distance in (0.25, 1e-3):
        assert jaxtd.mixing_time(mrp, distance) == stepped(
            chain, np.asarray(mrp.stationary), distance
        )


@pytest.mark.parametrize("leak", [1e-6, 1e-29])
def test_mixing_time_of_a_slow_chain_has_its_closed_form(leak):
    mrp = jaxtd.MRP([[1 - leak, leak], [leak, 1 - leak]], [1, 0], 0.9)
    expected = math.ceil(math.log(0.5) / math.log1p(-2 * leak))
    assert jaxtd.mixing_time(mrp) == pytest.approx(expected, rel=1e-10)


def test_an_episodic_chain_mixes_with_its_restarts():
    chain = [[0.1, 0.9, 0], [0, 0.1, 0.9], [0, 0, 1]]
    mrp = jaxtd.MRP(chain, [1, 1, 0], 1, start=[1, 0, 0], states=["a", "b", "end"])
    assert jaxtd.mixing_time(mrp) == stepped(np.array([[0.1, 0.9], [0.9, 0.1]]), 0.5, 0.25) == 4
    text = " ".join(jaxtd.describe(mrp).split())
    assert "episodic" in text and "terminal: ['end']" in text and "mixing time: 4 steps" in text


def test_a_description_gives_each_figure():
    text = " ".join(repr(jaxtd.describe(jaxtd.ring(4, 1.0, discount=0.5))).split())
    # A = (I − P/2)/4 has eigenvalues (1 − ω/2)/4 for the fourth roots of unity ω.
    for part in ("period: 4", "0: 0.25", "h: 0.125", "scale-free irreversibility: 0.5", "never"):
        assert part in text


def test_a_description_survives_what_is_undefined_or_too_large():
    text = jaxtd.describe(jaxtd.MRP([[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]], [1, 1, 1], 0.9))
    assert "2: [0] and [2]" in text and "transient" in text and "not unique" in text
    assert "takes up to 2,048 states" in jaxtd.describe(jaxtd.ring(2100, 0.3, 0.3))
