"""Each plot, drawn and saved as PNG and PDF."""

from functools import partial

import jax
import numpy as np
import workloads

import jaxtd
from jaxtd import plots

from . import Case, scaled, theory

TIMES, HS = np.linspace(0, 10, 65), [0.025, 0.05, 0.1]


def drawing(plot, inputs):
    def case(size, seed):
        arguments = inputs(size, seed)
        return lambda: plots.save(plot(*arguments), "figure")

    return case


def compared(count, seed, with_td=False):
    td, starts = workloads.polynomial(seed, count)
    result = jaxtd.compare(td, workloads.some_transform, starts, TIMES)
    return (result, td) if with_td else (result,)


def swept(count, seed):
    td, starts = workloads.polynomial(seed, count)
    return jaxtd.compare([td.with_h(h) for h in HS], workloads.some_transform, starts, TIMES), HS


def sampled(count, seed, step_size=0.01):
    td, starts = theory.linear(16, seed), np.ones((count, 8))
    run = jaxtd.sample(td, starts, round(10 / step_size), step_size, key=jax.random.key(seed))
    return run, jaxtd.simulate(td, starts, run.ts)


def gaps(count, seed):
    step_sizes = [0.1, 0.01]
    return *zip(*(sampled(count, seed, size) for size in step_sizes), strict=True), step_sizes


def bounded(count, seed):
    return jaxtd.linear_convergence(theory.linear(16, seed)), sampled(count, seed)[1]


def chain(states, seed):
    return (jaxtd.garnet(states, 3, key=jax.random.key(seed)),)


def trained(_, seed):
    return (theory.polynomial(0, seed)(),)


def residual(_, seed):
    return theory.example(seed).td, workloads.some_transform, theory.BOX


INPUTS = (
    dict.fromkeys(["projection", "distance", "remainder", "gains"], compared)
    | dict.fromkeys(["phase_portrait", "figure_1", "energy"], partial(compared, with_td=True))
    | dict.fromkeys(["distance_against_h", "gain_against_h"], swept)
    | {"sampled_paths": sampled, "gap_against_step": gaps, "bound": bounded}
)


def named(inputs):
    return {f"plots.{name}": drawing(getattr(plots, name), make) for name, make in inputs.items()}


CASES = (
    scaled("starts", 1, 256, named(INPUTS))
    | scaled("states", 4, 200, named({"currents": chain, "irreversibility": chain}))
    | {
        name: Case(make)
        for name, make in named({"training": trained, "residual": residual}).items()
    }
)
