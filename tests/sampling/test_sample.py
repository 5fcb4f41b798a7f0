import importlib

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import TD, Outcome, problems, sample
from jaxtd.sampling.schedule import Schedule
from tests.problems import example, linear
from tests.simulation.reference import compilations

KEY, BASE = jax.random.key(0), linear()
STARTS = np.random.default_rng(0).normal(size=(4, 3))
WEIGHTS = np.arange(1.0, 9)


def episodic():
    rng = np.random.default_rng(3)
    transitions, start = rng.dirichlet(np.full(8, 0.5), 8), [3, 1, 0, 0, 0, 0, 0, 0]
    return jaxtd.MRP(transitions, rng.normal(size=(8, 8)), 1, terminal=[7], start=start)


MEANS = {
    "markov": lambda: (BASE, None),
    "independent": lambda: (BASE, "independent"),
    "smaller h": lambda: (BASE.with_h(0.0), None),
    "episodes": lambda: (TD(episodic(), BASE.value), None),
    "n steps, episodes": lambda: (TD(episodic(), BASE.value, steps=3), None),
    "trace, episodes": lambda: (TD(episodic(), BASE.value, trace=0.6), None),
    "weights, n steps": lambda: (TD(BASE.process, BASE.value, 2, weights=WEIGHTS), None),
    "weights, trace": lambda: (TD(BASE.process, BASE.value, 1, 0.5, WEIGHTS), "markov"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MEANS)
def test_the_mean_update_is_the_field(name):
    td, sampling = MEANS[name]()
    start = np.array([3.0, -2, 4])
    run = sample(td, np.tile(start, (128, 1)), 20_000, 1e-11, key=KEY, sampling=sampling, save=1)
    drift = (np.asarray(run.theta)[:, -1] - start) / np.asarray(run.ts)[-1]
    error, field = drift.std(axis=0) / 128**0.5, np.asarray(td.field(start))
    assert np.all(np.abs(drift.mean(axis=0) - field) < 4 * error)
    assert error.max() < 0.01 * np.abs(field).max()


@pytest.mark.slow
def test_runs_depend_on_neither_the_batch_nor_the_saves(monkeypatch):
    whole = np.asarray(sample(BASE, STARTS, 200, 0.05, key=KEY).theta)
    assert not np.allclose(whole, sample(BASE, STARTS, 200, 0.05, key=jax.random.key(1)).theta)
    monkeypatch.setattr(importlib.import_module("jaxtd.sampling.sample"), "_BATCH_WIDTH", 2)
    monkeypatch.setattr("jaxtd.simulation.blocks.cores", lambda: 2)
    listed = sample([BASE.with_h(0.0), BASE], STARTS[:3], 200, 0.05, key=KEY, save=[50])
    assert listed.ok.shape == (2, 3)
    assert_allclose(listed.theta[1], whole[:3, [25, 100]], atol=1e-13)
    assert not np.allclose(listed.theta[0], listed.theta[1])


@pytest.mark.slow
def test_tracing_gives_the_same_runs_and_never_the_wrong_chain():
    td = TD(episodic(), BASE.value, steps=2)

    @jax.jit
    def last(td, sizes):
        return jax.vmap(lambda size: sample(td, STARTS, 50, size, key=KEY, save=1))(sizes)

    sizes = np.array([0.01, 0.02])
    assert_allclose(
        last(td, sizes).theta[1], sample(td, STARTS, 50, 0.02, key=KEY, save=1).theta, atol=1e-13
    )
    assert np.all(last(td.with_h(0.0), sizes).outcome == Outcome.NOT_FINITE)


@pytest.mark.slow
def test_new_numbers_compile_nothing():
    def prepared(seed):
        rate, key = 0.01 * (1 + seed), jax.random.key(seed)
        rule = optax.warmup_cosine_decay_schedule(0, rate, 5 + seed, 300 + seed)
        # The second chain has one transition fewer.
        table = np.random.default_rng(seed).random((8, 8)) * linear(seed).process.transitions
        table[0, table[0].argmax()] *= 1 - seed
        td = TD(jaxtd.MRP(table / table.sum(axis=1, keepdims=True), np.ones(8), rate), BASE.value)
        given = td, (1 + seed) * STARTS, 200 + seed
        return lambda: (
            sample(*given, rate, key=key),
            sample(*given, rule, key=key),
            jaxtd.mean_path(*given, rate),
        )

    first, second = prepared(0), prepared(1)
    with compilations() as seen:
        first()
    assert len(seen) <= 5
    with compilations() as seen:
        second()
    assert not seen


def test_a_schedule_uses_the_numbers_that_it_holds_now():
    rates = [0.1]

    def rule(count):
        return rates[-1] / (count + 1)

    for rate in (0.1, 0.2):
        rates.append(rate)
        assert_allclose(Schedule(rule).times(np.array([1, 3]), False), [rate, rate * 11 / 6])
    # The same operations, joined in another way.
    assert Schedule(lambda count: (count + 1) / 2.0).times(np.array([1, 3]), False).tolist() == [
        0.5,
        3,
    ]


@pytest.mark.slow
def test_a_start_that_diverges_changes_no_other():
    td, start, _ = problems.baird()
    run = sample(td, [start, 0 * start], 20_000, 0.1, key=KEY)
    assert run.outcome.tolist() == [Outcome.DIVERGED, Outcome.FINISHED]
    stop, theta = int(run.stop_step[0]), np.asarray(run.theta)
    assert 5000 < stop < 15_000  # log(1e100) / (0.1 × the growth rate 0.239) is 9,600.
    assert np.isnan(theta[0, np.asarray(run.steps) > stop]).all()
    assert np.isfinite(theta[0, np.asarray(run.steps) < stop]).all()
    assert not theta[1].any()
    assert "2 starts, 1 finished, 1 diverged" in repr(run)


def test_the_mean_path_is_eulers_method_and_takes_a_transformation():
    td, start, transform = problems.example_4_1()
    run, path = jaxtd.mean_path(td, start, 3, 0.01), [start]
    for _ in range(3):
        path.append(path[-1] + 0.01 * np.asarray(td.field(path[-1])))
    assert_allclose(run.theta[0], path)
    assert_allclose(run.transformed(transform)[0], np.array(path) @ [[0.9, 0.1], [0.1, 0.9]])


@pytest.mark.slow
def test_no_starts_and_no_steps_are_allowed():
    assert sample(BASE, np.zeros((0, 3)), 10, 0.1, key=KEY).theta.shape == (0, 11, 3)
    assert_allclose(sample(BASE, STARTS, 0, 0.1, key=KEY).theta, STARTS[:, None])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": None}, "key must be one JAX key"),
        ({"steps": 1e3}, "steps must be a whole number"),
        ({"steps": 2**70}, "steps must be at most"),
        ({"steps": 10**14, "save": 10**14}, "The result would take"),
        ({"step_size": -1}, "step_size must be one positive"),
        ({"step_size": lambda t: 0.5 - t / 8}, r"step_size\(5\) is -0.125"),
        ({"step_size": lambda t: 0.1 if t < 5 else 0}, "step_size must be a JAX function"),
        ({"save": [3, 2]}, r"save\[1\] is 2"),
        ({"sampling": "iid"}, "not 'iid'"),
        ({"radius": 0}, "radius must be"),
        ({"td": example(), "starts": [0, 0]}, "no transitions to sample"),
        ({"td": BASE.with_h(5.0)}, "this chain's own h"),
        ({"td": TD(BASE.process, BASE.value, steps=2).with_h(0.0)}, "changed by with_h"),
        ({"td": TD(BASE.process, BASE.value, trace=0.5), "sampling": "independent"}, "trajectory"),
        ({"td": problems.baird().td, "starts": np.ones(8), "sampling": "markov"}, "keep visiting"),
        ({"td": BASE.with_h(0.0), "log": jaxtd.Transitions([0], [0], [1])}, "A log fixes"),
    ],
)
def test_bad_input_is_refused(changes, message):
    given = {"td": BASE, "starts": STARTS, "steps": 10, "step_size": 0.1, "key": KEY}
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        sample(**given | changes)
