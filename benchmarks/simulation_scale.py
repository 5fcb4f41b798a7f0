"""The cases about size and start-up, most of which run in a fresh process."""

import functools
import sys
from pathlib import Path

import diffrax
import jax
import numpy as np
import simulation_peers as peers
import workloads
from measuring import launched, timed
from simulation_race import Row, error

import jaxtd

STRETCH = 24  # steps of Tsit5 timed at each point of the large network's trajectory

PREAMBLE = "import jax, numpy as np; jax.config.update('jax_enable_x64', True)\n"
NETWORK = """
import equinox as eqx
model = eqx.nn.MLP(4, "scalar", 16, 1, jax.nn.tanh, key=jax.random.key(0))
random, ts = np.random.default_rng(0), np.linspace(0, 1, 33)
chain, rewards = random.dirichlet(np.ones(8), 8), random.normal(size=8)
features = random.normal(size=(8, 4))
"""
FIRST_JAXTD = """
import jaxtd
value = jaxtd.Network(model, features)
td = jaxtd.TD(jaxtd.MRP(chain, rewards, 0.9), value)
np.asarray(jaxtd.simulate(td, value.flatten(model), ts).theta)
"""
FIRST_DIFFRAX = """
import diffrax, jax.flatten_util
weights, rest = eqx.partition(model, eqx.is_inexact_array)
start, unravel = jax.flatten_util.ravel_pytree(weights)
shares = np.linalg.matrix_power(chain, 256)[0]
def field(t, x, args):
    values, pull_back = jax.vjp(lambda x: jax.vmap(eqx.combine(unravel(x), rest))(features), x)
    return pull_back(shares * (rewards + 0.9 * chain @ values - values))[0]
np.asarray(diffrax.diffeqsolve(
    diffrax.ODETerm(field), diffrax.Tsit5(), 0, 1, None, start, saveat=diffrax.SaveAt(ts=ts),
    stepsize_controller=diffrax.PIDController(1e-8, 1e-10),
).ys)
"""


def in_fresh_process(code):
    """Its seconds, imports and compilation included, and its peak memory in GiB."""
    arguments = [sys.executable, "-c", PREAMBLE + code]
    seconds, peak = launched(arguments, Path(__file__).parent, JAX_ENABLE_COMPILATION_CACHE="false")
    return seconds, peak / 1024


def first_result(name, options):
    turns = [
        [in_fresh_process(NETWORK + code)[0] for code in (FIRST_JAXTD, FIRST_DIFFRAX)]
        for _ in range(1 if options.tiny else 7)
    ]
    own, theirs = np.median(turns, axis=0)
    return [Row(own, "diffrax Tsit5", theirs, "m = 97, from launching Python")]


def large_linear(name, options):
    rows = []
    for states in [1000] if options.tiny else [200_000, 1_000_000]:
        seconds, memory = in_fresh_process(
            f"import jaxtd, workloads; td = workloads.large_linear(0, {states})\n"
            "assert jaxtd.simulate(td, np.ones((8, 16)), workloads.saved_times(1e3)).ok.all()"
        )
        rows.append(Row(seconds, notes=f"{states:,} states, set-up included: {memory:.2f} GiB"))
    return rows


def million_starts(name, options):
    count = 1000 if options.tiny else 1_000_000
    seconds, memory = in_fresh_process(
        f"import jaxtd, workloads; td, starts = workloads.polynomial(0, {count})\n"
        "run = jaxtd.simulate(td, starts, np.linspace(0, 10, 33), summary=lambda x: x[-1])\n"
        "assert run.ok.all()"
    )
    return [Row(seconds, notes=f"{count:,} starts, keeping the last θ: {memory:.2f} GiB")]


def large_network(name, options):
    """Solves are too long for a search, and stability, not the tolerance, sets Tsit5's steps."""
    td, starts = workloads.large_network(0, *((520, 10) if options.tiny else ()))
    ts, rtol = workloads.saved_times(1e3), 1e-5

    def solve(rtol, **more):
        return jaxtd.simulate(td, starts, ts, rtol=rtol, atol=rtol / 100, **more)

    solve(rtol, method="implicit", max_steps=1)
    seconds, run = timed(functools.partial(solve, rtol))
    tight_seconds, tight = timed(functools.partial(solve, rtol / 30))
    truth = np.asarray(tight.theta)
    if options.full:
        theirs, theta = timed(functools.partial(peers.vmapped_tsit5(td, starts, ts), rtol))
        peer, about = "diffrax Tsit5", f"the peer's error at {rtol:g} is {error(theta, truth):.0e}"
    else:
        knots = [0, 16, 22, 25, 28, 30, 31]
        steps, each = tsit5_estimate(td, ts[knots], truth[0, knots], rtol)
        peer, theirs = "diffrax Tsit5, extrapolated", steps * each
        about = f"the peer's {steps:,.0f} steps are estimated from {STRETCH} at each of 7 times"
    notes = f"rtol {rtol:g}: {run.steps[0]} steps, error {error(run.theta, truth):.0e}"
    return [
        Row(seconds, peer, theirs, notes),
        Row(tight_seconds, peer, theirs, f"rtol {rtol / 30:.0e}: {tight.steps[0]} steps; {about}"),
    ]


def tsit5_estimate(td, ts, trajectory, rtol):
    """Steps to the horizon, from the step size that Tsit5 settles at, and the seconds of one.

    Rejected steps are left out of the count, in the peer's favour.
    """
    flow, saveat = td.flow(), diffrax.SaveAt(steps=True)
    stretch = jax.jit(lambda x: peers.tsit5(flow, x, 1e9, rtol, saveat, max_steps=STRETCH).ts)
    compiled = stretch.lower(trajectory[0]).compile()
    rates, seconds = [], []
    for theta in trajectory:
        elapsed, reached = timed(functools.partial(compiled, theta))
        sizes = np.diff(np.asarray(reached)[np.isfinite(reached)])
        rates.append(1 / sizes[len(sizes) // 2 :].mean())
        seconds.append(elapsed / STRETCH)
    return np.trapezoid(rates, ts), min(seconds)


CASES = {
    "first-result": first_result,
    "large-linear": large_linear,
    "million-starts": million_starts,
    "large-mlp": large_network,
}
