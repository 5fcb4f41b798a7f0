"""Optimisers, against plain optax loops on the same transitions."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import Outcome
from tests.problems import linear, network
from tests.sampling.test_replay import DISCOUNTS, LOG, REWARDS, STATES, TARGETS
from tests.simulation.reference import compilations

KEY, BASE, START = jax.random.key(0), linear(), np.array([0.1, 0.2, 0.3])
CHAIN, FEATURES = BASE.process, np.asarray(BASE.value.features)
ROWS = STATES, REWARDS, DISCOUNTS, TARGETS


def optax_loop(optimizer, parameters, direction, rows=ROWS):
    """The last parameters, where `direction(parameters, *row)` is minus the gradient."""

    def step(carry, row):
        gradient = jax.tree.map(jnp.negative, direction(carry[0], *row))
        changes, state = optimizer.update(gradient, carry[1], carry[0])
        return (optax.apply_updates(carry[0], changes), state), None

    return jax.jit(lambda x: jax.lax.scan(step, (x, optimizer.init(x)), rows)[0][0])(parameters)


def linear_td(theta, state, reward, discount, target):
    here, there = jnp.asarray(FEATURES)[state], jnp.asarray(FEATURES)[target]
    return (reward + discount * there @ theta - here @ theta) * here


def replayed(rule, start, optimizer, steps=40, **options):
    return jaxtd.sample(rule, start, steps, optimizer=optimizer, log=LOG, save=1, **options)


OPTIMISERS = {
    "adam": lambda: optax.adam(0.05),
    "clipped rmsprop with a schedule": lambda: optax.chain(
        optax.clip_by_global_norm(0.5), optax.rmsprop(optax.linear_schedule(0.1, 0.01, 30))
    ),
    "injected adamw": lambda: optax.inject_hyperparams(optax.adamw)(0.05, weight_decay=0.1),
    "a key in the state": lambda: optax.noisy_sgd(0.05, key=3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimiser_steps_as_in_a_plain_loop(name):
    run = replayed(BASE, START, OPTIMISERS[name]())
    assert_allclose(run.theta[0, -1], optax_loop(OPTIMISERS[name](), START, linear_td), atol=1e-7)
    assert run.ts.tolist() == [0, 40]


@pytest.mark.slow
def test_sgd_is_the_plain_step_and_new_rates_compile_nothing():
    td, starts = jaxtd.TD(CHAIN, jaxtd.Tabular(8), weight_decay=0.3), np.eye(2, 8)

    def run(rate):
        return jaxtd.sample(td, starts, 50, optimizer=optax.sgd(rate), key=KEY).theta

    run(0.3)
    with compilations() as seen:
        found = run(0.1)
    assert not seen
    assert_allclose(found, jaxtd.sample(td, starts, 50, 0.1, key=KEY).theta, atol=1e-14)


@pytest.mark.slow
def test_an_optimiser_sees_a_networks_arrays_and_its_loops_compile_once():
    td, start = network(width=4)
    model = td.value.unflatten(start)
    arrays, rest = eqx.partition(model, eqx.is_inexact_array)
    leaves, structure = jax.tree.flatten(arrays)

    def direction(leaves, state, reward, discount, target):
        def value(leaves, state):
            return eqx.combine(structure.unflatten(leaves), rest)(td.value.features[state])

        error = reward + discount * value(leaves, target) - value(leaves, state)
        return [error * x for x in jax.grad(value)(leaves, state)]

    def muon(rate):
        return optax.contrib.muon(rate, ns_steps=2)

    replayed(td, start, muon(0.1))
    with compilations() as seen:
        run = replayed(td, start, muon(0.02))
    assert not seen
    expected = np.hstack([x.ravel() for x in optax_loop(muon(0.02), leaves, direction)])
    assert_allclose(run.theta[0, -1], expected, atol=1e-7)


@pytest.mark.slow
def test_an_optimiser_moves_theta_and_w_together_on_minibatches_of_a_log():
    def tdc(vectors, states, rewards, discounts, targets):
        (theta, w), here, there = vectors, *(jnp.asarray(FEATURES)[x] for x in (states, targets))
        errors, estimates = rewards + discounts * (there @ theta) - here @ theta, here @ w
        for_theta = errors @ here - (discounts * estimates) @ there
        return for_theta / 4, 2 * ((errors - estimates) @ here / 4 - 0.5 * w)

    rule, w = jaxtd.TDC(CHAIN, BASE.value, ratio=2, regularization=0.5), np.array([1.0, 0, -1])
    rows = [x.reshape(10, 4) for x in ROWS]
    for optimizer in optax.lamb(0.05), optax.adam(0.05):  # only the second suits a kernel
        run = replayed(rule, START, optimizer, 10, batch=4, auxiliary=w)
        expected = optax_loop(optimizer, (START, w), tdc, rows)
        assert_allclose([run.theta[0, -1], run.auxiliary[0, -1]], expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("target", [{"polyak": 0.2}, {"period": 3}])
def test_a_target_follows_the_optimisers_projected_theta_and_is_not_averaged(target):
    rule, optimizer = jaxtd.TargetTD(CHAIN, BASE.value, **target), optax.sgd(0.5, momentum=0.5)
    weights, onward = np.asarray(CHAIN.stationary), 0.9 * CHAIN.transitions @ FEATURES
    path, frozen, velocity = [START], np.array([2.0, 0, 0]), 0
    run = jaxtd.mean_path(
        rule, START, 10, optimizer=optimizer, auxiliary=frozen, radius=0.3, average=True
    )
    for count in range(1, 11):
        errors = np.asarray(CHAIN.rewards) + onward @ frozen - FEATURES @ path[-1]
        velocity = 0.5 * velocity + weights * errors @ FEATURES
        theta = path[-1] + 0.5 * velocity
        path.append(theta * min(1, 0.3 / np.linalg.norm(theta)))
        if "polyak" in target:
            frozen = frozen + 0.2 * (path[-2] - frozen)
        elif count % 3 == 0:
            frozen = path[-1]
    assert_allclose(run.theta[0], path, atol=1e-13)
    assert_allclose(run.auxiliary[0, -1], frozen, atol=1e-13)
    assert_allclose(run.average[0, -1], np.mean(path[:-1], axis=0), atol=1e-13)


@pytest.mark.slow
def test_a_further_state_that_diverges_ends_only_its_own_run():
    rule = jaxtd.GTD2(CHAIN, BASE.value)
    w = [[0, 0, 0], [1e101, 0, 0]]
    run = jaxtd.sample(rule, [START] * 2, 9, optimizer=optax.adam(0.1), key=KEY, auxiliary=w)
    assert run.outcome.tolist() == [Outcome.FINISHED, Outcome.DIVERGED]
    assert run.stop_step.tolist() == [9, 0]
    for saved in np.asarray(run.theta), np.asarray(run.auxiliary):
        assert np.isfinite(saved[0]).all() and np.isnan(saved[1]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"td": jaxtd.TargetTD(CHAIN, BASE.value, rate=1.0)}, "Give polyak="),
        ({"optimizer": optax.lbfgs()}, "optimizer can't step from"),
        ({"optimizer": optax.polyak_sgd()}, "optimizer can't step from"),
        ({"optimizer": optax.adam}, "must be an optax optimiser"),
        ({"optimizer": None}, "either step_size, or an optimizer"),
        ({"step_size": 0.1}, "either step_size, or an optimizer"),
        ({"optimizer": None, "step_size": optax.adam(0.1)}, "pass it as optimizer="),
    ],
)
def test_what_an_optimiser_cannot_do_is_refused(changes, message):
    given = {"td": BASE, "starts": START, "steps": 5, "optimizer": optax.adam(0.1), "key": KEY}
    with pytest.raises((TypeError, ValueError), match=message):
        jaxtd.sample(**given | changes)
