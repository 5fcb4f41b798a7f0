"""A study grows and shrinks in its folder, and no finished piece is computed again or lost."""

import shutil

import numpy as np
import pytest
import xarray as xr

import jaxtd
from tests.experiments.figures import save_only
from tests.experiments.tiny import contents, tiny

pytestmark = pytest.mark.slow
SMALL = tiny(
    rules={"td": {"kind": "td"}},
    run={"kind": "sample", "steps": 8, "step_size": 0.1, "save": 2},
    keep={"errors": ["value"]},
    sweep={},
)
LARGE = SMALL | {
    "rules": {"decayed": {"kind": "td", "weight_decay": 0.1}, "td": {"kind": "td"}},
    "sweep": {"seed": [1, 0], "rules.td.run.step_size": [0.2, 0.1]},
}


def run(tables, out, **overrides):
    experiment = jaxtd.read_experiment(tables, overrides)
    return jaxtd.run_experiment(experiment, out, figures=False, keep_going=False)


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    run(SMALL, folder := tmp_path_factory.mktemp("small"))
    return folder


@pytest.fixture
def out(begun, tmp_path):
    return shutil.copytree(begun, tmp_path / "out")


def test_a_grown_study_keeps_its_pieces_and_equals_one_that_ran_whole(out, tmp_path):
    before, plan = contents(out), jaxtd.plan_experiment(LARGE, out)
    assert contents(out) == before and len(plan.done) == 8
    done = [name for name, saved in plan.done.items() if saved]
    assert done == ["exact,seed=0", "td,run.step_size=0.1,seed=0"]
    before, grown = contents(out / "pieces"), run(LARGE, out)
    after = contents(out / "pieces")
    assert before.items() < after.items() and len(after) == len(grown.table) == 8
    xr.testing.assert_identical(grown.dataset, run(LARGE, tmp_path / "whole").dataset)
    assert grown.rules.theta.dims == ("rule", "seed", "start", "time", "parameter")
    assert grown.transforms.version.str.contains("jaxtd ").all()
    floats = sum(x.nbytes for x in grown.dataset.values() if x.dtype == float)
    assert plan.size == pytest.approx(floats, rel=0.3)
    td = jaxtd.experiment_setting(LARGE, seed=0).td
    assert jaxtd.load_transform(out / "transforms" / "exact,seed=0.npz", td).report.h == td.h
    assert len(run(SMALL, out).table) == 2
    assert contents(out / "pieces") == after and len(jaxtd.plan_experiment(SMALL, out).unused) == 6


@pytest.mark.parametrize(
    ("tables", "edit", "cause"),
    [
        (SMALL, {"run.step_size": 0.3}, "rules.td.run.step_size. That would change the finished"),
        (LARGE, {"times.horizon": 6}, "times.horizon. That would change the finished piece exact"),
        (LARGE, {"process.rewards[1]": 5}, r"process.rewards\[1\]"),
        (SMALL | {"transforms": {}, "rules": {"b": {"kind": "td"}}}, {"seed": 1}, "in seed"),
    ],
)
def test_an_edit_to_a_finished_piece_is_refused_by_name(out, tables, edit, cause):
    before = contents(out)
    for attempt in (jaxtd.plan_experiment, jaxtd.run_experiment):
        with pytest.raises(FileExistsError, match=cause):
            attempt(jaxtd.read_experiment(tables, edit), out)
    assert contents(out) == before


def test_keys_that_a_piece_does_not_use_or_that_are_at_their_default_keep_it(out):
    edits = {"starts.training": 9, "sweep.trace": [0, 0.5], "sweep.run.batch": [2, 1]}
    done = jaxtd.plan_experiment(jaxtd.read_experiment(SMALL, edits), out).done
    assert [x for x in done if done[x]] == ["exact,trace=0.0", "td,trace=0.0,run.batch=1"]


def test_results_that_hold_the_only_copy_of_a_piece_are_not_replaced(out):
    shutil.rmtree(out / "pieces")
    with pytest.raises(FileExistsError, match="only copy of the piece exact"):
        run(SMALL | {"transforms": {}}, out)


def test_sweeps_over_the_lengths_of_axes_are_padded_and_drawn(tmp_path, monkeypatch):
    save_only(monkeypatch)
    sweep = {"times.count": [6, 3], "starts.count": [2, 1]}
    tables = SMALL | {"sweep": sweep, "keep": {"trajectories": False, "errors": ["value"]}}
    results = jaxtd.run_experiment(tables, tmp_path, keep_going=False)
    table = results.table
    assert table.finished.tolist() == [2, 2, 1, 1, 2, 1]
    assert table.distance[:4].notna().all() and table["times.count"][4:].isna().all()
    short = results.transforms.ts.sel({"times.count": 3}).values[0, 0]
    np.testing.assert_allclose(short, [0, 0.005, 5, np.nan, np.nan, np.nan])
