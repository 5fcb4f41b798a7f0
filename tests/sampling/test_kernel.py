"""A loop compiled as one kernel gives the runs of an ordinary loop, and XLA accepts it."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd._jax import kernels
from jaxtd.sampling import iteration

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
SPARSE = jaxtd.garnet(40, 3, key=KEY)
EPISODIC = jaxtd.MRP(RNG.dirichlet(np.ones(40), 40), RNG.normal(size=(40, 40)), 0.9, terminal=[7])
SURE = jaxtd.MRP([[1.0]], [1.0], 0.5)
MDP = jaxtd.MDP(RNG.dirichlet(np.ones(4), (4, 32)), RNG.normal(size=(4, 32)), 0.9)
COSINE = optax.warmup_cosine_decay_schedule(0.0, 0.1, 5, 30)

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Kernels are for CPUs.")


def linear(size, states=40):
    return jaxtd.Linear(np.random.default_rng(size).normal(size=(states, size)) / size**0.5)


def td(chain, value, **options):
    return lambda: jaxtd.TD(chain, value, **options)


def q_learning(value):
    return lambda: jaxtd.QLearning(MDP, value, behaviour=np.full((4, 32), 1 / 32), period=7)


ADAM = {"step_size": None, "optimizer": optax.adam(0.1, eps=1e-2)}
CASES = {
    "many features": (td(SPARSE, linear(250)), {"step_size": COSINE}, True),
    "episodes": (td(EPISODIC, linear(5), steps=3), {"radius": 1.0, "average": True}, True),
    "table": (td(EPISODIC, jaxtd.Tabular(40)), {"sampling": "independent"}, True),
    "table, trace, minibatch": (td(SPARSE, jaxtd.Tabular(40), trace=0.5), {"batch": 32}, True),
    "no use for the bits": (td(SURE, linear(1, 1)), {}, True),
    "two tables, Adam": (lambda: jaxtd.TDC(SPARSE, jaxtd.Tabular(40)), ADAM, True),
    "many actions": (q_learning(linear(5, 128)), {}, True),
    "a library's sum": (td(SPARSE, linear(128)), {"radius": 1.0}, False),
    "a library's sum over actions": (q_learning(linear(300, 128)), {"runs": 4}, False),
    "a sort": (td(SPARSE, linear(2)), {"step_size": lambda k: 1 / jnp.sort(k + KNOTS)[0]}, False),
}
KNOTS = np.array([9.0, 5.0])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_changes_no_run(monkeypatch, name):
    make, options, expected = CASES[name]
    rule, options, used = make(), {"step_size": 0.1, "save": 2} | options, []
    starts = np.random.default_rng(1).normal(size=(options.pop("runs", 128), rule.parameter_count))
    monkeypatch.setattr("jaxtd.simulation.blocks.cores", lambda: 1)
    monkeypatch.setattr(
        iteration, "kernel_loop", lambda *x: used.append(1) or kernels.kernel_loop(*x)
    )
    fast = jaxtd.sample(rule, starts, 30, key=KEY, **options)
    assert fast.ok.all()
    assert bool(used) == expected
    if expected:
        module = importlib.import_module("jaxtd.sampling.sample")
        monkeypatch.setattr(module, "kernels_work", lambda: False)
        plain = jaxtd.sample(rule, starts, 30, key=KEY, **options)
        jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-12), fast, plain)


def test_xla_keeps_the_loop_whole_even_with_an_input_that_it_does_not_need():
    @jax.jit
    def run(last, vector, unused):
        def step(count, x):
            return (x + count, x[0] * unused)[0]

        return kernels.kernel_loop(0 * last, last, step, vector)

    given = 5, np.zeros(1000), 2.0
    compiled = run.lower(*given).compile()
    assert 'xla_cpu_small_call="true"' in compiled.as_text()
    assert_allclose(compiled(*given), 10)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 11, 25, 260])
def test_any_number_of_features_gives_the_update_of_the_definition(size):
    value, states = linear(size), RNG.integers(40, size=11)
    features, rewards = np.asarray(value.features), RNG.normal(size=10)
    theta = start = RNG.normal(size=size)
    for here, reward, there in zip(states[:-1], rewards, states[1:], strict=True):
        values = features @ theta
        error = reward + float(SPARSE.discount) * values[there] - values[here]
        theta = theta + 0.1 * error * features[here]
    log = jaxtd.Transitions(states[:-1], rewards, states[1:])
    run = jaxtd.sample(jaxtd.TD(SPARSE, value), start, 10, 0.1, log=log, save=1)
    assert_allclose(run.theta[0, -1], theta, atol=1e-13)
