"""Independent solutions from SciPy, and the workloads' measure of error."""

import contextlib
import functools

import jax
import numpy as np
import scipy.integrate
import scipy.sparse

from jaxtd.simulation.blocks import one_blas_thread

TIMES = np.linspace(0, 10, 11)
STARTS = np.random.default_rng(0).uniform([-1.5, -1], [1.5, 3.5], (4, 2))


def scipy_solution(field, start, ts, method="DOP853"):
    with one_blas_thread():
        return scipy.integrate.solve_ivp(
            lambda t, y: np.asarray(field(y)),
            (0, ts[-1]),
            start,
            method,
            ts,
            rtol=1e-12,
            atol=1e-13,
        ).y.T


def network_solution(td, start, ts, method="DOP853"):
    """For a tanh MLP of any depth, with the field written out in NumPy."""
    shapes = [layer.weight.shape for layer in td.value.template.unwrap().layers]
    matrix, target = td.process.matrix, np.asarray(td.process.true_values)
    features = np.asarray(td.value.features)
    matrix = scipy.sparse.csr_array(matrix) if len(target) > 100 else matrix
    decay = float(td.weight_decay)
    edges = np.cumsum([size for rows, columns in shapes for size in (rows * columns, rows)])[:-1]

    def field(theta):
        pieces, layers = np.split(theta, edges), [features]
        weights = [piece.reshape(shape) for piece, shape in zip(pieces[::2], shapes, strict=True)]
        for weight, bias in zip(weights, pieces[1::2], strict=True):
            output = layers[-1] @ weight.T + bias
            layers.append(np.tanh(output))
        signal, parts = (matrix @ (target - output[:, 0]))[:, None], []
        for weight, below in zip(weights[::-1], layers[-2::-1], strict=True):
            parts += [signal.sum(axis=0), (signal.T @ below).ravel()]
            signal = signal @ weight * (1 - below**2)
        return np.concatenate(parts[::-1]) - decay * theta

    return scipy_solution(field, start, ts, method)


def jit_once(function):
    """`jax.jit` for a large program that runs once, so its machine code is not worth optimising."""
    return jax.jit(function, compiler_options=_quick_options())


@functools.cache
def _quick_options():
    options = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    older_emitters = options | {"xla_cpu_use_fusion_emitters": False}
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # Not every XLA has this option.
        jax.jit(lambda: 0).lower().compile(older_emitters)
        return older_emitters
    return options


def error(theta, truth):
    sizes = np.maximum(np.linalg.norm(truth, axis=-1), 1)
    return np.max(np.linalg.norm(np.asarray(theta) - truth, axis=-1) / sizes)


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each function lowered for compiling."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
