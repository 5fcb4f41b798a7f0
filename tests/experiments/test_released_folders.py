"""Folders of the first release, which has no checksum trailers and other defaults.

`plain` is finished, and the others lack their second piece. `plain` and `given` read one log, with
an affine T and a function. `ended` has a done column, which that release ignored. The model of
`scaled` has an array under `stop_gradient`, which was then part of θ.
"""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import jaxtd
from jaxtd.experiments import construction
from jaxtd.experiments.identity import with_earlier_defaults
from jaxtd.experiments.schema import Table
from tests.experiments.tiny import contents, flip

pytestmark = pytest.mark.filterwarnings("ignore::jaxtd.ReadingNote")
FIRST, SECOND = (Path(f"plain/pieces/exact,h={h}.nc") for h in (0.02, 0.01))


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).parent / "stored" / "folders-1.zip") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def run(name):
    return jaxtd.run_experiment(f"{name}.toml", name, figures=False).dataset


def assert_ends_as(released):
    resumed = run("plain")
    for name in ("td", "gain", "residual", "parameter_count", "true_values"):
        xr.testing.assert_allclose(resumed[name], released[name], rtol=1e-6, atol=1e-12)
    assert json.loads(resumed.experiment) == json.loads(released.experiment)
    td = jaxtd.experiment_setting("plain.toml").td
    assert jaxtd.load_transform("plain/transforms/exact,h=0.02.npz", td).report.h == 0.02


@pytest.mark.slow
@pytest.mark.parametrize("missing", [[], [SECOND, "plain/results.nc"]])
def test_a_folder_opens_and_resumes_with_the_defaults_that_it_began_with(missing):
    released = jaxtd.load_results("plain").dataset
    for path in missing:
        Path(path).unlink()
    before = contents(Path("plain"))
    assert_ends_as(released)
    after = contents(Path("plain"))
    assert all(after[path] == before[path] for path in (FIRST, Path("plain/experiment.json")))


@pytest.mark.slow
def test_a_released_folder_grows_twice_and_keeps_the_version_of_each_piece():
    released, before = jaxtd.load_results("plain").dataset, contents(Path("plain/pieces"))
    for hs in ([0.02], [0.01, 0.03]):
        experiment = jaxtd.read_experiment("plain.toml", {"sweep.h": hs, "sweep.seed": [0]})
        grown = jaxtd.run_experiment(experiment, "plain", figures=False).dataset
    after = contents(Path("plain/pieces"))
    assert before.items() < after.items() and len(after) == 3
    old = grown.sel(h=0.01, seed=0)
    np.testing.assert_array_equal(old.td, released.td.sel(h=0.01))
    assert old.version == released.versions


@pytest.mark.slow
def test_a_study_of_rules_in_the_first_format_opens_and_is_finished():
    with zipfile.ZipFile(Path(__file__).parent / "stored" / "rules-1.zip") as archive:
        archive.extractall()
    table = jaxtd.load_results("rules").table.set_index("rule")
    assert table.value_error["tdc,ratio=10.0"] == pytest.approx(1.935465, rel=1e-6)
    assert jaxtd.plan_experiment("rules.toml", "rules").done == {"tdc,ratio=10.0": True}


@pytest.mark.slow
def test_a_folder_without_a_saved_transformation_resumes():
    before = contents(Path("given/pieces"))
    np.testing.assert_allclose(run("given").gain, np.ones((1, 2, 2)), rtol=1e-6)
    assert before.items() < contents(Path("given/pieces")).items()


def test_changed_defaults_and_new_keys_make_no_other_experiment():
    class Later(Table):
        rtol: float = 1e-9
        atol: float | None = None
        novelty: int = 3

    old = {"rtol": 1e-8, "atol": 1e-10}
    assert with_earlier_defaults(Later(), old) == {"rtol": 1e-8, "novelty": 3}
    assert with_earlier_defaults(Later(rtol=1e-9), old)["rtol"] == 1e-9
    assert with_earlier_defaults(Later(), old | {"rtol": 1e-5})["rtol"] == 1e-9


def test_a_tolerance_that_the_user_sets_is_not_taken_for_an_old_default():
    with open("plain.toml", "a") as file:
        file.write("[solver]\natol = 1e-12")
    with pytest.raises(FileExistsError, match=r"differs in solver\.atol"):
        run("plain")


@pytest.mark.slow
@pytest.mark.parametrize("scalar", ["h", "residual", "parameter_count"])
def test_a_piece_with_a_damaged_scalar_is_computed_again(scalar):
    released = jaxtd.load_results("plain").dataset
    with h5py.File(FIRST) as file:
        flip_at = file[scalar].id.get_offset() + 6
    flip(FIRST, flip_at)
    damaged = FIRST.read_bytes()
    assert_ends_as(released)
    assert FIRST.read_bytes() != damaged


@pytest.mark.slow
def test_a_cut_transformation_is_made_again():
    released, path = jaxtd.load_results("plain").dataset, Path("plain/transforms/exact,h=0.02.npz")
    path.write_bytes(path.read_bytes()[:-100])
    assert_ends_as(released)


def test_damage_to_the_index_of_an_arrays_chunks_is_refused():
    path = Path("plain/results.nc")
    with h5py.File(path) as file:
        address = file["gain"].id.get_chunk_info(0).byte_offset
    whole = path.read_bytes()
    # Before a chunk's address come its size, the filters that it skips, and four coordinates.
    entry = whole.index(address.to_bytes(8, "little"))
    for at in (entry - 36, entry - 32, entry - 8):
        path.write_bytes(whole)
        flip(path, at)
        with pytest.raises(ValueError, match="damaged"):
            jaxtd.load_results(path)


def assert_refused(name, cause, grown=None):
    before = contents(Path(name))
    with pytest.raises(FileExistsError, match=f"another problem.*exact,h=0.02, {cause}"):
        jaxtd.run_experiment(jaxtd.read_experiment(f"{name}.toml", grown), name, figures=False)
    assert contents(Path(name)) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [("ended", "the process has other"), ("scaled", "θ has 4 parameters, and now it has 2")],
)
def test_a_folder_is_never_completed_with_another_problem(name, cause):
    assert_refused(name, cause)


@pytest.mark.parametrize("hs", [[0.02, 0.03], [0.03]])
def test_a_file_that_is_now_read_differently_is_named_and_its_folder_does_not_grow(hs):
    assert_refused("ended", ".*reads ended.csv differently", {"sweep.h": hs})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "table", "key"),
    [("scaled", "[value]", "trainable = true"), ("plain", "[process]", 'reward_on = "arriving"')],
)
def test_a_key_that_gives_the_old_problem_back_lets_the_folder_resume(name, table, key):
    file, before = Path(f"{name}.toml"), contents(Path(name, "pieces"))
    file.write_text(file.read_text().replace(table, f"{table}\n{key}"))
    assert run(name).ok.all() and before.items() <= contents(Path(name)).items()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cause"), [("plain", "T does not fit"), ("given", "the flows")])
def test_other_weights_with_the_same_true_values_are_another_problem(monkeypatch, name, cause):
    monkeypatch.setattr(
        construction, "TD", lambda *parts: jaxtd.TD(*parts, weights=[0.3, 0.3, 0.4])
    )
    assert_refused(name, cause)
