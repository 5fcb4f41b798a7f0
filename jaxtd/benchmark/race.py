"""Work-precision comparison: `simulate` against `vmap` of diffrax's Tsit5, at equal error.

A solver here is a function from a tolerance to θ [start, time, m]. Both timings are generators of
ever better figures, so that a process which is stopped at its time limit leaves its best one.
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import diffrax
import jax
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ..dynamics.flow import Flow
from ..simulation.simulate import simulate

ERROR = 1e-5
_TOLERANCES = 10.0 ** -np.arange(5, 9.5, 0.5)
_STRIDE = 3  # saved times from one of the peer's horizons to the next, which doubles it

Paths = Float[Array | np.ndarray, "start time m"]


class Timing(NamedTuple):
    """The seconds of a solve after compilation, its error, and the time that it was run to."""

    seconds: float
    error: float
    rtol: float
    horizon: float


def error(theta: ArrayLike, truth: ArrayLike) -> float:
    """The worst ‖θ − θ_true‖ / max(‖θ_true‖, 1) at a saved time. Infinite if a solve failed."""
    truth = np.asarray(truth)
    distances = np.linalg.norm(np.asarray(theta) - truth, axis=-1)
    worst = np.max(distances / np.maximum(np.linalg.norm(truth, axis=-1), 1))
    return worst if np.isfinite(worst) else np.inf


def tsit5(
    flow: Flow, start: Array, end: Array, rtol: float, saveat: diffrax.SaveAt, max_steps: int
) -> diffrax.Solution:
    """The peer, as its users write it."""
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, theta, args: flow(theta)),
        diffrax.Tsit5(),
        0.0,
        end,
        None,
        start,
        saveat=saveat,
        stepsize_controller=diffrax.PIDController(rtol, rtol / 100),
        max_steps=max_steps,
        throw=False,
    )


def vmapped_tsit5(td: Flow, starts: ArrayLike, ts: np.ndarray) -> Callable[..., Paths]:
    """The compiled peer for a batch: (rtol, horizon=inf) ↦ θ, which stops at the horizon."""
    flow, starts = td.flow(), jax.device_put(starts)

    def one(start: Array, ts: Array, rtol: float) -> Array | None:
        return tsit5(flow, start, ts[-1], rtol, diffrax.SaveAt(ts=ts), 10**6).ys

    solve = jax.jit(jax.vmap(one, (0, None, None)))
    jax.block_until_ready(solve(starts, np.minimum(ts, 0.0), 1e-3))
    return lambda rtol, horizon=np.inf: solve(starts, np.minimum(ts, horizon), float(rtol))


def own_timings(td: Flow, starts: np.ndarray, ts: np.ndarray, truth: Paths) -> Iterator[Timing]:
    """`simulate` at ever tighter tolerances, until the first starts are within `ERROR` of `truth`.

    A start that fails, among them or not, makes the error infinite.
    """
    simulate(td, starts, ts, method="implicit", max_steps=1, progress=False)  # This compiles.
    for rtol in _TOLERANCES:
        began = time.perf_counter()
        run = jax.block_until_ready(
            simulate(td, starts, ts, "td", rtol, rtol / 100, progress=False)
        )
        seconds = time.perf_counter() - began
        found = error(run.theta[: len(truth)], truth) if run.ok.all() else np.inf
        del run  # It may take gigabytes.
        yield Timing(seconds, found, rtol, ts[-1])
        if found <= ERROR:
            return


def peer_timings(td: Flow, starts: np.ndarray, ts: np.ndarray, truth: Paths) -> Iterator[Timing]:
    """The peer to ever later times, with its seconds extrapolated to the last of `ts`.

    Stability sets its steps, so the seconds grow in proportion to the time that remains, at the
    rate between the last two horizons. It keeps the loosest tolerance, whatever its error.
    """
    solve, rtol, before = vmapped_tsit5(td, starts, ts), _TOLERANCES[0], (0.0, 0.0)
    for last in range(len(ts) - 1, 0, -_STRIDE)[::-1]:
        began = time.perf_counter()
        theta = jax.block_until_ready(solve(rtol, ts[last]))
        seconds = time.perf_counter() - began
        found = error(theta[: len(truth), : last + 1], truth[:, : last + 1])
        del theta
        rate = max(seconds - before[0], 0) / (ts[last] - before[1])
        yield Timing(seconds + rate * (ts[-1] - ts[last]), found, rtol, ts[last])
        before = seconds, ts[last]
