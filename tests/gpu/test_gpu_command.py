"""`jaxtd gpu`: its time limit, its races and its tables."""

import sys
import time

import jax
import numpy as np
import pytest

from jaxtd.benchmark import race
from jaxtd.benchmark.records import Records, report
from jaxtd.command import check_gpu, main
from tests import problems
from tests.simulation.reference import STARTS, TIMES, scipy_solution


@pytest.fixture
def records(tmp_path):
    """Those of a run in which all went well, and the peer finished only the first race."""
    records = Records(tmp_path)
    records.save("device", "found", backend="gpu", kind="1 × card")
    records.save("reference", "all", names=["a"])
    for task, result in ("reference", [2, 4]), ("checks", [2, 4 + 4e-7]):
        records.save(task, "a", result=result, tolerance=1e-6)
    for name, horizon in ("stiff, short", 1e3), ("Four Rooms", 1e4):
        records.save(name, "jaxtd", **race.Timing(2, 5e-6, 1e-6, horizon)._asdict())
        records.save(name, "peer", **race.Timing(90, 2e-5, 1e-5, 1e3)._asdict())
    return records


def test_the_table_marks_what_is_extrapolated(records):
    text, passed = report(records, 4096, 1)
    assert passed
    assert "| a | 1.0e-07 | 1e-06 | agrees |" in text
    measured, extrapolated = text.splitlines()[-2:]
    assert "| 2 | 90 | 45× |" in measured and "EXTRAPOLATED" not in measured
    assert "| ≈90 | ≈45× |" in extrapolated and "EXTRAPOLATED from t = 1e+03" in extrapolated


@pytest.mark.parametrize(
    ("task", "name", "arrays", "verdict"),
    [
        ("checks", "a", {"result": [2, 4.1], "tolerance": 1e-6}, "DISAGREES"),
        ("checks", "a", {"result": [2, np.nan], "tolerance": 1e-6}, "DISAGREES"),
        ("reference", "all", {"names": ["a", "b"]}, "| b | | | not finished"),
        ("reference", "all", {"names": ["a", "c"]}, "FAILED: MemoryError: too / large |"),
        ("Four Rooms", "jaxtd", race.Timing(1, 1e-3, 1e-5, 1e4)._asdict(), "NOT ACCURATE"),
    ],
)
def test_a_wrong_or_missing_result_never_passes(records, task, name, arrays, verdict):
    with records.noting_failure("checks", "c"):
        raise MemoryError("too |\nlarge")
    records.save(task, name, **arrays)
    text, passed = report(records, 4096, 1)
    assert verdict in text and not passed


def test_workers_that_hang_are_stopped_at_the_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(check_gpu, "WORKER", [sys.executable, "-c", "import time; time.sleep(99)"])
    began = time.monotonic()
    assert main(["gpu", "--out", str(tmp_path), "--minutes", "0.002"]) == 1
    assert time.monotonic() - began < 60
    assert "time limit" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_both_sides_of_a_race_are_judged_against_the_truth():
    td = problems.example()
    truth = scipy_solution(jax.jit(td.flow()), STARTS[0], TIMES)[None]
    *loose, last = race.own_timings(td, STARTS, TIMES, truth)
    assert last.error <= race.ERROR and all(each.error > race.ERROR for each in loose)
    timings = list(race.peer_timings(td, STARTS, TIMES, truth))
    assert [each.horizon for each in timings] == [1, 4, 7, 10]
    assert all(0 < each.error < 1e-3 and each.seconds > 0 for each in timings)
