"""The command in real processes: what it imports, kill -9, the cache, and jax.distributed."""

import os
import signal
import socket
import subprocess
import sys

import pytest
import xarray as xr

import jaxtd
from tests.experiments.tiny import contents, write_tiny

RUN = ["run", "tiny.toml", "--no-figures", "--out"]
# JAX has no setting for the address of its CPU collectives, which is otherwise the host's.
ON_LOOPBACK = """
import functools, sys
import jax
from jaxlib import _jax
from jaxtd.command import main
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
sys.exit(main())
"""


def start(folder, *arguments, **variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("JAX_") and "proxy" not in name.lower()
    }
    homes = {"HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=inherited | homes | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def finish(*processes):
    try:
        return [(process.communicate(timeout=240)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return jaxtd.run_experiment(write_tiny(folder), folder / "out", figures=False).dataset


@pytest.mark.parametrize(
    ("line", "answer"),
    [("--help", "inspect"), ("init", "Wrote"), ("run a.toml --out out", "Did you mean 'seed'?")],
)
def test_quick_answers_import_nothing_heavy(tmp_path, line, answer):
    (tmp_path / "a.toml").write_text("sead = 1")
    [(output, _)] = finish(start(tmp_path, "-X", "importtime", "-m", "jaxtd", *line.split()))
    imported = {row.rpartition("|")[2].strip().partition(".")[0] for row in output.splitlines()}
    assert answer in output and "argparse" in imported and not (tmp_path / "out").exists()
    assert not imported & {"jax", "numpy", "scipy", "pandas", "matplotlib", "xarray"}


def test_after_kill_9_the_command_resumes_on_code_compiled_before(tmp_path, unbroken):
    write_tiny(tmp_path)
    [(_, code)] = finish(start(tmp_path, "-m", "jaxtd", *RUN, "out", TROUBLE="SIGKILL"))
    saved, compiled = contents(tmp_path / "out" / "pieces"), contents(tmp_path / "cache")
    assert code == -signal.SIGKILL and len(saved) == 1 and compiled
    [(output, code)] = finish(start(tmp_path, "-m", "jaxtd", *RUN, "out"))
    assert code == 0 and "1 of 3 pieces are already saved" in output
    assert saved.items() <= contents(tmp_path / "out").items()
    assert contents(tmp_path / "cache") == compiled
    xr.testing.assert_identical(jaxtd.load_results(tmp_path / "out").dataset, unbroken)


def test_two_processes_give_the_same_numbers_and_one_writes(tmp_path, unbroken):
    write_tiny(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        team = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", "2"]
    own = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "own")}
    writer, other = (
        start(tmp_path, "-c", ON_LOOPBACK, *RUN, f"out{i}", *team, "--process-id", i, **own, **more)
        for i, more in {"0": {}, "1": {"TROUBLE": "raise"}}.items()
    )
    (output, code), (other_output, _) = finish(writer, other)
    assert code == 1 and "own,h=0.01: RuntimeError: Process 1 stopped: no luck" in output
    assert "gain" not in other_output and not (tmp_path / "out1").exists()
    assert not (tmp_path / "cache" / "jaxtd").exists()
    shared = jaxtd.load_results(tmp_path / "out0").dataset
    assert shared.device.startswith("2 × ")
    xr.testing.assert_allclose(*(data.drop_sel(h=0.01) for data in (shared, unbroken)))
