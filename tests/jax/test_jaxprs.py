"""The interpreter and the passes over jaxprs, through every kind of call."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxtd._jax import jaxprs

WEIGHTS, X = np.array([2.0, -3]), np.array([0.3, 0.7])


def with_jvp(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return wrapped


def with_vjp(function):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda x: jax.vjp(function, x), lambda pull_back, y: pull_back(y))
    return wrapped


def in_a_loop(function):
    return lambda x: jax.lax.map(function, x[None])[0]


@pytest.mark.parametrize("call", [jax.jit, jax.checkpoint, with_jvp, with_vjp])
def test_inlining_opens_each_kind_of_call_and_keeps_its_constants(call):
    traced, _ = jaxprs.trace(lambda x: call(lambda y: WEIGHTS * jnp.sin(y))(x) + 1, X)
    flat = jaxprs.inlined(traced, jaxprs.called)
    assert [equation.primitive.name for equation in flat.eqns] == ["sin", "mul", "add"]
    assert_allclose(jaxprs.evaluate(flat, X)[0], WEIGHTS * np.sin(X) + 1)


def test_pruning_keeps_only_what_the_new_outputs_need():
    traced, _ = jaxprs.trace(lambda x: jnp.exp(jnp.sin(x)) * WEIGHTS, X)
    short = jaxprs.pruned(traced, traced.eqns[0].outvars)
    assert jaxprs.uses(traced, ["exp"]) and not jaxprs.uses(short, ["exp"])
    assert_allclose(jaxprs.evaluate(short, X)[0], np.sin(X))


@pytest.mark.parametrize("call", [jax.jit, jax.checkpoint, in_a_loop])
def test_stopped_gradients_are_seen_and_can_be_passed_at_any_depth(call):
    stopped = call(lambda x: WEIGHTS * jax.lax.stop_gradient(x))
    assert jaxprs.has_gradient(jaxprs.trace(lambda x, y: stopped(x) * y, X, X)[0]) == [False, True]
    passed = jaxprs.without_stops(stopped, X)
    assert_allclose(jax.jit(jax.grad(lambda x: passed(x).sum()))(X), WEIGHTS)
