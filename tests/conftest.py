import gc
import os
import signal
from pathlib import Path

import jax
import pytest

jax.config.update("jax_enable_x64", True)
# Most of the tests' time is LLVM's, and its further passes change no formula.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

LONGEST = "test_notebooks.py", "test_training.py"


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left with one of them at the end."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.fixture
def ctrl_c():
    """SIGINT acts here and in child processes, even if the tests were started with it ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    """Each compiled kernel takes memory mappings, and Linux ends a process that has 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 15_000:
        jax.clear_caches()
        gc.collect()
