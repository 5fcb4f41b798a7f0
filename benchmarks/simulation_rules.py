"""Every smooth rule with a network against CVODE, on a Garnet chain off policy and Four Rooms."""

import functools

import jax
import networks
import numpy as np
import workloads
from simulation_race import against_cvode

import jaxtd

RULES = {
    "TD": jaxtd.TD,
    "TD with weight decay": functools.partial(jaxtd.TD, weight_decay=1e-3),
    "residual gradient": jaxtd.ResidualGradient,
    "emphatic TD": jaxtd.EmphaticTD,
    "target network": functools.partial(jaxtd.TargetTD, rate=0.5),
    "GTD2": jaxtd.GTD2,
    "TDC": jaxtd.TDC,
    "TDRC": functools.partial(jaxtd.TDC, regularization=1.0),
}


def garnet(seed):
    """Garnet(48, 3), weights that are far from its μ, and random features."""
    random = np.random.default_rng(seed)
    chain = jaxtd.garnet(48, 3, key=jax.random.key(seed))
    return chain, random.dirichlet(np.full(48, 4.0)), random.normal(size=(48, 8))


def four_rooms(seed):
    problem = jaxtd.problems.four_rooms()
    return problem.process, None, np.asarray(problem.features)


def with_starts(name, environment, seed, count=2):
    """The rule with two tanh layers of 64, and independent initialisations."""
    inputs = 2 if name == "expected SARSA" else environment(seed)[2].shape[1]
    first, rest = jax.random.split(jax.random.key(seed))
    if name == "expected SARSA":
        problem, make = jaxtd.problems.four_rooms(), networks.action_values(inputs, 64, 4)
        value = jaxtd.Network(make(first), problem.mdp_features, actions=4)
        rule = jaxtd.ExpectedSARSA(problem.mdp, value, problem.policy)
    else:
        (process, weights, features), make = environment(seed), workloads.mlp(inputs, 64, 2)
        value = jaxtd.Network(make(first), features)
        rule = RULES[name](process, value, weights=weights)
    return rule, jaxtd.fresh_starts(value, make, count, key=rest)


def each_rule(environment, names, case, options):
    for name in names[: 1 if options.tiny else None]:
        rule, starts = with_starts(name, environment, options.seed)
        yield against_cvode(rule, starts, 1 if options.tiny else 1e4, name)


CASES = {
    "rules-garnet": functools.partial(each_rule, garnet, [*RULES]),
    "rules-four-rooms": functools.partial(each_rule, four_rooms, [*RULES, "expected SARSA"]),
}
