import jax
import numpy as np
import pytest

import jaxtd
from jaxtd import TD, Tabular

CHAINS = {
    "continuing": lambda: jaxtd.garnet(7, 3, key=jax.random.key(0)),
    "episodic": lambda: jaxtd.from_gymnasium("FrozenLake-v1"),
    "undiscounted": lambda: jaxtd.random_walk(5, 0.6),
}


def process(mrp, **algorithm):
    return TD(mrp, Tabular(len(mrp.true_values)), **algorithm).process


@pytest.mark.parametrize("off_policy", [False, True])
@pytest.mark.parametrize("name", CHAINS)
def test_matrices_follow_their_definitions(name, off_policy):
    mrp = CHAINS[name]()
    step, eye = float(mrp.discount) * mrp.continuing, np.eye(len(mrp.true_values))
    weights = (1.0 + np.arange(len(eye))) * ~np.asarray(mrp.terminal) if off_policy else None
    mu = np.diag(weights / weights.sum() if off_policy else mrp.stationary)
    for steps in (1, 2, 5):
        expected = mu @ (eye - np.linalg.matrix_power(step, steps))
        found = process(mrp, steps=steps, weights=weights).matrix
        np.testing.assert_allclose(found, expected, atol=1e-15)
    for trace in (0.3, 1.0):
        expected = mu @ np.linalg.solve(eye - trace * step, eye - step)
        found = process(mrp, trace=trace, weights=weights).matrix
        np.testing.assert_allclose(found, expected, atol=1e-14)


def test_reversible_chains_and_monte_carlo_have_no_skew_part():
    reversible = jaxtd.ring(40, 0.3, 0.3)
    assert process(reversible, steps=9).irreversibility == 0
    assert process(reversible, trace=0.9).irreversibility == 0
    assert process(CHAINS["continuing"](), trace=1.0).irreversibility == 0


def test_weights_need_no_stationary_distribution():
    found = process(jaxtd.MRP(np.eye(2), [1, 2], 0.5), weights=[1, 3])
    np.testing.assert_allclose(found.matrix, np.diag([0.125, 0.375]))
    assert "off-policy TD(0)" in repr(found)


def test_large_chains_stay_sparse_or_are_refused():
    mrp = jaxtd.garnet(5000, 4, key=jax.random.key(0))
    vector, step = np.cos(np.arange(5000)), 0.9 * mrp.continuing
    expected = np.asarray(mrp.stationary) * (vector - step @ (step @ (step @ vector)))
    np.testing.assert_allclose(process(mrp, steps=3).matrix @ vector, expected, atol=1e-16)
    with pytest.raises(ValueError, match="steps=8 fills A in"):
        process(mrp, steps=8)
    with pytest.raises(ValueError, match="up to 4096 states, not 5000"):
        process(mrp, trace=0.5)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ({"steps": 0}, "steps must be at least 1"),
        ({"trace": 1.5}, "trace must be one number from 0 to 1"),
        ({"steps": 2, "trace": 0.5}, "only one"),
        ({"weights": np.ones(7)}, r"weights has weight on terminal states \[0, 6\]"),
        ({"weights": [1, 2]}, "one weight for each state"),
    ],
)
def test_bad_algorithms_are_refused(algorithm, message):
    with pytest.raises(ValueError, match=message):
        process(jaxtd.random_walk(5), **algorithm)


def test_a_raw_matrix_has_no_other_algorithm():
    with pytest.raises(TypeError, match="must be an MRP"):
        process(jaxtd.RawProcess(np.eye(2), [0, 0]), trace=0.5)


def test_every_process_names_the_chain_behind_it():
    mrp = jaxtd.ring(3)
    assert mrp.chain is mrp and process(mrp, steps=2).chain is mrp
    assert jaxtd.RawProcess(np.eye(2), [0, 0]).chain is None


@pytest.mark.parametrize(("steps", "sparse"), [(3, True), (301, False)])
def test_n_steps_stay_sparse_until_they_fill_in(steps, sparse):
    mrp = jaxtd.ring(600, 0.5, 0.25, discount=0.999)
    found = process(mrp, steps=steps).matrix
    assert isinstance(found, np.ndarray) != sparse
    wave = np.exp(2j * np.pi * np.arange(600) / 600)
    eigenvalue = 0.999 * (0.25 + 0.5 * wave[1] + 0.25 * wave[-1])
    np.testing.assert_allclose(found @ wave, (1 - eigenvalue**steps) / 600 * wave, rtol=1e-11)
