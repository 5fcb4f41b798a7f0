"""Sampled TD against the fastest of several rlax loops: python benchmarks/sampled.py [CASE ...]

Both sides run TD(0) in float64. The peers keep only the last θ, and so does `sample`, except in the
first case, where it has its default settings and saves θ 101 times. The loops are ranked on a tenth
of the steps, and the best one then takes turns with `sample` on all of them. Their final energies E
should agree.
"""

import argparse
import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import rlax
from measuring import once, timed
from workloads import mlp

import jaxtd

STEP_SIZE = 0.003


class Case(NamedTuple):
    """A Garnet chain and its values. An episodic one ends at every 32nd state, pays its rewards on
    transitions, and starts anywhere else."""

    values: str = "linear"
    features: int = 16
    states: int = 256
    branching: int = 4
    runs: int = 256
    steps: int = 20_000
    sampling: str = "markov"
    episodic: bool = False
    save: int = 1


CASES = {
    "linear": Case(save=100),
    "one-run": Case(runs=1, steps=1_000_000),
    "few-runs": Case(runs=16, steps=300_000),
    "many-runs": Case(runs=4096, steps=2000),
    "4-features": Case(features=4),
    "128-features": Case(features=128, steps=5000),
    "tabular": Case(values="tabular"),
    "dense": Case(states=32, branching=32),
    "large": Case(states=20_000),
    "independent": Case(sampling="independent"),
    "episodic": Case(episodic=True),
    "network": Case(values="network", steps=2000),
}
# Where each loop gets its random numbers, and how many steps `scan` unrolls.
LOOPS = [("split at each step", 1), ("ahead by run", 1), ("ahead by step", 1), ("ahead by step", 4)]


def chain_of(case):
    chain = jaxtd.garnet(case.states, case.branching, key=jax.random.key(0))
    if not case.episodic:
        return chain
    rewards = np.random.default_rng(0).normal(size=(case.states, case.states))
    ends = np.arange(case.states) % 32 == 0
    terminal, start = np.flatnonzero(ends), ~ends / np.sum(~ends)
    return jaxtd.MRP(chain.transitions, rewards, chain.discount, terminal=terminal, start=start)


def values_of(case):
    """jaxtd's value function, and the peer's parameters and value of one state."""
    if case.values == "tabular":
        return jaxtd.Tabular(case.states), jnp.zeros(case.states), lambda table, s: table[s]
    normal = np.random.default_rng(1).normal(size=(case.states, case.features))
    features = jnp.asarray(normal / case.features**0.5)
    if case.values == "linear":
        return jaxtd.Linear(features), jnp.zeros(case.features), lambda w, s: features[s] @ w
    network = mlp(case.features, 32, 2)(jax.random.key(2))
    parameters, rest = eqx.partition(network, eqx.is_inexact_array)
    return (
        jaxtd.Network(network, features),
        parameters,
        lambda p, s: eqx.combine(p, rest)(features[s]),
    )


def successor_tables(chain):
    """Each state's cumulative probabilities, successors, rewards and ends, padded to one width."""
    moves = chain.moves
    order = np.argsort(np.asarray(moves.source), kind="stable")
    source = np.asarray(moves.source)[order]
    column = np.arange(len(source)) - np.searchsorted(source, source)

    def table(entries, kind):
        rows = np.zeros((moves.size, column.max() + 1), kind)
        rows[source, column] = np.asarray(entries)[order]
        return jnp.asarray(rows)

    bounds = jnp.cumsum(table(moves.probability, float), axis=1)[:, :-1]
    rest = (moves.target, np.int32), (chain.move_rewards, float), (moves.ends, bool)
    return bounds, *(table(*each) for each in rest)


def rlax_loop(case, chain, value_at, steps, numbers, unroll):
    """`rlax.td_learning` in `scan` and `vmap`, as a function of the parameters and a key."""
    bounds, successors, rewards, ends = successor_tables(chain)
    origin = jnp.cumsum(chain.start if case.episodic else chain.stationary)
    independent = case.sampling == "independent"
    draws = 1 + (independent or case.episodic)

    def fresh_state(uniform):
        return jnp.searchsorted(origin, uniform, method="scan_unrolled").astype(np.int32)

    def learn(parameters, state, reward, discount, following):
        value, gradient = jax.value_and_grad(value_at)(parameters, state)
        change = STEP_SIZE * rlax.td_learning(
            value, reward, discount, value_at(parameters, following)
        )
        if case.values == "tabular":
            return parameters.at[state].add(change)
        return jax.tree.map(lambda p, g: p + change * g, parameters, gradient)

    def step(carry, uniforms):
        parameters, state, key = carry
        if uniforms is None:
            key, own = jax.random.split(key)
            uniforms = jax.random.uniform(own, (draws,))
        state = fresh_state(uniforms[1]) if independent else state
        move = state, jnp.sum(uniforms[0] >= bounds[state])
        following, reward, discount = successors[move], chain.rewards[state], chain.discount
        if case.episodic:
            reward, discount = rewards[move], jnp.where(ends[move], 0, discount)
        parameters = learn(parameters, state, reward, discount, following)
        if case.episodic:
            following = jnp.where(ends[move], fresh_state(uniforms[1]), following)
        return (parameters, following, key), None

    def run(parameters, key, uniforms):
        first, key = jax.random.split(key)
        if numbers == "ahead by run":
            uniforms = jax.random.uniform(key, (steps, draws))
        carry = parameters, fresh_state(jax.random.uniform(first)), key
        return jax.lax.scan(step, carry, uniforms, length=steps, unroll=unroll)[0][0]

    @jax.jit
    def runs(parameters, key):
        keys, uniforms = jax.random.split(key, case.runs + 1), None
        if numbers == "ahead by step":  # Each step's numbers then lie together in memory.
            uniforms = jax.random.uniform(keys[-1], (steps, case.runs, draws))
        return jax.vmap(run, (None, 0, 1))(parameters, keys[:-1], uniforms)

    return runs


def measure(name, case, rounds):
    chain, (value, parameters, value_at) = chain_of(case), values_of(case)
    td, key = jaxtd.TD(chain, value), jax.random.key(1)
    starts = np.tile(np.hstack([x.ravel() for x in jax.tree.leaves(parameters)]), (case.runs, 1))

    def peer(steps, loop):
        return functools.partial(rlax_loop(case, chain, value_at, steps, *loop), parameters, key)

    def trial(loop):
        once(call := peer(case.steps // 10, loop))
        return timed(call, budget=0.2)[0]

    def ours():
        return jaxtd.sample(
            td, starts, case.steps, STEP_SIZE, key=key, sampling=case.sampling, save=case.save
        )

    best = min(LOOPS, key=trial)
    calls = ours, peer(case.steps, best)
    (first, run), (peer_first, reached) = map(once, calls)
    own, other = np.min([[timed(call, 0.2)[0] for call in calls] for _ in range(rounds)], axis=0)
    reached = np.hstack([np.reshape(leaf, (case.runs, -1)) for leaf in jax.tree.leaves(reached)])
    energies = [np.asarray(td.energy(last)) for last in (run.theta[:, -1], reached)]
    energy = " | ".join(f"{e.mean():.4f} ± {e.std() / case.runs**0.5:.4f}" for e in energies)
    print(
        f"| {name} | {own:.3f} | {other:.3f} | {other / own:.1f}× | {best[0]}, unroll {best[1]} "
        f"| {first:.2f} | {peer_first:.2f} | {energy} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    jax.config.update("jax_enable_x64", True)
    print(
        "| Case | jaxtd, s | rlax, s | Speed-up | Fastest loop's random numbers "
        "| jaxtd first call, s | rlax first call, s | jaxtd final E | rlax final E |\n"
        + "|---" * 9
        + "|"
    )
    for name in options.cases or CASES:
        measure(name, CASES[name], options.rounds)


if __name__ == "__main__":
    main()
