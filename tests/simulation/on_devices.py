"""Solve a fixed batch on several CPU devices: OUTPUT DEVICES [COORDINATOR PROCESS]."""

import sys

import jax
import numpy as np

import jaxtd
from tests import problems


def solve():
    """Eleven starts fill no block evenly. One is stiff and one overflows. TD is on one device."""
    starts = np.random.default_rng(0).uniform(-1, 1, (11, 2))
    starts[3], starts[9] = (1e8, -3e7), 1e200
    td = jax.device_put(problems.example(), jax.local_devices()[0])
    run = jaxtd.simulate(td, starts, np.linspace(0, 10, 11))
    return {"theta": run.theta, "outcome": run.outcome, "stiff": run.stiff}


if __name__ == "__main__":
    output, devices, *cluster = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", int(devices))
    if cluster:
        address, process = cluster
        jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    np.savez(output, devices=jax.device_count(), **solve())
