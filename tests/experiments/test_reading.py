import dataclasses
import inspect
import re

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxtd
from jaxtd.experiments import schema
from jaxtd.experiments.bundled import bundled_names
from tests.experiments.mistakes import LEARNED, MISTAKES, MLP
from tests.experiments.tiny import TOML, tiny, write_tiny


@pytest.mark.parametrize(("tables", "message"), MISTAKES)
def test_a_mistake_names_its_key_and_the_way_out(tables, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        jaxtd.read_experiment(tiny(**tables))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"seed = 0\n[times\n", "line 2"),
        (b"\xff\xfes\x00", "UTF-8"),
        (b"a = " + b"[" * 5000, "not TOML"),
        (b"a" + b' . "b".c' * 20_000 + b" = 1", "more than 32 parts"),
        (b"#" * (2**20 + 1), "may have 1,048,576"),
        (b"", "process: this key is required"),
    ],
    ids=["syntax", "encoding", "nesting", "dotted", "size", "empty"],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, contents, message):
    (tmp_path / "a.toml").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        jaxtd.read_experiment(tmp_path / "a.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    plain = jaxtd.read_experiment(write_tiny(tmp_path))
    (tmp_path / "b.toml").write_bytes(TOML.replace("\n", "\r\n").encode("utf-8-sig"))
    assert plain == jaxtd.read_experiment(tmp_path / "b.toml")


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_the_parameters_counted_ahead_are_those_of_the_network(depth):
    model = eqx.filter_eval_shape(eqx.nn.MLP, 3, "scalar", 16, depth, key=jax.random.key(0))
    size = sum(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(model))
    starts = {"kind": "nearby", "centre": np.arange(size + 1)}
    with pytest.raises(ValueError, match=f"there are {size} parameters"):
        jaxtd.read_experiment(tiny(value=MLP | {"depth": depth}, starts=starts, transforms=LEARNED))


def test_the_table_of_learning_settings_has_the_fields_and_defaults_of_the_class():
    assert schema.LearningSettings().model_dump() == dataclasses.asdict(jaxtd.LearningSettings())


def test_a_learning_setting_swept_through_its_default_keeps_that_piece():
    plain = jaxtd.read_experiment(tiny(transforms=LEARNED, sweep={}))
    swept = jaxtd.read_experiment(plain, {"sweep.transforms.a.settings.depth": [1, 2]})
    first, second = map(swept.settings, swept.pieces())
    assert second == plain.settings(plain.pieces()[0])
    assert first["transforms"]["a"]["settings"] == {"depth": 1}


def test_a_misspelt_bundled_name_gets_the_nearest():
    with pytest.raises(FileNotFoundError, match="Did you mean 'frozen-lake'"):
        jaxtd.read_experiment("frozenlake")


def test_the_bundled_experiments_are_valid():
    counts = {name: jaxtd.read_experiment(name).piece_count() for name in bundled_names()}
    assert counts.keys() >= {"example-4-1", "frozen-lake", "h-sweep", "gpu-sweep"}
    assert counts["baird"] == 6 and counts["four-rooms"] == 1
    assert counts["frozen-lake"] == 2


@pytest.mark.parametrize(
    ("table", "reader"), [(schema.MatrixFile, "read_matrix"), (schema.LogFile, "read_log")]
)
def test_a_file_table_has_every_argument_of_its_reader(table, reader):
    arguments = inspect.signature(getattr(jaxtd, reader)).parameters
    assert table.model_fields.keys() - {"kind"} == arguments.keys()
