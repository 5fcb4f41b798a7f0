"""The cases that set `simulate` against peers at equal error, or against itself."""

import functools
import subprocess
import sys

import jax
import numpy as np
import simulation_peers as peers
import workloads
from measuring import timed
from simulation_race import Row, error, ours, race

import jaxtd
from jaxtd.base.machine import cores

TSIT5 = {"vmap of diffrax Tsit5": (peers.vmapped_tsit5, 1)}
CVODE = {f"CVODE, time ÷ {cores()} cores": (peers.cvode, cores())}
NUMBA = {"hand-written numba": (peers.numba_example, 1)}
TORCH = {"torchdiffeq dopri5": (peers.torchdiffeq_dopri5, 1)}
EVEN_TIMES = np.linspace(0, 10, 33)


def versus(workload, count, ts, rivals, targets, name, options):
    td, starts = workload(0, min(count, 2) if options.tiny else count)
    starts, ts = np.asarray(starts), ts / (100 if options.tiny else 1)
    made = {label: (make(td, starts, ts), credit) for label, (make, credit) in rivals.items()}
    # BDF compiles when a start first needs it, which must not be in a timed call.
    jaxtd.simulate(td, starts, ts, method="implicit", max_steps=1)
    return race(name, options, ours(td, starts, ts), made, targets)


def on_gpu(*arguments):
    if jax.default_backend() != "gpu" and not arguments[-1].tiny:
        raise SystemExit("JAX sees no GPU. Install jaxtd[cuda], or name only CPU cases.")
    return versus(*arguments)


def short(name, options):
    """Solves that are not stiff, at the default tolerances on both sides."""
    rows = []
    for label, workload, count in [
        ("m = 2", workloads.polynomial, 1),
        ("m = 2", workloads.polynomial, 256),
        ("m = 97", workloads.local, 64),
        ("m = 1377", workloads.stiff, 8),
    ][: 1 if options.tiny else None]:
        problem = *workload(0, count), EVEN_TIMES / 10
        solvers = ours(*problem), peers.vmapped_tsit5(*problem)
        own, theirs = (timed(functools.partial(solve, 1e-8))[0] for solve in solvers)
        rows.append(Row(own, *TSIT5, theirs, f"{label}, {count} starts, horizon 1"))
    td, starts, ts = *workloads.polynomial(0, 1), EVEN_TIMES / 10
    jitted = jax.jit(lambda x, ts, rtol: jaxtd.simulate(td, x, ts, "td", rtol, rtol / 100).theta)
    solve = functools.partial(jitted, *jax.device_put((starts, ts)), 1e-8)
    solve()
    return [*rows, rows[0]._replace(ours=timed(solve)[0], notes="the first, under jax.jit")]


def overflow(name, options):
    td, starts = workloads.polynomial(0, 2 if options.tiny else 4096)
    clean, truth = timed(functools.partial(ours(td, starts, EVEN_TIMES), 1e-8))
    rows = []
    for size in (1e200, 1e50, 1e8) if options.tiny else (1e200, 1e50, 1e20, 1e8):
        spoiled = np.vstack([[size, -0.3 * size], starts[1:]])
        solve = functools.partial(jaxtd.simulate, td, spoiled, EVEN_TIMES)
        solve()
        seconds, run = timed(solve)
        outcome, moved = jaxtd.Outcome(int(run.outcome[0])).name, error(run.theta[1:], truth[1:])
        notes = f"one start of size {size:g}: {outcome}; the others moved by {moved:g}"
        rows.append(Row(seconds, "the clean batch", clean, notes))
    return rows


def closed_form(name, options):
    td = workloads.large_linear(0, 256)
    starts = np.random.default_rng(0).normal(size=(2 if options.tiny else 256, 16))
    problem = td, starts, workloads.saved_times(1e3)
    (own, theta), (theirs, stepped) = (
        timed(functools.partial(make(*problem), 1e-12)) for make in (ours, peers.vmapped_tsit5)
    )
    notes = f"256 states; the peer at rtol 1e-12 differs by {error(stepped, theta):.0e}"
    return [Row(own, *TSIT5, theirs, notes)]


def busy(name, options):
    td, starts = workloads.stiff(0, 2 if options.tiny else 16)
    solve = functools.partial(ours(td, starts, workloads.saved_times(1e5)), 1e-8)
    quiet = timed(solve)[0]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            crowded = timed(lambda: [solve() for _ in range(4)])[0] / 4
        finally:
            neighbour.kill()
    return [Row(crowded, "a quiet machine", quiet, "stiff, long beside one spinning process")]


def case(*arguments, run=versus):
    return functools.partial(run, *arguments)


SHORT, LONG = workloads.saved_times(1e3), workloads.saved_times(1e5)
CPU_CASES = {
    "stiff-short": case(workloads.stiff, 8, SHORT, TSIT5, [1e-5]),
    "stiff-long": case(workloads.stiff, 16, LONG, CVODE, [1e-5, 1e-8]),
    "many-small": case(workloads.polynomial, 16_384, EVEN_TIMES, TSIT5 | NUMBA, [1e-7]),
    "local": case(workloads.local, 128, workloads.saved_times(300), TSIT5, [1e-5]),
    "narrow": case(workloads.narrow, 128, workloads.saved_times(300), TSIT5, [1e-5]),
    "deep": case(workloads.deep, 4, LONG / 10, CVODE, [1e-5]),
    "discount-0.999": case(workloads.far_sighted, 4, LONG, CVODE, [1e-5]),
    "short": short,
    "overflow": overflow,
    "closed-form": closed_form,
    "busy": busy,
}
NAMED_ONLY = {
    "gpu-stiff-short": case(workloads.stiff, 4096, SHORT, TSIT5 | TORCH, [1e-5], run=on_gpu),
    "gpu-many-small": case(
        workloads.polynomial, 10**6, EVEN_TIMES, TSIT5 | TORCH, [1e-7], run=on_gpu
    ),
}
