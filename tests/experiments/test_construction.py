import numpy as np
import pytest

import jaxtd
from jaxtd.experiments.construction import draw_starts
from tests.experiments.tiny import TRANSITIONS, tiny

LEARNED = {"a": {"kind": "learned"}}
MLP = {"kind": "mlp", "features": {"kind": "one-hot"}, "width": 2}
TABULAR = {"kind": "tabular"}


def setting(point=None, **tables):
    return jaxtd.experiment_setting(tiny(**{"sweep": {}} | tables), **point or {})


@pytest.mark.slow
@pytest.mark.parametrize(
    "starts", [{"kind": "nearby"}, {"kind": "fresh"}, {"kind": "uniform", "low": 0, "high": 1}]
)
def test_no_start_that_judges_a_transformation_trains_it(starts):
    tables = tiny(value=MLP, transforms=LEARNED, starts=starts | {"count": 8, "training": 8})
    experiment = jaxtd.read_experiment(tables)
    td, judged, _ = jaxtd.experiment_setting(experiment)
    trained = draw_starts(experiment, td.value, training=True)
    assert judged.shape == trained.shape == (8, 11)
    assert not np.isin(judged, trained).any()


@pytest.mark.slow
def test_each_key_of_a_sweep_reaches_the_problem():
    sweep = {"discount": [0.9, 0.5], "trace": [0, 0.25], "width": [1, 2]}
    point = {"discount": 0.5, "trace": 0.25, "width": 2}
    td = setting(point, value=MLP, transforms=LEARNED, sweep=sweep).td
    p, stationary = np.array(TRANSITIONS), np.asarray(td.process.chain.stationary)
    expected = np.diag(stationary) @ np.linalg.solve(np.eye(3) - 0.125 * p, np.eye(3) - 0.5 * p)
    np.testing.assert_allclose(td.process.matrix, expected, atol=1e-14)
    assert td.value.size == 11
    with pytest.raises(ValueError, match="width = 3 is not in the experiment's sweep"):
        setting({"width": 3}, value=MLP, transforms=LEARNED, sweep=sweep)


def test_only_the_seed_changes_what_is_drawn():
    def drawn(h, seed, /, **own):
        process, sweep = {"kind": "garnet", "n": 3, **own}, {"h": [0.1, 0.2], "seed": [0, 1]}
        td, starts, _ = setting({"h": h, "seed": seed}, process=process, sweep=sweep)
        return td.process.true_values.tolist(), starts.tolist()

    assert drawn(0.1, 0) == drawn(0.2, 0)
    assert all(a != b for a, b in zip(drawn(0.1, 0), drawn(0.1, 1), strict=True))
    assert drawn(0.1, 0, seed=7)[0] == drawn(0.1, 1, seed=7)[0]


@pytest.mark.slow
def test_frozen_lake_is_gymnasiums_table_on_rows_and_columns():
    td, starts, ts = jaxtd.experiment_setting("frozen-lake")
    assert float(td.process.true_values[0]) == pytest.approx(0.012356, abs=1e-6)
    np.testing.assert_allclose(td.value.features[7], [-1 / 3, 1])
    assert starts.shape[1] == 65
    np.testing.assert_allclose(ts, np.r_[0, np.geomspace(0.3, 300, 31)])


@pytest.mark.parametrize(
    ("process", "values"),
    [
        ({"kind": "random-walk", "n": 3}, [0, 0.25, 0.5, 0.75, 0]),
        ({"kind": "ring", "n": 2, "forward": 1, "discount": 0.5}, [4 / 3, 2 / 3]),
        ({"kind": "matrix", "path": "p.csv", "rewards": {"b": 0, "a": 1}}, [1 / 0.19, 0.9 / 0.19]),
        ({"kind": "log", "path": "log.csv", "state": "s", "rare": 0}, [0, 0]),
        ({"kind": "function", "function": "own:chain", "options": {"pay": 3}, "discount": 0}, [3]),
        (
            {"kind": "chain", "transitions": [[0.5, 0.5], [0.3, 0]], "rewards": [1, 0]}
            | {"discount": 1, "states": ["go", "end"], "terminal": ["end"]},
            [2, 0],
        ),
    ],
)
def test_each_kind_of_process_has_its_known_values(tmp_path, monkeypatch, process, values):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_text(",a,b\na,0,1\nb,1,0\n")
    (tmp_path / "log.csv").write_text("s\nx\ny\nx\n")
    (tmp_path / "own.py").write_text(
        "import jaxtd\ndef chain(pay, discount):\n    return jaxtd.MRP([[1]], [pay], discount)"
    )
    starts = {"kind": "given", "rows": [values]}
    td = setting(process=process, value=TABULAR, starts=starts).td
    np.testing.assert_allclose(td.process.true_values, values, atol=1e-12)


def test_a_users_module_is_read_again_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = {"kind": "linear", "features": {"kind": "function", "function": "own:features"}}
    for entry in (1, 2):
        (tmp_path / "own.py").write_text(f"def features(mrp): return [[{entry}, 0]] * 3")
        assert setting(value=value).td.value.features[0, 0] == entry
    value["features"]["function"] = "own:feature"
    with pytest.raises(ValueError, match="Did you mean 'features'"):
        setting(value=value)


def test_a_module_in_a_users_package_may_import_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_package").mkdir()
    (tmp_path / "own_package" / "rows.py").write_text("ROWS = [[7, 0]] * 3")
    (tmp_path / "own_package" / "a.py").write_text("from .rows import ROWS\nf = lambda _: ROWS")
    value = {"kind": "linear", "features": {"kind": "function", "function": "own_package.a:f"}}
    assert setting(value=value).td.value.features[0, 0] == 7


@pytest.mark.slow
def test_a_users_own_network_gets_the_swept_width(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(
        "import equinox as eqx, jax\n"
        "class Model(eqx.Module):\n"
        "    weights: jax.Array\n"
        "    def __call__(self, x): return (self.weights @ x).sum()\n"
        "def make(key, width): return Model(jax.random.normal(key, (width, 3)))\n"
    )
    value = {"kind": "network", "function": "own:make", "features": {"kind": "one-hot"}}
    found = setting(value=value, transforms=LEARNED, sweep={"width": [4]})
    assert found.starts.shape == (2, 12)


def test_a_network_too_large_for_memory_is_refused_before_it_is_made():
    with pytest.raises(MemoryError, match="Lower its width or depth"):
        setting(value=MLP | {"width": 2**22, "depth": 9}, transforms=LEARNED)


def test_a_sweep_reads_its_file_once_and_again_when_it_changes(tmp_path):
    path = tmp_path / "chain.csv"
    experiment = {
        "process": {"kind": "matrix", "path": str(path), "rewards": [1, 0]},
        "value": {"kind": "tabular"},
        "starts": {"kind": "given", "rows": [[0, 0]]},
        "times": {"horizon": 1},
        "transforms": {"exact": {"kind": "affine"}},
        "sweep": {"seed": [0, 1]},
    }
    for stay in (0.2, 0.6):
        path.write_text(f"{stay},{1 - stay:.1f}\n0.5,0.5\n")
        first, second = (jaxtd.experiment_setting(experiment, seed=i).td.process for i in (0, 1))
        assert first is second
        assert first.transitions[0, 0] == pytest.approx(stay)
