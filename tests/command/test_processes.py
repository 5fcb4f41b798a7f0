"""The command in real processes: what it imports, kill -9, the cache, and jax.distributed."""

import json
import signal

import pytest
import xarray as xr

import jaxtd
from tests.experiments.mistakes import MISTAKES
from tests.experiments.tiny import TOML, contents, tiny, write_tiny
from tests.launch import COMMAND_ON_LOOPBACK, QUICK_COMPILING, finish, free_address, start

pytestmark = pytest.mark.slow
RUN = ["run", "tiny.toml", "--no-figures", "--out"]
QUICK_ANSWERS = """
import contextlib, json, sys
import jaxtd
from jaxtd.command import main
for line in ("--help", "init", "run misspelt.toml --out out", "run huge.toml --out out"):
    with contextlib.suppress(SystemExit):
        main(line.split())
print(*sys.modules, file=open("first", "w"))
for tables in json.load(open("mistakes.json")):
    with contextlib.suppress(ValueError):
        jaxtd.read_experiment(tables)
        sys.exit(f"accepted {tables}")
print(*sys.modules, file=open("last", "w"))
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return jaxtd.run_experiment(write_tiny(folder), folder / "out", figures=False).dataset


def test_quick_answers_import_nothing_heavy(tmp_path):
    write_tiny(tmp_path)
    (tmp_path / "misspelt.toml").write_text("sead = 1")
    huge = TOML.replace("count = 2", f"count = {2**22}").replace("count = 6", f"count = {2**20}")
    (tmp_path / "huge.toml").write_text(huge)
    (tmp_path / "mistakes.json").write_text(json.dumps([tiny(**one) for one, _ in MISTAKES]))
    [(output, code)] = finish(start(tmp_path, "-c", QUICK_ANSWERS))
    assert code == 0 and not (tmp_path / "out").exists(), output
    for answer in ("inspect", "Wrote", "Did you mean 'seed'?", "results.nc would take"):
        assert answer in output
    first, last = (set((tmp_path / name).read_text().split()) for name in ("first", "last"))
    assert "argparse" in first and "numpy" not in first  # Only Gymnasium's names need NumPy.
    assert not last & {"jax", "scipy", "pandas", "matplotlib", "xarray"}


def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "cache").write_text("a file where the folder would be")
    script = (
        "from jaxtd.command.startup import *; start_jax(); import jax; print(-jax.numpy.ones(1))"
    )
    assert finish(start(tmp_path, "-c", script)) == [("[-1.]\n", 0)]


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
    together = ["--coordinator", free_address(), "--processes", "2"]
    own = QUICK_COMPILING | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "own")}
    writer, other = (
        start(
            tmp_path,
            "-c",
            COMMAND_ON_LOOPBACK,
            *RUN,
            f"out{i}",
            *together,
            "--process-id",
            i,
            **own,
            **more,
        )
        for i, more in {"0": {}, "1": {"TROUBLE": "raise"}}.items()
    )
    (output, code), (other_output, _) = finish(writer, other)
    assert code == 1 and "own,h=0.01: RuntimeError: Process 1 stopped: no luck" in output
    assert "gain" not in other_output and not (tmp_path / "out1").exists()
    assert not (tmp_path / "cache" / "jaxtd").exists()
    shared = jaxtd.load_results(tmp_path / "out0").dataset
    assert shared.device.startswith("2 × ")
    xr.testing.assert_allclose(*(data.drop_sel(h=0.01) for data in (shared, unbroken)))
