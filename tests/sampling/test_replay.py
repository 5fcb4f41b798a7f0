import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import rlax
from numpy.testing import assert_allclose

import jaxtd
from tests.problems import linear, network

RNG = np.random.default_rng(0)
PATH, REWARDS = RNG.integers(8, size=41), RNG.normal(size=40)
ENDS = np.arange(40) % 11 == 10
STATES, TARGETS = PATH[:-1].copy(), PATH[1:]
STATES[17] = (STATES[17] + 1) % 8  # a gap in the log, which is no end
LOG = jaxtd.Transitions(STATES, REWARDS, TARGETS, ENDS)
DISCOUNTS, LINKED = 0.9 * ~ENDS, np.append(STATES[1:] == TARGETS[:-1], False) & ~ENDS


def replay(td, start, step_size=0.05, **options):
    return jaxtd.sample(td, start, 40, step_size, log=LOG, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tabular", "linear", "formula", "network"])
def test_updates_agree_with_rlax(kind):
    value = {
        "tabular": lambda: jaxtd.Tabular(8),
        "linear": lambda: linear(size=6).value,
        "formula": lambda: jaxtd.Formula(lambda x: jnp.sin(x[0] * np.arange(8)) + x[1] ** 2, 2),
        "network": lambda: network(width=3)[0].value,
    }[kind]()
    start = np.random.default_rng(1).normal(size=value.size) / 2

    def loss(theta, state, reward, discount, target):
        values = value(theta)
        return rlax.l2_loss(rlax.td_learning(values[state], reward, discount, values[target]))

    def step(theta, move):
        return (theta - 0.05 * jax.grad(loss)(theta, *move),) * 2

    expected = jax.lax.scan(step, start, (STATES, REWARDS, DISCOUNTS, TARGETS))[1]
    run = replay(jaxtd.TD(linear().process, value), start)
    assert_allclose(run.theta[0], np.vstack([start, expected]), atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "trace"), [(3, 0), (1, 0.7)])
def test_returns_traces_schedules_projection_and_averages_follow_their_definitions(steps, trace):
    base, schedule = linear(), optax.linear_schedule(0.2, 0.1, 40)
    features, sizes = np.asarray(base.value.features), np.linspace(0.2, 0.1, 41)[:-1]
    path, eligibility = [np.array([0.1, 0.2, 0.3])], 0
    for t in range(40):
        values, last = features @ path[-1], t
        while last < t + steps - 1 and LINKED[last]:
            last += 1
        target = values[TARGETS[last]]
        for k in range(last, t - 1, -1):
            target = REWARDS[k] + DISCOUNTS[k] * target
        eligibility = features[STATES[t]] + 0.9 * trace * LINKED[t - 1] * eligibility
        theta = path[-1] + sizes[t] * (target - values[STATES[t]]) * eligibility
        path.append(theta * min(1, 0.6 / np.linalg.norm(theta)))
    td = jaxtd.TD(base.process, base.value, steps, trace)
    run = replay(td, path[0], schedule, average=True, radius=0.6, save=[0, 7, 30])
    assert run.steps.tolist() == [0, 7, 30, 40]
    assert np.isclose(np.linalg.norm(path, axis=1).max(), 0.6)
    assert_allclose(run.theta[0], np.array(path)[[0, 7, 30, 40]], atol=1e-13)
    assert_allclose(run.average[0], [np.mean(path[:k], axis=0) for k in (1, 7, 30, 40)], atol=1e-13)
    assert_allclose(run.ts, [sizes[:k].sum() for k in run.steps.tolist()])


@pytest.mark.slow
def test_labels_and_terminal_states_are_the_chains():
    mrp = jaxtd.MRP([[0.5, 0.5], [0, 1]], [1, 0], 0.9, states=["out", "home"])
    td = jaxtd.TD(mrp, jaxtd.Tabular(2))
    log = jaxtd.Transitions(["out", "out"], [2, 4], ["home", "home"])
    assert_allclose(jaxtd.sample(td, [0, 9], 2, 0.5, log=log).theta[0, -1], [2.5, 9])
    drawn = jaxtd.sample(
        td,
        [0, 9],
        4000,
        lambda t: 1 / (t + 1),
        key=jax.random.key(0),
        log=log,
        sampling="independent",
    )
    assert drawn.theta[0, -1, 0] == pytest.approx(3, abs=0.06)
    with pytest.raises(ValueError, match=r"next_states\[0\] is 'away'"):
        jaxtd.sample(td, [0, 0], 1, 0.5, log=jaxtd.Transitions(["out"], [1], ["away"]))
    with pytest.raises(ValueError, match="the log has 2 transitions"):
        jaxtd.sample(td, [0, 0], 3, 0.5, log=log)
    with pytest.raises(ValueError, match="one entry for each transition"):
        jaxtd.Transitions([0, 1], [1], [1, 0])


@pytest.mark.slow
def test_a_gap_in_a_log_moves_neither_theta_nor_the_further_state():
    base, start, further = linear(), [1.0, 2, 3], [3.0, -1, 1]
    rules = [
        jaxtd.TDC(base.process, base.value),
        jaxtd.TargetTD(base.process, base.value, period=9),
    ]
    log = jaxtd.Transitions([1, np.nan], [5, 5], [np.nan, 2], ends=[0, 0])
    run = jaxtd.sample(rules, start, 2, 0.1, log=log, auxiliary=further)
    assert_allclose(np.asarray(run.theta)[:, 0, -1], [start] * 2)
    assert_allclose(np.asarray(run.auxiliary)[:, 0, -1], [further] * 2)
