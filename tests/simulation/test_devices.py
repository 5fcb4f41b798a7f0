"""Several devices and several processes give the results of one device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import launch
from tests.simulation import on_devices

pytestmark = pytest.mark.slow


def check(folder, devices, *launches):
    outputs = [folder / f"{i}.npz" for i in range(len(launches))]
    processes = [
        launch.start(
            folder,
            "-m",
            on_devices.__name__,
            output,
            *arguments,
            JAX_PLATFORMS="cpu",
            **launch.QUICK_COMPILING,
        )
        for output, arguments in zip(outputs, launches, strict=True)
    ]
    try:
        expected = on_devices.solve()
    finally:
        ended = launch.finish(*processes)
    assert not any(code for _, code in ended), ended
    assert expected["stiff"][3]
    for found in map(np.load, outputs):
        assert found["devices"] == devices
        assert_array_equal(found["outcome"], expected["outcome"])
        assert_allclose(np.delete(found["theta"], 3, 0), np.delete(expected["theta"], 3, 0), 1e-9)
        assert_allclose(found["theta"][3], expected["theta"][3], rtol=1e-5)


def test_three_devices(tmp_path):
    check(tmp_path, 3, ["3"])


def test_two_processes(tmp_path):
    address = launch.free_address()
    check(tmp_path, 2, ["1", address, "0"], ["1", address, "1"])
