"""Random chains of every awkward kind, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from jaxtd import MRP, Algorithm, describe

exact = np.vectorize(Fraction, otypes=[object])


def inverse(matrix):
    size = len(matrix)
    rows = np.hstack([matrix, exact(np.eye(size))])
    for k in range(size):
        rows[k] /= rows[k, k]
        others = np.arange(size) != k
        rows[others] -= np.outer(rows[others, k], rows[k])
    return rows[:, size:]


def draw(seed):
    """An MRP, with its exact continuing P, μ, R and γ. An episodic one ends in an extra state."""
    rng = np.random.default_rng(seed)
    size, episodic = int(rng.integers(1, 6)), bool(rng.integers(2))
    whole, decades = size + episodic, rng.choice([1, 8, 30])
    links = rng.random((whole, whole)) < rng.choice([0, 0.4, 1])
    links |= np.roll(np.eye(whole, dtype=bool), 1, axis=1)
    rates = links * 10 ** rng.uniform(-decades, 0, links.shape)
    rates /= rates.sum(axis=1, keepdims=True) * rng.choice(
        [1 if links.sum() == whole else 1.1, 1e14]
    )
    np.fill_diagonal(rates, 0)
    chain = rates + np.diag(np.maximum(1 - rates.sum(axis=1), 0))
    discount = rng.choice([0, 1e-12, 0.5, 0.99, 1 - 1e-12, 1 if episodic else 1 - 2**-53])
    rewards = rng.random(whole) * 10.0 ** rng.choice([-12, 0, 12])
    form = scipy.sparse.csr_array if rng.integers(2) else np.array
    mrp = MRP(form(chain), rewards, discount, [size] if episodic else None)

    step, eye = exact(rates), exact(np.eye(whole))
    step += np.diag(1 - step.sum(axis=1))
    if episodic:
        step[size] = step[:, size] = rewards[size] = 0
        visits = inverse(eye - step)[:size].sum(axis=0)
    else:
        visits = np.append(step[-1, :-1] @ inverse((eye - step)[:-1, :-1]), Fraction(1))
    return mrp, step, visits / visits.sum(), exact(rewards), Fraction(discount)


def check_parts(process, matrix):
    """S entry by entry, hΩ to the rounding of each entry of S, and ‖Ω‖ = 1."""
    symmetric, skew = (((matrix + sign * matrix.T) / 2).astype(float) for sign in (1, -1))
    assert_allclose(process.symmetric, symmetric, rtol=1e-12, atol=1e-290)
    h = float(process.irreversibility)
    assert np.all(np.abs(h * process.skew - skew) <= 1e-12 * np.abs(symmetric) + 1e-290)
    assert_allclose(np.linalg.norm(process.skew, 2), h > 0, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_every_number_is_right_relatively(seed):
    mrp, step, mu, rewards, discount = draw(seed)
    eye = exact(np.eye(len(step)))
    bellman = eye - discount * step
    assert_allclose(mrp.stationary, mu.astype(float), rtol=1e-12)
    assert_allclose(mrp.true_values, (inverse(bellman) @ rewards).astype(float), rtol=1e-12)
    check_parts(mrp, mu[:, None] * bellman)
    assert "closed classes" in describe(mrp)

    ahead = eye - np.linalg.matrix_power(discount * step, 5)
    check_parts(Algorithm(mrp, steps=5), mu[:, None] * ahead)
    trace = [1e-9, 0.5, 1 - 1e-9, 1.0][seed % 4]
    traced = inverse(eye - discount * Fraction(trace) * step) @ bellman
    check_parts(Algorithm(mrp, trace=trace), mu[:, None] * traced)
    weights = exact(1e-7 ** np.arange(len(step)) * ~np.asarray(mrp.terminal))
    off_policy = Algorithm(mrp, weights=weights.astype(float))
    check_parts(off_policy, (weights / weights.sum())[:, None] * bellman)

    half = mrp.with_h(float(mrp.irreversibility) / 2)
    again = MRP(half.host_moves(), half.move_rewards, half.discount, half.terminal, half.start)
    matrix = mu[:, None] * bellman
    assert_allclose(again.stationary, mrp.stationary, rtol=1e-12)
    check_parts(again, (3 * matrix + matrix.T) / 4)
