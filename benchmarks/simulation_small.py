"""Many small systems: formulas of up to four parameters, beside `vmap` of diffrax."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import simulation_peers as peers
import workloads
from simulation_cases import EVEN_TIMES, TSIT5
from simulation_race import Curve, Row, ours

import jaxtd

STARTS, ERROR = 16_384, 1e-7
MIX = np.random.default_rng(0).normal(size=(12, 4)) / 2


def stacked(t):
    return jnp.stack([t[0] + 0.2 * t[1] ** 2, t[1] - 0.3 * t[0] * t[2], t[2] + 0.1 * t[0] ** 3])


def tiny_network():
    model = eqx.nn.MLP(1, "scalar", 1, 1, jnp.tanh, key=jax.random.key(0))
    return jaxtd.Network(model, np.linspace(-2, 2, 5)[:, None])


# The number of parameters, and V(θ).
FORMULAS = {
    "reversed cubic": (2, lambda t: t + 0.2 * t[::-1] ** 3),
    "rolled tanh": (4, lambda t: t + 0.5 * jnp.tanh(jnp.roll(t, 1))),
    "stacked polynomials": (3, stacked),
    "indexed sine": (3, lambda t: t + 0.4 * jnp.sin(t[np.array([2, 0, 1])])),
    "joined exp, log1p": (2, lambda t: jnp.concatenate([t, jnp.exp(t / 3), jnp.log1p(t**2)])),
    "mixed softplus": (3, lambda t: jax.nn.softplus(MIX[:6, :3] @ t)),
    "mixed sigmoid, 12 states": (4, lambda t: MIX @ t + jax.nn.sigmoid(MIX[::-1] @ t)),
    "summed cosine": (4, lambda t: t + 0.3 * jnp.cos(t.sum()) + 0.1 * t * t[0]),
    "spiral": (1, lambda t: jnp.exp(t / 20) * jnp.concatenate([jnp.sin(t), jnp.cos(t), t])),
    "one state": (2, lambda t: (t[0] + jnp.tanh(t[0] * t[1]))[None]),
}


def problems(seed, count):
    """Each problem's name, TD and starts. A is a random matrix whose symmetric part is definite."""
    random = np.random.default_rng(seed)
    yield "Example 4.1", *workloads.polynomial(seed, count)
    values = {name: jaxtd.Formula(function, m) for name, (m, function) in FORMULAS.items()}
    for name, value in (values | {"network": tiny_network()}).items():
        n = value.state_count
        noise = random.normal(size=(n, n)) / np.sqrt(n)
        matrix = np.eye(n) / 2 + noise @ noise.T / 2 + (noise - noise.T) / 5
        process = jaxtd.RawProcess(matrix, value(random.uniform(-0.5, 0.5, value.size)))
        yield name, jaxtd.TD(process, value), random.uniform(-1, 1, (count, value.size))


def small_formulas(name, options):
    """A row for each problem, at equal error, and a last one of their geometric means."""
    rows = []
    for label, td, starts in problems(0, 2 if options.tiny else STARTS):
        problem = td, starts, EVEN_TIMES
        solvers = ours(*problem), peers.vmapped_tsit5(*problem)
        truth = np.asarray(solvers[0](1e-12))
        own, theirs = (Curve(solve, truth).reaching(ERROR)[0] for solve in solvers)
        notes = f"{label}: m = {td.value.size}, n = {td.value.state_count}"
        rows.append(Row(own, *TSIT5, theirs, notes))
        if options.tiny:
            break
    own, theirs = np.exp(np.log([(row.ours, row.theirs) for row in rows]).mean(axis=0))
    return [*rows, Row(own, *TSIT5, theirs, "geometric mean")]


CASES = {"small-formulas": small_formulas}
