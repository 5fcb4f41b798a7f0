"""Sampled rules against the same loop in rlax: python benchmarks/sampled.py [CASE or GROUP ...]

Both sides run in float64. Where the peer has several forms, the fastest takes turns with `sample`.
Their final value errors should agree. The peer keeps only the last θ, and so does `sample`, except
in the case "linear", where it has its default 101 saves, and in the "saves" cases, where both do.
"""

import argparse
import functools
import time
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import sampled_peers as peers
from measuring import once
from sampled_peers import ACTIONS

import jaxtd


class Case(NamedTuple):
    """A rule on a Garnet chain, or for control on a Garnet MDP under the uniform policy.

    An episodic chain ends at every 32nd state, pays its rewards on transitions, and starts anywhere
    else. `loops` counts the forms of the peer that are tried, from the first in `LOOPS`.
    """

    rule: str = "td"
    values: str = "linear"
    features: int = 16
    states: int = 256
    branching: int = 4
    runs: int = 256
    steps: int = 20_000
    batch: int = 1
    sampling: str = "markov"
    episodic: bool = False
    save: int = 1
    peer_saves: int = 1
    loops: int = 4


# Where each loop gets its random numbers, and how many steps `scan` unrolls.
LOOPS = [("ahead by step", 1), ("ahead by step", 4), ("ahead by run", 1), ("split at each step", 1)]
NETWORK = Case(values="network", runs=128, steps=500, loops=1)
OTHERS = [rule for rule in peers.RULES if rule not in ("td", "adam")]
GROUPS = {
    "linear-rules": {"linear": Case(save=100)}
    | {f"{rule}-linear": Case(rule, steps=10_000, loops=2) for rule in OTHERS}
    | {"adam-linear": Case("adam", runs=64, steps=2000, batch=32, loops=2)},
    "network-rules": {"network": NETWORK}
    | {f"{rule}-network": NETWORK._replace(rule=rule) for rule in OTHERS}
    | {"adam-network": NETWORK._replace(rule="adam", runs=16, batch=32)},
    "saves": {
        "saves-tabular": Case(values="tabular", save=100, peer_saves=100, loops=2),
        "saves-network": NETWORK._replace(save=100, peer_saves=100),
    },
    "shapes": {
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
    },
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
CONTROL = ("q-learning", "expected-sarsa")


def process_of(case, seed):
    """The chain or MDP, and the chain that the peer walks."""
    keys, random = jax.random.split(jax.random.key(seed), ACTIONS), np.random.default_rng(seed)
    chain = jaxtd.garnet(case.states, case.branching, key=keys[0])
    if case.rule in CONTROL:
        each = [jaxtd.garnet(case.states, case.branching, key=key).transitions for key in keys]
        rewards = random.normal(size=(case.states, ACTIONS))
        mdp = jaxtd.MDP(np.stack(each, axis=1), rewards, chain.discount)
        return mdp, mdp.pairs(np.full(rewards.shape, 1 / ACTIONS))
    if case.episodic:
        rewards = random.normal(size=(case.states, case.states))
        ends = np.arange(case.states) % 32 == 0
        terminal, start = np.flatnonzero(ends), ~ends / np.sum(~ends)
        chain = jaxtd.MRP(chain.transitions, rewards, chain.discount, terminal, start)
    return chain, chain


def values_of(case, seed):
    """jaxtd's value function, and the peer's parameters and values of one state."""
    if case.values == "tabular":
        return jaxtd.Tabular(case.states), jnp.zeros(case.states), lambda table, s: table[s]
    actions = ACTIONS if case.rule in CONTROL else None
    rows = (case.states, actions) if actions and case.values == "linear" else (case.states,)
    normal = np.random.default_rng(seed + 1).normal(size=(*rows, case.features))
    features = jnp.asarray(normal / case.features**0.5)
    if case.values == "linear":
        return jaxtd.Linear(features), jnp.zeros(case.features), lambda w, s: features[s] @ w
    key = jax.random.key(seed + 2)
    network = eqx.nn.MLP(case.features, actions or "scalar", 32, 2, jnp.tanh, key=key)
    parameters, rest = eqx.partition(network, eqx.is_inexact_array)
    value = jaxtd.Network(network, features, actions=actions)
    return value, parameters, lambda p, s: eqx.combine(p, rest)(features[s])


def rule_of(case, process, value):
    """The rule, and how `sample` steps."""
    uniform = np.full((case.states, ACTIONS), 1 / ACTIONS)
    kind, options = {
        "trace": (jaxtd.TD, {"trace": peers.TRACE}),
        "residual": (jaxtd.ResidualGradient, {}),
        "emphatic": (jaxtd.EmphaticTD, {}),
        "polyak": (jaxtd.TargetTD, {"polyak": peers.POLYAK}),
        "periodic": (jaxtd.TargetTD, {"period": peers.PERIOD}),
        "gtd2": (jaxtd.GTD2, {"ratio": peers.RATIO}),
        "tdc": (jaxtd.TDC, {"ratio": peers.RATIO}),
        "q-learning": (jaxtd.QLearning, {"behaviour": uniform}),
        "expected-sarsa": (jaxtd.ExpectedSARSA, {"policy": uniform}),
    }.get(case.rule, (jaxtd.TD, {}))
    stepping = {
        "adam": {"optimizer": optax.adam(peers.STEP_SIZE)},
        "emphatic": {"step_size": peers.EMPHATIC_STEP},
    }.get(case.rule, {"step_size": peers.STEP_SIZE})
    return kind(process, value, **options), stepping


def clocks(call):
    """The seconds of one call, and those of all cores together."""
    begun = time.process_time()
    return once(call)[0], time.process_time() - begun


def measure(name, case, seed, rounds):
    (process, chain), (value, theta, value_at) = process_of(case, seed), values_of(case, seed)
    (rule, stepping), key = rule_of(case, process, value), jax.random.key(seed + 3)
    starts = np.tile(np.hstack([x.ravel() for x in jax.tree.leaves(theta)]), (case.runs, 1))
    options = {"sampling": case.sampling, "batch": case.batch, "save": case.save} | stepping
    ours = functools.partial(jaxtd.sample, rule, starts, case.steps, key=key, **options)
    forms = {
        loop: functools.partial(peers.rlax_loop(case, chain, value_at, *loop), theta, key)
        for loop in LOOPS[: case.loops]
    }
    (first, run), firsts = once(ours), {loop: once(call) for loop, call in forms.items()}
    best = min(forms, key=lambda loop: once(forms[loop])[0]) if len(forms) > 1 else LOOPS[0]
    own, other = np.min([[clocks(ours), clocks(forms[best])] for _ in range(rounds)], axis=0)

    peer_first, reached = firsts[best]
    reached = [np.asarray(leaf)[:, -1].reshape(case.runs, -1) for leaf in jax.tree.leaves(reached)]
    lasts = np.asarray(run.theta)[:, -1], np.hstack(reached)
    errors = [np.asarray(rule.value_error(last)) for last in lasts]
    error = " | ".join(f"{e.mean():.4f} ± {e.std() / case.runs**0.5:.4f}" for e in errors)
    print(
        f"| {name} | {own[0]:.3f} | {other[0]:.3f} | {other[0] / own[0]:.1f}× "
        f"| {own[1]:.3f} | {other[1]:.3f} | {best[0]}, unroll {best[1]} "
        f"| {first:.2f} | {peer_first:.2f} | {error} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choices = f"groups: {', '.join(GROUPS)}. Cases: {', '.join(CASES)}. By default all but shapes"
    default = [group for group in GROUPS if group != "shapes"]
    parser.add_argument("cases", nargs="*", default=default, metavar="CASE", help=choices)
    parser.add_argument("--seed", type=int, default=0, help="of the chains, values and draws")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each side takes")
    parser.add_argument("--loops", type=int, choices=range(1, 5), help="forms of the peer to try")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES) - set(GROUPS):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    jax.config.update("jax_enable_x64", True)
    print(
        "| Case | jaxtd, s | rlax, s | Speed-up | jaxtd, CPU s | rlax, CPU s "
        "| Fastest loop's random numbers | jaxtd first call, s | rlax first call, s "
        "| jaxtd value error | rlax value error |\n" + "|---" * 11 + "|"
    )
    for name in (name for chosen in options.cases for name in GROUPS.get(chosen, [chosen])):
        case = CASES[name]._replace(loops=options.loops or CASES[name].loops)
        measure(name, case, options.seed, options.rounds)


if __name__ == "__main__":
    main()
