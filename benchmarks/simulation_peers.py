"""The peers, as their users write them. Each gives a compiled function from a tolerance to θ."""

import diffrax
import jax
import numpy as np
import scipy.sparse
from measuring import timed

from jaxtd.benchmark.race import tsit5 as tsit5
from jaxtd.benchmark.race import vmapped_tsit5 as vmapped_tsit5
from jaxtd.processes.operator import Dense, Sparse


def fastest_field(rule, state):
    """The rule's jitted field with its matrix sparse, or dense if that is faster."""

    def thinned(matrix):
        if not isinstance(matrix, Dense):
            return matrix
        found = scipy.sparse.coo_array(matrix.matrix())
        return Sparse(*map(jax.device_put, (found.data, found.row, found.col)), found.shape[0])

    def seconds(field):
        field(state)
        return timed(lambda: field(state), 0.1)[0]

    flow = rule.flow()
    sparse = jax.tree.map(thinned, flow, is_leaf=lambda node: isinstance(node, Dense))
    return min(jax.jit(lambda x: sparse(x)), jax.jit(lambda x: flow(x)), key=seconds)


def cvode(td, starts, ts):
    from sksundae.cvode import CVODE

    states = td.joined(np.asarray(starts), None)
    field = fastest_field(td, states[0])

    def right_side(t, theta, slope):
        slope[:] = field(theta)

    def solve(rtol):
        options = {"linsolver": "gmres", "krylov_dim": 30, "max_num_steps": 10**6}
        theta = np.full((len(starts), len(ts), td.value.size), np.nan)
        for trajectory, start in zip(theta, states, strict=True):
            reached = CVODE(right_side, rtol=rtol, atol=rtol / 100, **options).solve(ts, start)
            if reached.success:
                trajectory[:] = td.split(reached.y)[0]
        return theta

    return solve


def numba_example(td, starts, ts):
    """Tsit5 for Example 4.1 alone, on every core. It lands a step on each saved time."""
    import numba

    tableau, weights = diffrax.Tsit5.tableau, np.zeros((6, 6))
    for row, lower in zip(weights, tableau.a_lower, strict=True):
        row[: len(lower)] = lower
    misses, ((a, b), (c, d)) = np.asarray(tableau.b_error), td.process.matrix.tolist()

    @numba.njit(fastmath=True, inline="always")
    def field(x, y):
        s = x + y
        first, second = a * (s * s + x) + b * (s * s + y), c * (s * s + x) + d * (s * s + y)
        shared = 2 * s * (first + second)
        return -shared - first, -shared - second

    @numba.njit(fastmath=True, parallel=True)
    def solve(starts, ts, rtol):
        theta = np.empty((len(starts), len(ts), 2))
        for i in numba.prange(len(starts)):
            k = np.empty((7, 2))
            t, dt, x, y = 0.0, 1e-3, starts[i, 0], starts[i, 1]
            k[0, 0], k[0, 1] = field(x, y)
            for saved in range(len(ts)):
                while t < ts[saved]:
                    step, u, v = min(dt, ts[saved] - t), x, y
                    for stage in range(6):
                        u, v = x, y
                        for j in range(stage + 1):
                            u += step * weights[stage, j] * k[j, 0]
                            v += step * weights[stage, j] * k[j, 1]
                        k[stage + 1, 0], k[stage + 1, 1] = field(u, v)
                    du = dv = 0.0
                    for j in range(7):
                        du, dv = du + misses[j] * k[j, 0], dv + misses[j] * k[j, 1]
                    squares = (du / (0.01 + abs(x))) ** 2 + (dv / (0.01 + abs(y))) ** 2
                    ratio = step / rtol * np.sqrt(squares / 2) + 1e-10
                    if ratio <= 1:
                        t, x, y = t + step, u, v
                        k[0, 0], k[0, 1] = k[6, 0], k[6, 1]
                    if ratio > 1 or step == dt:
                        dt = step * min(10.0, max(0.2, 0.9 * ratio**-0.2))
                theta[i, saved, 0], theta[i, saved, 1] = x, y
        return theta

    solve(starts, 0 * ts, 1e-3)
    return lambda rtol: solve(starts, ts, rtol)


def torchdiffeq_dopri5(td, starts, ts):
    """One batched `odeint`, for Example 4.1 or a tanh MLP, on the device that JAX uses."""
    import torch
    import torchdiffeq

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"

    def tensor(array):
        return torch.tensor(np.array(array), device=device)

    matrix, target, starts, ts = map(
        tensor, (td.process.matrix, td.process.true_values, starts, ts)
    )
    layers = td.value.template.unwrap().layers if hasattr(td.value, "template") else ()
    features = tensor(td.value.features) if layers else None
    sizes = [array.size for layer in layers for array in (layer.weight, layer.bias)]

    def values(theta):
        if not layers:
            return theta.sum(1, keepdim=True) ** 2 + theta
        pieces, hidden = theta.split(sizes, dim=1), features
        for layer, weight, bias in zip(layers, pieces[::2], pieces[1::2], strict=True):
            output = hidden @ weight.unflatten(1, layer.weight.shape).mT + bias[:, None]
            hidden = output.tanh()
        return output[..., 0]

    def field(t, theta):
        at, pull_back = torch.func.vjp(values, theta)
        return pull_back((target - at) @ matrix.T)[0]

    def solve(rtol):
        theta = torchdiffeq.odeint(field, starts, ts, rtol=rtol, atol=rtol / 100).transpose(0, 1)
        return theta.cpu().numpy()

    field(0, starts)
    return solve
