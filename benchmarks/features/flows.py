"""Each solver path, `compare`, and each sampler."""

from functools import partial

import jax
import numpy as np
import workloads

import jaxtd

from . import scaled

EVEN, LONG = np.linspace(0, 10, 33), workloads.saved_times(1e3)


def solving(workload, ts, **options):
    return lambda count, seed: partial(jaxtd.simulate, *workload(seed, count), ts, **options)


def linear(seed, count, states=256):
    starts = np.random.default_rng(seed).normal(size=(count, 16))
    return workloads.large_linear(seed, states), starts


def relu(seed, count):
    td, theta, key = workloads.network_problem(seed, 8, workloads.mlp(4, 16, 1, jax.nn.relu), 4)
    return td, jaxtd.nearby_starts(theta, count, key=key)


def saving(workload):
    return lambda times, seed: partial(
        jaxtd.simulate, *workload(seed, 16), np.linspace(0, 300, times)
    )


def sweep(count, seed):
    td, starts = workloads.local(seed, 8)
    return partial(jaxtd.simulate, [td.with_h(h) for h in np.linspace(0, 0.1, count)], starts, EVEN)


def large_network(states, seed):
    return partial(jaxtd.simulate, *workloads.large_network(seed, states, 16), EVEN * 10, rtol=1e-6)


def large_linear(states, seed):
    return partial(jaxtd.simulate, *linear(seed, 8, states), LONG)


@jax.jit
@jax.grad
def sensitivity(starts, td):
    return jaxtd.simulate(td, starts, EVEN).theta[:, -1].sum()


def derivative(count, seed):
    return partial(sensitivity, *workloads.local(seed, count)[::-1])


def comparing(count, seed):
    td, starts = workloads.local(seed, count)
    return partial(jaxtd.compare, td, workloads.some_transform, starts, workloads.saved_times(300))


def sampled(workload, algorithm=None, **options):
    def case(steps, seed):
        td, starts = workload(seed, 64)
        td = jaxtd.TD(td.process, td.value, **algorithm or {})
        return partial(jaxtd.sample, td, starts, steps, 1e-3, key=jax.random.key(seed), **options)

    return case


def sampled_runs(count, seed):
    return partial(jaxtd.sample, *linear(seed, count), 10_000, 1e-3, key=jax.random.key(seed))


def replay(steps, seed):
    random = np.random.default_rng(seed)
    states = random.integers(0, 256, steps + 1)
    log = jaxtd.Transitions(states[:-1], random.normal(size=steps), states[1:])
    return partial(jaxtd.sample, *linear(seed, 1), steps, 1e-3, log=log)


CASES = (
    scaled(
        "starts",
        1,
        2048,
        {
            "simulate, closed form": solving(linear, LONG),
            "simulate, Tsit5, m = 2": solving(workloads.polynomial, EVEN),
        },
    )
    | scaled(
        "starts",
        1,
        64,
        {
            "simulate, Tsit5, m = 97": solving(workloads.local, EVEN),
            "simulate, ReLU, m = 97": solving(relu, EVEN),
            "simulate, BDF, m = 9": solving(workloads.narrow, LONG),
            "simulate, BDF, m = 1377": solving(workloads.stiff, LONG),
            "grad of simulate, m = 97": derivative,
            "compare, m = 97": comparing,
        },
    )
    | scaled(
        "saved times",
        2,
        1000,
        {
            "simulate, closed form, by times": saving(linear),
            "simulate, BDF, by times": saving(workloads.local),
        },
    )
    | scaled("problems", 2, 16, {"simulate, a list of h": sweep})
    | scaled("states", 16, 1000, {"simulate, BDF, m = 433": large_network})
    | scaled("states", 16, 10_000, {"simulate, closed form, by states": large_linear})
    | scaled(
        "steps",
        100,
        20_000,
        {
            "sample, Markov": sampled(linear),
            "sample, independent": sampled(linear, sampling="independent"),
            "sample, 5-step": sampled(linear, {"steps": 5}),
            "sample, TD(λ)": sampled(linear, {"trace": 0.7}),
            "sample, m = 97": sampled(workloads.local),
            "sample, from a log": replay,
            "mean_path": sampled(linear, sampling="mean"),
        },
    )
    | scaled("runs", 1, 256, {"sample, by runs": sampled_runs})
)
