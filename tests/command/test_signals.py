"""Ctrl-C and SIGTERM end the command. The work would never end, so no test needs a clock."""

import signal

import pytest

import jaxtd
from tests.experiments.tiny import MODULE, contents, write_tiny
from tests.launch import COMMAND_ON_LOOPBACK, QUICK_COMPILING, finish, free_address, start, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ctrl_c")]
RUN = ["run", "tiny.toml", "--no-figures", "--out", "out"]
VARIABLES = QUICK_COMPILING | {"ENDLESS": "1"}
# With ENDLESS set, the second piece stays in one compiled call, or in solves that need everyone.
ENDLESS = """
import jax, numpy
quick = transform
def transform(td):
    if float(td.h) == 0.01 and os.environ.get("ENDLESS"):
        loop = jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda _, x: jax.numpy.cos(x), 1.0))
        loop(1)
        print("endless", flush=True)
        while jax.process_count() > 1:
            jaxtd.simulate(td, numpy.ones((2, 2)), [0, 1], method="explicit")
        numpy.asarray(loop(2**60))
    return quick(td)
"""
# A signal that arrives in a garbage collector's callback, as JAX is being imported.
EARLY = """
import gc, signal, sys
from jaxtd.command import main
def callback(*_):
    if "jax" in sys.modules:
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)
gc.callbacks.append(callback)
sys.exit(main())
"""


@pytest.fixture
def folder(tmp_path):
    write_tiny(tmp_path).with_name("own.py").write_text(MODULE + ENDLESS)
    return tmp_path


@pytest.fixture
def saved(folder, monkeypatch):
    """The first piece, computed here, where its code is compiled already."""
    with monkeypatch.context() as patch, pytest.raises(ArithmeticError):
        patch.setenv("TROUBLE", "raise")
        jaxtd.run_experiment(folder / "tiny.toml", folder / "out", keep_going=False)
    return contents(folder / "out" / "pieces")


def test_ctrl_c_in_the_first_seconds_is_not_dropped(folder):
    assert finish(start(folder, "-c", EARLY, *RUN)) == [("jaxtd: interrupted.\n", 130)]


def test_ctrl_c_ends_a_compiled_call_and_the_run_resumes(folder, saved):
    process = start(folder, "-m", "jaxtd", *RUN, **VARIABLES)
    wait_for(process, "endless")
    process.send_signal(signal.SIGINT)
    [(output, code)] = finish(process)
    assert code == 130 and "Run this again to carry on" in output
    assert contents(folder / "out" / "pieces") == saved
    results = jaxtd.run_experiment(folder / "tiny.toml", folder / "out", figures=False)
    assert len(saved) == 1 and saved.items() < contents(folder / "out").items()
    assert results.dataset.ok.all()


def test_sigterm_to_one_process_ends_them_all(folder, saved):
    together = ["--coordinator", free_address(), "--processes", "2", "--process-id"]
    both = [start(folder, "-c", COMMAND_ON_LOOPBACK, *RUN, *together, i, **VARIABLES) for i in "01"]
    try:
        wait_for(both[1], "endless")
    finally:
        both[1].terminate()
        (output, code), (_, other_code) = finish(*both)
    assert (code, other_code) == (1, 143) and "Another process has stopped" in output
    assert contents(folder / "out" / "pieces") == saved
