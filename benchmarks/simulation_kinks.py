"""ReLU networks on Four Rooms: the default solve's true error, and Euler's method at that error."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from measuring import timed
from simulation_race import Row, error

import jaxtd
from jaxtd.base.machine import cores

STARTS, HORIZON = 8, 300
REFERENCE_STEP = 5e-4
EULER_STEPS = 0.032, 0.016, 0.008


@jax.jit
def euler_path(flow, start, ts, dt):
    """Euler's method, with steps of at most `dt` that end on each saved time."""

    def advance(theta, interval):
        count = jnp.ceil(interval / dt).astype(int)
        theta = jax.lax.fori_loop(0, count, lambda _, y: y + interval / count * flow(y), theta)
        return theta, theta

    return jax.lax.scan(advance, start, jnp.diff(ts, prepend=0))[1]


def relu(name, options):
    problem, model = jaxtd.problems.four_rooms(), workloads.mlp(2, 32, 2, jax.nn.relu)
    value = jaxtd.Network(model(jax.random.key(0)), problem.features)
    td = jaxtd.TD(problem.process, value)
    starts = jaxtd.fresh_starts(value, model, 2 if options.tiny else STARTS, key=jax.random.key(1))
    ts = workloads.saved_times(HORIZON / (1000 if options.tiny else 1))

    def euler(dt, each=map):
        return np.array([*each(lambda x: np.asarray(euler_path(td.flow(), x, ts, dt)), starts)])

    def errors(theta):
        return np.array([error(*pair) for pair in zip(theta, truth, strict=True)])

    # Euler's error is first order, so extrapolation removes most of it. Now and then a path
    # grazes a repelling kink, and then this reference too can take the other side.
    with ThreadPoolExecutor(cores()) as pool:
        truth = 2 * euler(REFERENCE_STEP, pool.map) - euler(2 * REFERENCE_STEP, pool.map)
    jaxtd.simulate(td, starts, ts, max_steps=1)
    seconds, run = timed(lambda: jaxtd.simulate(td, starts, ts))
    true = errors(run.theta)
    ratios = np.asarray(run.error) / true

    # Time × error is constant at first order. Its median over the steps is not raised by one
    # solve that takes the other side of a kink.
    points = [timed(lambda dt=dt: euler(dt)) for dt in EULER_STEPS]
    products = np.median([taken * errors(theta) for taken, theta in points], axis=0)
    worst = (
        f"at the worst start's error, {true.max():.1e}, with {np.sum(true <= 1e-4)} of "
        f"{len(true)} starts within 1e-4. run.error is {ratios.min():.2g} to "
        f"{ratios.max():.2g} times the true error"
    )
    median = f"at the median start's error, {np.median(true):.1e}"
    peer = "Euler, one start after another"
    return [
        Row(seconds, peer, products.max() / true.max(), worst),
        Row(seconds, peer, np.median(products) / np.median(true), median),
    ]


CASES = {"relu": relu}
