import os
import signal

import jax
import pytest

jax.config.update("jax_enable_x64", True)
# Most of the tests' time is LLVM's, and its further passes change no formula.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")


@pytest.fixture
def ctrl_c():
    """SIGINT acts here and in child processes, even if the tests were started with it ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)
