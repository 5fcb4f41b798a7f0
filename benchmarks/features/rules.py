"""The rules beside TD, control, and the errors, on Four Rooms and on grids of any size."""

from functools import partial

import jax
import networks
import numpy as np
import optax
import simulation_rules
import workloads

import jaxtd

from . import scaled

TIMES = workloads.saved_times(1e3)


def on_four_rooms(name, seed, count):
    return simulation_rules.with_starts(name, simulation_rules.four_rooms, seed, count)


def solving(name):
    return lambda count, seed: partial(jaxtd.simulate, *on_four_rooms(name, seed, count), TIMES)


def dqn(seed, count):
    problem, make = jaxtd.problems.four_rooms(), networks.action_values(2, 32, 4)
    first, rest = jax.random.split(jax.random.key(seed))
    value = jaxtd.Network(make(first), problem.mdp_features, actions=4)
    rule = jaxtd.QLearning(problem.mdp, value, behaviour=problem.policy, period=100)
    return rule, jaxtd.fresh_starts(value, make, count, key=rest)


def expected_dqn(steps, seed):
    return partial(jaxtd.mean_path, *dqn(seed, 2), steps, optimizer=optax.adam(1e-3))


def sampled_dqn(steps, seed):
    options = {"optimizer": optax.adam(1e-3), "batch": 32, "key": jax.random.key(seed)}
    return partial(jaxtd.sample, *dqn(seed, 2), steps, **options)


def error(method):
    def case(count, seed):
        rule, points = on_four_rooms("TD", seed, count)
        return partial(getattr(rule, method), points)

    return case


def random_mdp(states, seed):
    chains = [workloads.sparse_chain(states, 4 * seed + action) for action in range(4)]
    rewards = np.random.default_rng(seed).normal(size=(states, 4))
    return lambda: jaxtd.MDP(chains, rewards, 0.99).optimal_values


def stability(states, seed):
    td = workloads.large_linear(seed, states)
    return partial(jaxtd.stability, jaxtd.TDC(td.process, td.value))


CASES = (
    scaled(
        "starts",
        1,
        2,
        {
            f"simulate, Four Rooms, {name}": solving(name)
            for name in ("TD", "target network", "TDC")
        },
    )
    | scaled(
        "steps",
        100,
        2000,
        {"mean_path, DQN with Adam": expected_dqn, "sample, DQN with Adam": sampled_dqn},
    )
    | scaled(
        "points", 1, 32, {name: error(name) for name in ("value_error", "projected_bellman_error")}
    )
    | scaled("states", 16, 1000, {"MDP, to Q*": random_mdp, "stability": stability})
)
