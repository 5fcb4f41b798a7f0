"""The benchmark problems, each made from a seed."""

import jax
import jax.numpy as jnp
import networks
import numpy as np
import scipy.sparse

import jaxtd
from jaxtd.benchmark.workloads import mlp, network_problem, stiff
from jaxtd.benchmark.workloads import saved_times as saved_times


def local(seed, count=4096):
    td, theta, key = network_problem(seed, 8, mlp(4, 16, 1), 4)
    return td, jaxtd.nearby_starts(theta, count, key=key)


def wide(seed, count=1024):
    td, theta, key = network_problem(seed, 32, mlp(8, 32, 2), 8)
    return td, jaxtd.nearby_starts(theta, count, key=key)


def fresh(seed, count=16384):
    td, _, key = network_problem(seed, 8, mlp(4, 16, 1), 4)
    return td, jaxtd.fresh_starts(td.value, mlp(4, 16, 1), count, key=key)


def narrow(seed, count=2048):
    td, theta, key = network_problem(seed, 32, mlp(2, 2, 1), 2)
    chain, values = td.process, td.value(3 * theta)
    rewards = values - chain.discount * chain.transitions @ values
    td = jaxtd.TD(jaxtd.MRP(chain.transitions, rewards, chain.discount), td.value)
    return td, jaxtd.nearby_starts(3 * theta, count, key=key)


def polynomial(seed, count):
    """Example 4.1, with starts drawn on its box."""
    starts = np.random.default_rng(seed).uniform([-1.5, -1], [1.5, 3.5], (count, 2))
    return jaxtd.problems.example_4_1().td, starts


def some_transform(theta):
    return 0.05 * jnp.tanh(theta[::-1])


def dense_chain(states, seed):
    return np.random.default_rng(seed).dirichlet(np.ones(states), states)


def sparse_chain(states, seed):
    return scipy.sparse.csr_array(jaxtd.garnet(states, 4, key=jax.random.key(seed)).transitions)


def deep(seed, count):
    td, _, key = network_problem(seed, 32, mlp(8, 16, 6), 8)
    return td, jaxtd.fresh_starts(td.value, mlp(8, 16, 6), count, key=key)


def far_sighted(seed, count):
    """The stiff problem with γ = 0.999."""
    td, starts = stiff(seed, count)
    return jaxtd.TD(jaxtd.MRP(td.process.transitions, td.process.rewards, 0.999), td.value), starts


def large_linear(seed, states):
    features = np.random.default_rng(seed).normal(size=(states, 16))
    return jaxtd.TD(jaxtd.garnet(states, 4, key=jax.random.key(seed)), jaxtd.Linear(features))


def large_network(seed, states=10_000, width=96):
    """Garnet(states, 4) with MLP(8, width, 2), which has 10,273 parameters by default."""
    chain, features, model = jax.random.split(jax.random.key(seed), 3)
    initial = mlp(8, width, 2)(model)
    value = jaxtd.Network(initial, jax.random.normal(features, (states, 8)))
    return jaxtd.TD(jaxtd.garnet(states, 4, key=chain), value), value.flatten(initial)[None]


# "Few parameters": A, V(θ) written for any array module, and the box. V* is 0.
PAPER = [[2, 1.1], [0.9, 1]]
THREE = [[2, 1.1, 0.1], [0.9, 1.3, 0.3], [0, 0.1, 0.8]]
FEW = {
    "example": (PAPER, lambda xp, t: t.sum(-1)[..., None] ** 2 + t, [-1.5, -1], [1.5, 3.5]),
    "sine": (PAPER, lambda xp, t: t + 0.4 * xp.sin(t[..., np.array([1, 0])]), [-2] * 2, [2] * 2),
    "tanh": (PAPER, lambda xp, t: t + 0.3 * xp.tanh(t[..., np.array([1, 0])]), [-2] * 2, [2] * 2),
    "three": (
        THREE,
        lambda xp, t: t + 0.3 * xp.sin(t[..., np.array([2, 0, 1])]),
        [-1] * 3,
        [1] * 3,
    ),
}


def few_parameters(name):
    matrix, values, low, high = FEW[name]
    value = jaxtd.Formula(lambda theta: values(jnp, theta), len(matrix))
    return jaxtd.TD(jaxtd.RawProcess(matrix, np.zeros(len(matrix))), value), jaxtd.Box(low, high)


def environment(name, architecture, activation, seed, count=1024):
    """A network of two hidden layers of 32 on one of `jaxtd.problems`, with nearby starts."""
    problem, (model, spare) = (
        getattr(jaxtd.problems, name)(),
        jax.random.split(jax.random.key(seed)),
    )
    initial = networks.ARCHITECTURES[architecture](
        problem.features.shape[1], 32, 2, activation, model
    )
    value = jaxtd.Network(initial, problem.features)
    starts = jaxtd.nearby_starts(value.flatten(initial), count, key=spare)
    return jaxtd.TD(problem.process, value), starts
