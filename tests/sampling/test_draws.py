from fractions import Fraction
from functools import partial

import jax
import numpy as np
import pytest
import scipy.stats

from jaxtd.sampling.draws import Table, bits_at, seeds_of

ROWS = [
    [0.499999999, 0.5, 1e-9, 0, 0, 0, 0],
    [0.21, 0.19, 0.15, 0.13, 0.16, 0.16, 0],
    [0, 0.699999999999999, 0.3, 1e-15, 0, 0, 0],
    [0, 0, 0, 0, 0, 0, 0],
    [0, 0, 1, 0, 0, 0, 0],
]


@jax.jit
def pick(table, bits, row):
    return table.order[jax.vmap(table.position, (0, None))(bits, row)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [partial(Table, np), jax.jit(partial(Table, jax.numpy), static_argnums=2)]
)
@pytest.mark.parametrize("scanned", [0, 3])
def test_each_outcome_owns_its_share_of_all_64_bit_numbers(monkeypatch, build, scanned):
    monkeypatch.setattr("jaxtd.sampling.draws._SCANNED", scanned)
    table = build(np.ravel(ROWS), np.arange(5).repeat(7), 5)
    edges = sorted({0, *np.asarray(table.lower).tolist()})
    tops = [edge - 1 for edge in edges[1:]] + [2**64 - 1]
    for row in (0, 1, 2, 4):
        low, high = (np.asarray(pick(table, np.array(x, np.uint64), row)) for x in (edges, tops))
        np.testing.assert_array_equal(low, high)
        shares = [Fraction(0)] * 7
        for outcome, edge, top in zip(low - 7 * row, edges, tops, strict=True):
            shares[outcome] += Fraction(top + 1 - edge, 2**64)
        np.testing.assert_allclose(np.array(shares, float), ROWS[row], rtol=1e-15, atol=2.0**-64)
        assert [share > 0 for share in shares] == [chance > 0 for chance in ROWS[row]]


def test_bits_are_splitmix64():
    found = jax.jit(bits_at)(np.uint64(0), np.arange(2))
    assert found.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_neighbouring_keys_runs_and_steps_are_unrelated():
    @jax.jit
    def streams(word):
        seeds = seeds_of(jax.numpy.array([0, word], np.uint32), np.arange(8)[:, None])
        return jax.numpy.concatenate([bits_at(seed, np.arange(4000)) for seed in seeds]) / 2.0**64

    uniform = np.vstack([streams(0), streams(1)])
    assert scipy.stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-3
    correlations = np.corrcoef(np.vstack([uniform[:, 1:], uniform[:, :-1]])) - np.eye(64)
    assert np.abs(correlations).max() < 5 / 4000**0.5
