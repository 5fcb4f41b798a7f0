"""Processes as pytrees, and rewards under JAX's transformations."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxtd import MRP, from_gymnasium, garnet, ring

TRANSITIONS = np.array([[0.2, 0.8, 0.0], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]])


def test_new_numbers_do_not_compile_again():
    traces = []

    @jax.jit
    def mean_value(mrp):
        traces.append(mrp)
        return mrp.stationary @ mrp.true_values

    assert mean_value(MRP(TRANSITIONS, [1, 1, 1], 0.9)) == pytest.approx(10)
    assert mean_value(MRP(np.eye(3)[[2, 2, 2]], [3, 3, 0], 1)) == pytest.approx(3)
    assert np.isnan(mean_value(MRP(np.eye(3), [1, 1, 1], 0.5)))
    assert len(traces) == 1


def test_set_up_compiles_nothing_and_leaves_only_arrays(caplog):
    key = jax.random.key(0)
    with jax.log_compiles():
        chains = [garnet(523, 3, key=key).with_h(0), from_gymnasium("FrozenLake-v1"), ring(11)]
        repr(chains)
    assert not caplog.records
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(chains))


@pytest.mark.slow
def test_values_are_differentiable_in_the_rewards():
    inverse = np.linalg.inv(np.eye(3) - 0.9 * TRANSITIONS)

    def values(rewards):
        return MRP(TRANSITIONS, rewards, 0.9).true_values

    assert_allclose(jax.jit(jax.vmap(values))(np.eye(3)), inverse.T)
    assert_allclose(jax.jacrev(values)(np.ones((3, 3))), inverse[:, :, None] * TRANSITIONS)


@pytest.mark.parametrize(
    "make", [lambda: garnet(3000, 4, key=jax.random.key(0)), lambda: ring(3000)]
)
@pytest.mark.slow
def test_large_chains_are_differentiable_too(make):
    mrp = make()
    transitions, weights = mrp.transitions, np.random.default_rng(0).random(3000)
    total = jax.value_and_grad(lambda rewards: weights @ MRP(transitions, rewards, 0.9).true_values)
    value, gradient = jax.jit(total)(mrp.rewards)
    assert_allclose(value, weights @ mrp.true_values, rtol=1e-11)
    assert_allclose(gradient - 0.9 * (np.asarray(gradient) @ transitions), weights, atol=1e-11)


def test_traced_transitions_and_discount_are_refused():
    with pytest.raises(TypeError, match="transitions is being traced"):
        jax.jit(lambda transitions: MRP(transitions, np.ones(3), 0.9))(TRANSITIONS)
    with pytest.raises(TypeError, match="discount is being traced"):
        jax.jit(lambda discount: MRP(TRANSITIONS, np.ones(3), discount))(0.9)


def test_traced_rewards_need_absorbing_states_named():
    def values(rewards, terminal=None):
        return MRP([[0.5, 0.5], [0, 1]], rewards, 1, terminal).true_values

    with pytest.raises(ValueError, match=r"States \[1\] are absorbing"):
        jax.jit(values)(np.ones(2))
    assert_allclose(jax.jit(lambda rewards: values(rewards, [1]))(np.ones(2)), [2, 0])
