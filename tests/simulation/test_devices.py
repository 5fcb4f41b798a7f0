"""Several devices and several processes give the results of one device."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.simulation import on_devices


def check(folder, devices, *launches):
    outputs = [folder / f"{i}.npz" for i in range(len(launches))]
    environment = {key: x for key, x in os.environ.items() if not key.lower().endswith("_proxy")}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", on_devices.__name__, output, *arguments],
            cwd=Path(__file__).parents[2],
            env=environment | {"JAX_PLATFORMS": "cpu"},
        )
        for output, arguments in zip(outputs, launches, strict=True)
    ]
    try:
        expected = on_devices.solve()
        assert [process.wait(300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    assert expected["stiff"][3]
    for found in map(np.load, outputs):
        assert found["devices"] == devices
        assert_array_equal(found["outcome"], expected["outcome"])
        assert_allclose(np.delete(found["theta"], 3, 0), np.delete(expected["theta"], 3, 0), 1e-9)
        assert_allclose(found["theta"][3], expected["theta"][3], rtol=1e-5)


def test_three_devices(tmp_path):
    check(tmp_path, 3, ["3"])


def test_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    check(tmp_path, 2, ["1", address, "0"], ["1", address, "1"])
