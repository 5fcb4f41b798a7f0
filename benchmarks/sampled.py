"""Sampled TD against a careful rlax loop: python benchmarks/sampled.py [--runs N] [--steps N]

Both sides take Markov steps of TD(0) on Garnet(256, 4), in float64, and keep only the last θ.
"""

import argparse

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import rlax
from measuring import once, timed
from workloads import mlp, network_problem

import jaxtd

STEP_SIZE = 0.003


def rlax_loop(mrp, value_at, steps):
    """scan inside vmap, with a table of each state's few successors."""
    successors = jnp.asarray(mrp.moves.target).reshape(len(mrp.rewards), -1)
    bounds = jnp.cumsum(mrp.moves.probability.reshape(successors.shape), axis=1)[:, :-1]

    def loss(parameters, state, following):
        error = rlax.td_learning(
            value_at(parameters, state),
            mrp.rewards[state],
            mrp.discount,
            value_at(parameters, following),
        )
        return rlax.l2_loss(error)

    def step(carry, uniform):
        parameters, state = carry
        following = successors[state, jnp.sum(uniform >= bounds[state])]
        gradient = jax.grad(loss)(parameters, state, following)
        return (jax.tree.map(lambda p, g: p - STEP_SIZE * g, parameters, gradient), following), None

    def run(parameters, key):
        first, rest = jax.random.split(key)
        state = jax.random.choice(first, len(successors), p=mrp.stationary).astype(jnp.int32)
        # Drawing every number up front is faster than splitting a key at each step.
        return jax.lax.scan(step, (parameters, state), jax.random.uniform(rest, (steps,)))[0][0]

    return jax.jit(jax.vmap(run, (None, 0)))


def problems():
    """Each problem's name, TD and θ₀, and the peer's parameters and value of one state."""
    td, theta, _ = network_problem(0, 256, mlp(16, 32, 2), 16)
    mrp, features = jaxtd.garnet(256, 4, key=jax.random.key(0)), td.value.features
    zero = jnp.zeros(16)
    yield "linear", jaxtd.TD(mrp, jaxtd.Linear(features)), zero, zero, lambda w, s: features[s] @ w
    parameters, rest = eqx.partition(td.value.unflatten(theta), eqx.is_inexact_array)
    network = jaxtd.TD(mrp, td.value)
    yield (
        "MLP(16, 32, 2)",
        network,
        theta,
        parameters,
        lambda p, s: eqx.combine(p, rest)(features[s]),
    )


def first_and_later(call):
    return once(call)[0], *timed(call, budget=3)


def measure(name, td, theta, parameters, value_at, runs, steps):
    key, starts = jax.random.key(1), np.tile(theta, (runs, 1))
    keys, peer = jax.random.split(key, runs), rlax_loop(td.process, value_at, steps)
    first, ours, run = first_and_later(
        lambda: jaxtd.sample(td, starts, steps, STEP_SIZE, key=key, save=1)
    )
    peer_first, theirs, reached = first_and_later(lambda: peer(parameters, keys))
    reached = np.hstack([np.reshape(leaf, (runs, -1)) for leaf in jax.tree.leaves(reached)])
    energies = [np.asarray(td.energy(last)) for last in (run.theta[:, -1], reached)]
    energy = " | ".join(f"{e.mean():.4f} ± {e.std() / runs**0.5:.4f}" for e in energies)
    print(
        f"| {name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f}× "
        f"| {first:.2f} | {peer_first:.2f} | {energy} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=20_000)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(
        "| Value function | jaxtd, s | rlax, s | Speed-up | jaxtd first call, s "
        "| rlax first call, s | jaxtd final E | rlax final E |\n" + "|---" * 8 + "|"
    )
    for problem in problems():
        measure(*problem, **vars(options))


if __name__ == "__main__":
    main()
