"""A sweep uses one version of each of its files, and records the hash of that version."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import jaxtd
from jaxtd.experiments import input_files
from tests.experiments.tiny import FEATURES, contents, tiny

CHAIN = ",a,b,c\na,.2,.8,0\nb,0,.3,.7\nc,.6,.1,.3\n"
# Its T, which the first piece asks for, saves both files anew or deletes them.
MODULE = f"""
import pathlib, jaxtd
def features(process): return {FEATURES}
def transform(td):
    for path in (pathlib.Path(__file__), pathlib.Path("p.csv")):
        if path.exists():
            CHANGE
    return jaxtd.affine_transform(td)
"""
EDIT = 'path.write_text(path.read_text().replace(".2,.8", ".8,.2").replace("[1.0,", "[9.0,"))'


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    tables = tiny(sweep={"discount": [0.9, 0.5]})
    return jaxtd.run_experiment(tables, tmp_path_factory.mktemp("plain"), figures=False).dataset


@pytest.mark.slow
@pytest.mark.parametrize("change", [EDIT, "path.unlink()"], ids=["saved", "deleted"])
@pytest.mark.parametrize("module", ["own", "inputs_package.own"])
def test_files_that_change_during_a_sweep_do_not_change_it(
    tmp_path, monkeypatch, module, change, expected
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    source = MODULE.replace("CHANGE", change).encode()
    Path("inputs_package").mkdir()
    Path(module.replace(".", "/") + ".py").write_bytes(source)
    Path("p.csv").write_bytes(CHAIN.encode())
    tables = tiny(
        process={"kind": "matrix", "path": "p.csv", "rewards": [1, 0, -2]},
        transforms={"exact": {"kind": "function", "function": f"{module}:transform"}},
        sweep={"discount": [0.9, 0.5]},
    )
    tables["value"]["features"] = {"kind": "function", "function": f"{module}:features"}
    found = jaxtd.run_experiment(tables, "out", figures=False).dataset
    np.testing.assert_allclose(found.td, expected.td, atol=1e-12)
    digests = {hashlib.sha256(used).hexdigest() for used in (source, CHAIN.encode())}
    assert set(json.loads(found.inputs).values()) == digests


@pytest.mark.slow
def test_a_release_that_edits_one_of_jaxtds_own_modules_still_resumes(tmp_path, monkeypatch):
    own = {"kind": "function", "function": "jaxtd.transforms.affine:affine_transform"}
    tables, read = tiny(transforms={"exact": own}, sweep={}), input_files._read
    with monkeypatch.context() as patch:
        patch.setattr(input_files, "_read", lambda path: read(path)._replace(digest="earlier"))
        jaxtd.run_experiment(tables, tmp_path, figures=False)
    pieces = contents(tmp_path / "pieces")
    assert jaxtd.run_experiment(tables, tmp_path, figures=False).dataset.ok.all()
    assert contents(tmp_path / "pieces") == pieces


def test_a_readers_message_names_the_users_file(tmp_path):
    (path := tmp_path / "p.csv").write_text(CHAIN.replace(".8", "-.8"))
    with pytest.raises(ValueError, match=r"p\.csv: "):
        jaxtd.experiment_setting(tiny(process={"kind": "matrix", "path": str(path)}))


@pytest.mark.slow
def test_a_change_in_what_a_module_reads_for_itself_is_noticed_on_resuming(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text("import numpy\ndef features(_): return numpy.load('rows.npy')")
    tables = tiny(sweep={})
    tables["value"]["features"] = {"kind": "function", "function": "own:features"}
    np.save("rows.npy", FEATURES)
    jaxtd.run_experiment(tables, "out", figures=False)
    np.save("rows.npy", FEATURES[::-1])
    with pytest.raises(FileExistsError, match="another problem"):
        jaxtd.run_experiment(tables, "out", figures=False)
