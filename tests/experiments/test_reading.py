import inspect
import re

import numpy as np
import pytest

import jaxtd
from jaxtd.experiments import schema
from jaxtd.experiments.bundled import bundled_names
from tests.experiments.tiny import TOML, tiny

GARNET = {"kind": "garnet", "n": 4}
RAW = {"kind": "raw", "matrix": [[1]], "true_values": [0]}
MLP = {"kind": "mlp", "features": {"kind": "one-hot"}}
LEARNED = {"a": {"kind": "learned"}}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"swep": {}}, "unknown key 'swep'. Did you mean 'sweep'?"),
        ({"times": {"horizen": 1}}, "times: unknown key 'horizen'. Did you mean 'horizon'?"),
        ({"times": {}}, "times.horizon: this key is required"),
        ({"times": 3}, "times: must be a table, not 3"),
        ({"times": {"horizon": "5"}}, "times.horizon: should be a valid number, not '5'"),
        ({"times": {"horizon": float("inf")}}, "times.horizon: should be a finite number"),
        ({"process": GARNET | {"discont": 1}}, "process: unknown key 'discont'. Did you mean 'dis"),
        ({"process": GARNET | {"discount": 1.5}}, "process.discount: should be less than or equal"),
        ({"process": {"kind": "garnett"}}, "unknown kind 'garnett'. Did you mean 'garnet'?"),
        ({"process": {"n": 4}}, "process: this table needs a key kind"),
        ({"process": RAW | {"matrix": [[1], [1, 2]]}}, "process.matrix: its rows must be equally"),
        ({"process": {"kind": "matrix", "path": "absent.csv"}}, "process.path: there is no file"),
        ({"process": {"kind": "function", "function": "a.py"}}, "process.function: 'a.py' must"),
        ({"process": {"kind": "function"}}, "process.function: this key is required"),
        ({"value": MLP | {"activation": "tahn"}}, "value.activation: 'tahn' is unknown. Did you"),
        ({"value": MLP | {"features": {"kind": "grid"}}}, "value.features.shape: this key is req"),
        ({"value": MLP}, "transforms.exact: an affine T needs a tabular or linear value"),
        ({"starts": {"kind": "fresh"}}, "starts: a 'linear' value has no initialisation"),
        ({"starts": {"kind": "given", "rows": [[0]]}, "transforms": LEARNED}, "none are left to"),
        ({"transforms": {"kind": "affine"}}, "as in [transforms.default]"),
        ({"transforms": {"../up": {"kind": "affine"}}}, "'../up' names files"),
        ({"sweep": {"h": [0.1, -1]}}, "sweep.h[1]: should be greater than or equal to 0, not -1"),
        ({"sweep": {"h": [0.1, 0.1]}}, "sweep: h must list one value or more, and none of them"),
        ({"sweep": {"gamma": [0.5]}}, "unknown key 'gamma'. Did you mean 'discount'?"),
        ({"td": {"lambda": 0.5}}, "unknown key 'lambda'. Did you mean 'trace'?"),
        ({"td": {"steps": 2}, "sweep": {"trace": [0, 0.5]}}, "would meet in one piece"),
        ({"process": RAW, "sweep": {"steps": [1, 2]}}, "need a Markov chain"),
        ({"sweep": {"width": [4]}}, "sweep.width: a 'linear' value has no width"),
        ({"process": RAW, "sweep": {"discount": [0.5]}}, "a 'raw' process has no discount"),
        ({"sweep": {"h": np.arange(200.0), "seed": np.arange(99)}}, "19,800 pieces, and the limit"),
    ],
)
def test_a_mistake_names_its_key_and_the_way_out(tables, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        jaxtd.read_experiment(tiny(**tables))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"seed = 0\n[times\n", "line 2"),
        (b"\xff\xfes\x00", "UTF-8"),
        (b"a = " + b"[" * 5000, "not TOML"),
        (b"#" * (2**20 + 1), "may have 1,048,576"),
        (b"", "process: this key is required"),
    ],
    ids=["syntax", "encoding", "nesting", "size", "empty"],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, contents, message):
    (tmp_path / "a.toml").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        jaxtd.read_experiment(tmp_path / "a.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_bytes(TOML.encode())
    (tmp_path / "b.toml").write_bytes(TOML.replace("\n", "\r\n").encode("utf-8-sig"))
    assert jaxtd.read_experiment(tmp_path / "a.toml") == jaxtd.read_experiment(tmp_path / "b.toml")


def test_a_misspelt_bundled_name_gets_the_nearest():
    with pytest.raises(FileNotFoundError, match="Did you mean 'frozen-lake'"):
        jaxtd.read_experiment("frozenlake")


def test_the_bundled_experiments_are_valid():
    counts = {name: jaxtd.read_experiment(name).piece_count() for name in bundled_names()}
    assert counts.keys() >= {"example-4-1", "frozen-lake", "h-sweep", "gpu-sweep"}
    assert counts["frozen-lake"] == 2


@pytest.mark.parametrize(
    ("table", "reader"), [(schema.MatrixFile, "read_matrix"), (schema.LogFile, "read_log")]
)
def test_a_file_table_has_every_argument_of_its_reader(table, reader):
    arguments = inspect.signature(getattr(jaxtd, reader)).parameters
    assert table.model_fields.keys() - {"kind"} == arguments.keys()
