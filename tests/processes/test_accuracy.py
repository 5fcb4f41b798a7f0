"""μ, V* and h against exact answers, on chains built to lose digits."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from jaxtd import MRP


def exact_solve(matrix, rhs):
    rows = np.column_stack([matrix, rhs])
    for k in range(len(rhs)):
        rows[k] /= rows[k, k]
        others = np.arange(len(rhs)) != k
        rows[others] -= np.outer(rows[others, k], rows[k])
    return rows[:, -1].astype(float)


def with_diagonal(rates):
    rates = rates - np.diag(np.diag(rates))
    return rates + np.diag(1 - rates.sum(axis=1))


def birth_death(up, down):
    """The chain and its μ, from detailed balance."""
    rates = scipy.sparse.diags_array([up, down], offsets=[1, -1])
    logs = np.cumsum(np.r_[0, np.log(up / down)])
    mu = np.exp(logs - logs.max())
    stay = scipy.sparse.diags_array(1 - rates.sum(axis=1))
    return scipy.sparse.csr_array(rates + stay), mu / mu.sum()


@pytest.mark.parametrize("seed", range(6))
def test_rates_over_forty_decades_against_fractions(seed):
    rng, size, discount = np.random.default_rng(seed), 7, 1 - 10.0 ** -(2 * seed + 1)
    transitions = with_diagonal(10 ** rng.uniform(-40, 0, (size, size)) / size)
    rewards = np.eye(size)[seed]
    exact = with_diagonal(np.vectorize(Fraction)(transitions))
    identity = np.eye(size, dtype=int)
    balance = identity - exact.T
    balance[-1] = Fraction(1)
    mrp = MRP(transitions, rewards, discount)
    assert_allclose(mrp.stationary, exact_solve(balance, identity[-1]), rtol=1e-13)
    values = exact_solve(identity - Fraction(discount) * exact, identity[seed])
    assert_allclose(mrp.true_values, values, rtol=1e-13)


@pytest.mark.parametrize("size", [5, 33, 300])
def test_a_reversible_chain_with_weak_links_has_its_weights_and_no_skew_part(size):
    rng = np.random.default_rng(size)
    block = rng.integers(0, 3, size)
    weights = rng.random((size, size)) * np.where(block[:, None] == block, 1, 1e-18)
    weights += weights.T
    degrees = weights.sum(axis=1)
    mrp = MRP(weights / degrees[:, None], rng.random(size), 0.9)
    assert_allclose(mrp.stationary, degrees / degrees.sum(), rtol=1e-13)
    assert mrp.irreversibility == mrp.scale_free_irreversibility == 0
    assert not mrp.skew.any()


@pytest.mark.parametrize("order", ["down", "up", "shuffled"])
@pytest.mark.parametrize("size", [400, 6000])
def test_probabilities_beyond_the_range_of_float64_become_zero(size, order):
    chain, mu = birth_death(np.full(size - 1, 1e-9), np.full(size - 1, 0.5))
    index = np.arange(size)[:: -1 if order == "up" else 1]
    if order == "shuffled":
        np.random.default_rng(0).shuffle(index)
    mrp = MRP(chain[index][:, index], np.ones(size), 0.9)
    assert_allclose(mrp.stationary, mu[index], rtol=1e-11, atol=1e-280)
    assert mrp.irreversibility == 0
    assert_allclose(mrp.with_h(0).transitions.sum(axis=1), 1)


def test_two_wells_keep_their_probability_across_a_high_barrier():
    up = np.repeat([1e-9, 0.4], 25)
    chain, mu = birth_death(up, up[::-1])
    assert_allclose(MRP(chain, np.ones(51), 0.9).stationary, mu, rtol=1e-10, atol=1e-280)


@pytest.mark.parametrize("half", [28, 40, 60, 1100])
@pytest.mark.parametrize("seed", range(6))
def test_wells_in_any_order_are_right_or_refused(seed, half):
    up = np.repeat([1e-9, 0.4], half)
    chain, mu = birth_death(up, up[::-1])
    index = np.random.default_rng(seed).permutation(mu.size)
    try:
        mrp = MRP(chain[index][:, index], np.ones(mu.size), 0.9)
    except ValueError as error:
        assert "so hard to leave" in str(error)
    else:
        assert_allclose(mrp.stationary, mu[index], rtol=1e-8, atol=1e-200)


def test_a_cycle_among_rare_states_keeps_its_h():
    rates = np.zeros((5, 5))
    rates[0, 1], rates[1, 0], rates[1, 2], rates[2, 1] = 0.3, 0.7, 1e-30, 0.5
    rates[2, 3] = rates[3, 4] = rates[4, 2] = 0.25
    mrp = MRP(with_diagonal(rates), np.ones(5), 0.9)
    assert_allclose(mrp.irreversibility, 0.9 * 0.25 * 6e-31 * np.sqrt(3) / 2, rtol=1e-12)
    assert not mrp.skew[:2].any()


def test_float32_rows_are_rescaled_before_the_discount_magnifies_them():
    transitions = np.random.default_rng(0).dirichlet(np.ones(50), 50).astype(np.float32)
    assert_allclose(MRP(transitions, np.ones(50), 1 - 2**-30).true_values, 2**30, rtol=1e-13)
