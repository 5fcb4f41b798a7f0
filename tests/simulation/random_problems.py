"""Seeded hard problems of one shape, and the error of `simulate` on them against plain diffrax."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxtd

STATES, INPUTS, WIDTH = 6, 2, 9  # 37 weights, enough for BDF's Gauss-Newton Jacobian
MODEL = eqx.nn.MLP(INPUTS, "scalar", WIDTH, 1, jnp.tanh, key=jax.random.key(0))
TIMES = np.r_[0, np.geomspace(0.1, 100, 10)]


def chain(random):
    """Dense, periodic, with tiny stationary probabilities, or nearly decomposable."""
    moves = random.dirichlet(np.full(STATES, 0.5), STATES)
    match random.integers(4):
        case 1:
            moves = np.roll(np.eye(STATES), 1, axis=1)
        case 2:
            moves *= np.geomspace(1, 1e-30, STATES)
        case 3:
            moves *= np.where(np.subtract.outer(*[np.arange(STATES) // 3] * 2), 1e-12, 1)
    rewards = random.choice([1e-12, 1e-3, 1, 3]) * random.normal(size=STATES)
    discount = random.choice([0, 1e-9, 0.5, 0.9, 0.999, 1 - 1e-6])
    return jaxtd.MRP(moves / moves.sum(axis=1, keepdims=True), rewards, discount)


def problem(seed):
    """TD and θ₀. Some features have rank 1, and some starts saturate the network."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(STATES, INPUTS))
    if random.random() < 0.25:
        features[:, 1] = 2 * features[:, 0]
    td = jaxtd.TD(chain(random), jaxtd.Network(MODEL, features))
    start = 0.5 * random.normal(size=td.value.size)
    start[: 3 * WIDTH] *= random.choice([1e-3, 1, 1, 20])
    return td, start


def errors(seeds, rtols, **options):
    """The worst ‖Δθ‖ / max(‖θ‖, 1) over rtol, [rtol, seed], with atol = rtol/100."""
    tds, starts = zip(*map(problem, seeds), strict=True)
    truth, tolerance = [], max(1e-4 * min(rtols), 1e-14)
    for td, start in zip(tds, starts, strict=True):
        mrp = td.process
        moves = mrp.discount * np.asarray(mrp.transitions)
        arguments = mrp.stationary, mrp.rewards, moves, td.value.features
        truth.append(_solution(start, arguments, tolerance))
    sizes, factors = np.maximum(np.linalg.norm(truth, axis=-1), 1), []
    for rtol in rtols:
        run = jaxtd.simulate(
            tds, np.array(starts)[:, None], TIMES, "td", rtol, rtol / 100, **options
        )
        distances = np.linalg.norm(np.asarray(run.theta)[:, 0] - truth, axis=-1)
        factors.append(np.max(distances / sizes, axis=1) / rtol)
    return np.array(factors)


@jax.jit
def _solution(start, arguments, rtol):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(_expected_update),
        diffrax.Tsit5(),
        0,
        TIMES[-1],
        None,
        start,
        arguments,
        stepsize_controller=diffrax.PIDController(rtol, rtol / 10),
        saveat=diffrax.SaveAt(ts=TIMES),
        max_steps=10**6,
    ).ys


def _expected_update(t, theta, arguments):
    """From rewards and transitions, by the chain rule. It uses neither A nor V*."""
    shares, rewards, moves, features = arguments
    inner, bias, outer, offset = jnp.split(theta, np.cumsum([WIDTH * INPUTS, WIDTH, WIDTH]))
    hidden = jnp.tanh(features @ inner.reshape(WIDTH, INPUTS).T + bias)
    values = hidden @ outer + offset
    error = shares * (rewards + moves @ values - values)
    signal = error[:, None] * outer * (1 - hidden**2)
    return jnp.hstack([(signal.T @ features).ravel(), signal.sum(0), error @ hidden, error.sum()])
