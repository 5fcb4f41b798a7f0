"""Every main path, lowered for CUDA as it would be laid out there. To add one, extend `paths`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd
from jaxtd.benchmark import agreement
from jaxtd.theorems import tangent_kernel
from tests import problems
from tests.gpu.pretending import faults, lowered

M = agreement.PARAMETERS
NAMES = [
    "simulate, Tsit5",
    "simulate, BDF",
    "simulate, kinks",
    "simulate, target network",
    "compare",
    "sample",
    "sample, Adam",
    "mean_path",
    "errors",
    "compare, network",
    "tangent kernel",
    "projection, many states",
]


@pytest.fixture(scope="module")
def paths():
    """For each name, a call without arguments, and the lengths of which no array may have two."""
    td, theta = problems.network(0, agreement.STATES, agreement.INPUTS, agreement.WIDTH)
    starts, tall = np.tile(theta, (5, 1)), problems.network(states=M, inputs=1, width=2)
    shared = td.flow("gradient"), np.arange(agreement.STATES)
    calls = {name: check.call for name, check in agreement.checks().items()} | {
        "compare, network": lambda: jaxtd.compare(td, jnp.sin, starts, np.arange(6.0)),
        "tangent kernel": lambda: jax.vmap(tangent_kernel._one, (None, 0))(shared, starts),
    }
    sized = {name: (call, (M, 2 * M)) for name, call in calls.items()}
    # A chain of that many states has a square matrix of its own, but the batch must not.
    batch = np.tile(tall[1], (5, 1))
    return sized | {"projection, many states": (lambda: tall[0].projected_bellman_error(batch), ())}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_no_callback_no_tf32_and_no_square_matrix(paths, name):
    assert list(paths) == NAMES
    call, sizes = paths[name]
    text = lowered(call)
    assert not faults(text, *sizes)
    assert f"5x{M}x{M}x" not in text
    assert "lapack" not in text and "xla_cpu" not in text


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda x: jnp.float32(x) @ jnp.float32(x).T, "a float32 product of default precision"),
        (jnp.linalg.svdvals, f"an array of shape {M}x{M}"),
    ],
)
def test_each_fault_would_be_seen(function, fault):
    assert faults(lowered(lambda: function(jnp.ones((3, M)))), M) == {fault}


def test_a_callback_inside_a_loop_would_be_seen():
    with pytest.raises(AssertionError, match="callback"):
        lowered(lambda: jax.lax.map(lambda x: jax.pure_callback(np.sin, x, x), jnp.ones(3)))
