import csv
import dataclasses
import json
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxtd
from jaxtd.experiments.joining import join
from tests.experiments.figures import save_only
from tests.experiments.tiny import TINY, linear_flow, tiny
from tests.simulation.reference import compilations

STORED = Path(__file__).parent / "stored" / "results-1.nc"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    jaxtd.run_experiment(tiny(sweep=TINY["sweep"] | {"seed": [3, 1]}), folder, figures=False)
    return folder


def assert_flows_are_right(dataset):
    for h in dataset.h.values:
        one = dataset.sel(transform="exact", h=h, seed=1).isel(start=1)
        for name, size in {"td": h, "gradient": 0}.items():
            expected = linear_flow(size, one.starts.values, one.ts.values)
            np.testing.assert_allclose(one[name], expected, atol=1e-7)


@pytest.mark.slow
def test_each_label_holds_the_flows_of_its_point(out):
    dataset = xr.load_dataset(out / "results.nc")
    assert dataset.td.dims == ("transform", "h", "seed", "start", "time", "parameter")
    fields = {field.name for field in dataclasses.fields(jaxtd.Comparison)} - {"error"}
    assert fields | {"ok"} <= set(dataset.variables)
    assert dataset.ok.dtype == bool and dataset.ok.all()
    assert dataset.state.values.tolist() == TINY["process"]["states"]
    assert_flows_are_right(dataset)
    starts = jaxtd.experiment_setting(tiny(seed=3)).starts
    np.testing.assert_array_equal(dataset.starts.sel(seed=3)[0, 0], starts)


@pytest.mark.slow
def test_the_file_says_how_it_was_made_without_jaxtd(out):
    with h5py.File(out / "results.nc") as file:
        attributes = dict(file.attrs)
    assert np.ravel(attributes["format_version"]).tolist() == [1]
    assert attributes["seeds"].tolist() == [3, 1]
    assert "jax " in attributes["versions"] and attributes["device"]
    again = jaxtd.read_experiment(json.loads(attributes["experiment"]))
    assert again == jaxtd.read_experiment(tiny(sweep=TINY["sweep"] | {"seed": [3, 1]}))


@pytest.mark.slow
def test_the_summary_has_a_row_for_each_piece_and_the_orders_in_h(out):
    results, table = jaxtd.load_results(out), pd.read_csv(out / "summary.csv")
    assert list(zip(table.h, table.seed, strict=True))[:3] == [(0.02, 3), (0.02, 1), (0.01, 3)]
    np.testing.assert_allclose(table.gain, np.median(results.dataset.gain, axis=-1).ravel())
    assert table.finished.tolist() == [2] * 6
    slopes = repr(results).splitlines()[-1].replace(",", "").split()
    assert [float(slopes[-4]), float(slopes[-1])] == pytest.approx([1, 2], abs=0.1)


@pytest.mark.slow
def test_a_saved_transformation_gives_the_stored_z(out):
    td, starts, _ = jaxtd.experiment_setting(tiny(seed=3), h=0.01)
    transform = jaxtd.load_transform(out / "transforms" / "exact,h=0.01,seed=3.npz", td)
    stored = jaxtd.load_results(out).dataset.transformed.sel(h=0.01, seed=3)[0, :, 0]
    np.testing.assert_allclose(starts + transform(starts), stored, atol=1e-12)


def test_a_file_of_the_first_format_still_opens():
    results = jaxtd.load_results(STORED)
    assert_flows_are_right(results.dataset)
    assert len(results.table) == 6 and not results.failures


@pytest.mark.slow
def test_other_files_are_refused_with_the_cause(tmp_path, out):
    stored = xr.load_dataset(STORED)
    stored.assign_attrs(format_version=2).to_netcdf(tmp_path / "newer.nc", engine="h5netcdf")
    stored.drop_attrs().to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    (tmp_path / "cut.nc").write_bytes(STORED.read_bytes()[:2000])
    stored.drop_vars("gain").to_netcdf(tmp_path / "part.nc", engine="h5netcdf")
    causes = {"newer.nc": "Upgrade", "other.nc": "does not hold", "cut.nc": "damaged"}
    causes["part.nc"] = "lacks the variables"
    for name, cause in (causes | {next((out / "pieces").iterdir()): "one piece"}).items():
        with pytest.raises(ValueError, match=cause):
            jaxtd.load_results(tmp_path / name)


def test_a_huge_declared_axis_is_refused_before_it_is_loaded(tmp_path):
    with h5netcdf.File(tmp_path / "results.nc", "w") as file:
        file.attrs.update(format="jaxtd results", format_version=1)
        file.dimensions["h"] = 2**45
        file.create_variable("h", ("h",), h5py.string_dtype(), chunks=(8,))
    with pytest.raises(MemoryError, match="Read it in parts"):
        jaxtd.load_results(tmp_path)


@pytest.mark.slow
def test_awkward_labels_and_messages_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels, message = ["007", "NA", "@../a\\\n'"], "a\r=1+1"
    (tmp_path / "own.py").write_text(f"def fail(td): raise ValueError({message!r})")
    failing = {"nan": {"kind": "function", "function": "own:fail"}}
    tables = tiny(process=TINY["process"] | {"states": labels}, sweep={})
    tables["transforms"] |= failing
    assert (
        jaxtd.run_experiment(tables, "out", figures=False).dataset.state.values.tolist() == labels
    )
    with open("out/summary.csv", newline="", encoding="utf-8") as file:
        _, row = csv.DictReader(file)
    assert (row["transform"], row["failure"]) == ("nan", f"ValueError (own.py, line 1): {message}")


@pytest.mark.slow
def test_new_numbers_in_a_sweep_compile_nothing(out, tmp_path):
    sweep = {"h": [0.03, 0.04], "discount": [0.5, 0.6], "seed": [8]}
    with compilations() as seen:
        jaxtd.run_experiment(tiny(sweep=sweep), tmp_path, figures=False)
    assert not seen


@pytest.mark.slow
def test_starts_that_fail_are_counted_and_fail_no_piece(tmp_path):
    tables = tiny(solver={"method": "explicit", "max_steps": 1}, keep={"trajectories": False})
    results = jaxtd.run_experiment(tables | {"sweep": {}}, tmp_path, figures=False)
    assert not results.failures and "td" not in results.dataset
    assert results.table.step_limit.tolist() == [2] and results.table.distance.isna().all()
    assert "2 starts, 2 step limit" in repr(results)


@pytest.mark.slow
def test_pieces_of_different_widths_are_padded(out):
    value, learned = {"kind": "mlp", "features": {"kind": "one-hot"}}, {"a": {"kind": "learned"}}
    experiment = jaxtd.read_experiment(
        tiny(value=value, transforms=learned, sweep={"width": [1, 2]})
    )
    wide = xr.load_dataset(next((out / "pieces").iterdir()))
    joined = join(experiment, {"a,width=1": wide.isel(parameter=[0]), "a,width=2": wide}, {})
    np.testing.assert_array_equal(joined.td.sel(width=2)[0], wide.td)
    np.testing.assert_array_equal(joined.td.sel(width=1)[0], wide.td * [1, np.nan])


def test_results_too_large_for_one_file_are_refused_before_any_solve(tmp_path):
    tables = tiny(times={"horizon": 1, "count": 2**20})
    tables["starts"]["count"] = 2**16
    with pytest.raises(MemoryError, match="trajectories = false"):
        jaxtd.run_experiment(tables, tmp_path)


@pytest.mark.slow
def test_a_transformation_learned_on_trajectories_is_saved_and_drawn(tmp_path, monkeypatch):
    save_only(monkeypatch, "training-default")
    learned = {"kind": "learned", "effort": 0.02, "settings": {"context_width": 16, "depth": 1}}
    tables = tiny(transforms={"default": learned}, td={"h": 0.02})
    tables |= {"sweep": {}, "keep": {"trajectories": False}}
    tables["starts"]["training"] = 64
    one = jaxtd.run_experiment(tables, tmp_path).dataset.sel(transform="default")
    td, starts, ts = jaxtd.experiment_setting(tables)
    transform = jaxtd.load_transform(tmp_path / "transforms" / "default.npz", td)
    assert one.objective == "trajectories" and one.report == str(transform.report)
    np.testing.assert_allclose(
        jaxtd.compare(td, transform, starts, ts, remainder=False).gain, one.gain
    )
    assert (tmp_path / "figures" / "training-default.pdf").is_file()


@pytest.mark.slow
def test_figures_show_the_first_point_at_which_the_flows_differ(tmp_path, monkeypatch):
    save_only(monkeypatch, "distance,h=0.0", "distance,h=0.01")
    jaxtd.run_experiment(tiny(sweep={"h": [0, 0.01]}, keep={"trajectories": False}), tmp_path)
    assert [path.name for path in tmp_path.glob("figures/distance*.png")] == ["distance,h=0.01.png"]
