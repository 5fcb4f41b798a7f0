import errno
import os
import shutil

import numpy as np
import pytest
import xarray as xr

import jaxtd
from tests.experiments.tiny import MODULE, TOML, contents, flip, tiny, write_tiny


def run(experiment, out, **options):
    return jaxtd.run_experiment(experiment, out, figures=False, **options)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(write_tiny(folder), folder / "out")
    return folder / "out"


@pytest.fixture
def file(tmp_path):
    return write_tiny(tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def assert_resumes(file, out, unbroken, saved):
    before = contents(out / "pieces")
    assert len(before) == saved
    xr.testing.assert_identical(run(file, out).dataset, jaxtd.load_results(unbroken).dataset)
    assert before.items() <= contents(out).items()


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["SIGINT", "cut short", "caught"])
@pytest.mark.usefixtures("ctrl_c")
def test_an_interrupted_piece_is_not_stored(file, out, unbroken, monkeypatch, trouble):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("TROUBLE", trouble)
        run(file, out)
    assert len(contents(out / "transforms")) == 1
    assert_resumes(file, out, unbroken, saved=1)


@pytest.mark.slow
@pytest.mark.parametrize(("writes", "saved"), [(3, 1), (7, 3)])
def test_a_full_disk_ends_the_run_and_loses_nothing(
    file, out, unbroken, monkeypatch, writes, saved
):
    room = iter(range(writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="again to carry on"):
        patch.setattr(os, "fsync", fsync)
        run(file, out)
    assert not (out / "results.nc").exists()
    assert_resumes(file, out, unbroken, saved)


@pytest.mark.slow
def test_a_failed_piece_stops_no_other_and_is_tried_again(file, out, unbroken, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "raise")
        results = run(file, out)
        with pytest.raises(ArithmeticError):
            run(file, out, keep_going=False)
    assert results.failures == {"own,h=0.01": "ArithmeticError (own.py, line 9): no luck"}
    assert results.table.finished.tolist() == [2, 0, 2]
    assert results.dataset.gain.sel(h=0.01).isnull().all()
    assert_resumes(file, out, unbroken, saved=2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_one_wrong_bit_anywhere_in_each_kind_of_file_is_repaired(file, out, unbroken, seed):
    shutil.copytree(unbroken, out)
    # The piece and the T belong to different points, so neither repair hides the other.
    names = ["pieces/own,h=0.01.nc", "transforms/own,h=0.02.npz", "results.nc", "experiment.json"]
    paths, rng = [out / name for name in names], np.random.default_rng(seed)
    for path in paths:
        flip(path, rng.integers(path.stat().st_size), bit=4)
    damaged = {path: path.read_bytes() for path in paths}
    xr.testing.assert_identical(run(file, out).dataset, jaxtd.load_results(unbroken).dataset)
    assert [path for path in paths if path.read_bytes() == damaged[path]] == []


@pytest.mark.slow
def test_any_damage_to_the_results_is_refused(unbroken, tmp_path):
    whole, path = (unbroken / "results.nc").read_bytes(), tmp_path / "results.nc"
    places = [*np.random.default_rng(0).integers(len(whole), size=200), *range(-50, 50)]
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at:][1:] for at in places)
    for damaged in [*flipped, whole[:-1], whole[:-4096] + bytes(4096), whole + b"\0", b""]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            jaxtd.load_results(path)


@pytest.mark.slow
def test_results_that_xarray_saved_again_still_open(unbroken, tmp_path):
    xr.load_dataset(unbroken / "results.nc").isel(h=[0]).to_netcdf(tmp_path / "results.nc")
    assert len(jaxtd.load_results(tmp_path).table) == 1


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(file, out, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with pytest.raises(OSError, match="has no file locks"):
        run(file, out)


@pytest.mark.slow
def test_damaged_pieces_are_computed_again_and_scraps_removed(file, out, unbroken):
    shutil.copytree(unbroken, out)
    piece, scrap = out / "pieces" / "own,h=0.01.nc", out / "pieces" / f".{'0' * 32}.nc"
    piece.write_bytes(piece.read_bytes()[:5000])
    scrap.write_bytes(b"half")
    (out / "transforms" / "own,h=0.02.npz").unlink()
    xr.testing.assert_identical(run(file, out).dataset, jaxtd.load_results(unbroken).dataset)
    assert len(contents(out / "transforms")) == 3 and not scrap.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("tiny.toml", TOML.replace("horizon = 5", "horizon = 6"), "differs in times.horizon"),
        ("own.py", MODULE + "changed = True", "differs in the contents of own:transform"),
    ],
    ids=["key", "module"],
)
def test_another_experiment_never_touches_the_folder(file, out, unbroken, name, text, cause):
    shutil.copytree(unbroken, out)
    before = contents(out)
    file.with_name(name).write_text(text)
    with pytest.raises(FileExistsError, match=cause):
        run(file, out)
    assert contents(out) == before


@pytest.mark.slow
def test_comments_and_spelt_out_defaults_make_no_other_experiment(file, out, unbroken):
    shutil.copytree(unbroken, out)
    file.write_text("seed = 0  # as before\n" + TOML.replace("horizon = 5", "horizon = 5.0"))
    assert_resumes(file, out, unbroken, saved=3)


@pytest.mark.slow
def test_a_piece_copied_from_elsewhere_is_not_mixed_in(file, out, unbroken):
    shutil.copytree(unbroken, out)
    shutil.copy(out / "pieces" / "own,h=0.02.nc", out / "pieces" / "own,h=0.01.nc")
    with pytest.raises(FileExistsError, match="another experiment or piece"):
        run(file, out)


@pytest.mark.parametrize("name", ["results.nc", "experiment.json", "figures/distance.png"])
def test_a_users_own_files_are_never_overwritten(file, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("[]")
    with pytest.raises(FileExistsError, match="nothing was written"):
        run(file, out)
    assert list(contents(out)) == [out / name] and (out / name).read_text() == "[]"


@pytest.mark.slow
def test_an_experiment_that_left_no_result_gives_way_to_its_correction(out):
    tables = tiny(sweep={})
    tables["process"]["discount"] = 1
    with pytest.raises(RuntimeError, match=r"No piece finished\.\nFailed, exact: ValueError: With"):
        run(tables, out)
    assert run(tiny(sweep={}), out).dataset.ok.all()


def test_a_second_run_cannot_enter_a_folder_in_use(file, out):
    second = f"def transform(td): jaxtd.run_experiment({str(file)!r}, {str(out)!r})"
    file.with_name("own.py").write_text(MODULE + second)
    with pytest.raises(RuntimeError, match="Another run is writing"):
        run(file, out, keep_going=False)
