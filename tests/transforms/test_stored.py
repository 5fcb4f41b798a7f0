import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd
from jaxtd.transforms.report import History
from jaxtd.transforms.shifts import Affine
from tests import problems
from tests.values import models

STORED = Path(__file__).parent / "stored"


def network_problem(depth=1):
    """Made without random numbers, so that no library's new version changes it."""
    model = eqx.nn.MLP(1, "scalar", 4, depth, jnp.tanh, key=jax.random.key(0))
    chain = jaxtd.MRP([[0.2, 0.8, 0], [0, 0.3, 0.7], [0.6, 0, 0.4]], [1, 0, -2], 0.9)
    return jaxtd.TD(chain, jaxtd.Network(model, [[-1.0], [0.5], [1.0]]))


def test_a_polynomial_of_format_1_opens():
    T = jaxtd.load_transform(STORED / "polynomial-1.npz", problems.example())
    np.testing.assert_allclose(T([-1.0, 3.0]), [0.4, -0.4], atol=1e-10)
    assert (T.report.objective, T.report.held_out) == ("pde", 128)


@pytest.mark.slow
def test_a_network_of_format_1_opens():
    T = jaxtd.load_transform(STORED / "network-1.npz", network_problem())
    saved = [-0.0044538549224069236, -0.005783109517311921, 0.003985397561936333]
    np.testing.assert_allclose(T(np.sin(np.arange(13.0)))[:3], saved, rtol=1e-9)


@pytest.mark.slow
def test_a_network_of_format_2_opens():
    T = jaxtd.load_transform(STORED / "network-2.npz", network_problem(depth=2))
    saved = [-0.010251079099509884, -0.03224127530671444, -0.0635271222681596]
    np.testing.assert_allclose(T(np.sin(np.arange(33.0)))[:3], saved, rtol=1e-9)
    assert T.report.energy_rises == 0.25


@pytest.mark.parametrize(
    ("td", "cause"),
    [
        (problems.example(0.2), "its h is 0.1, and this problem's is 0.2"),
        (jaxtd.TD(problems.example().process, jaxtd.Tabular(2)), "another process or value"),
        (problems.linear(), "2 parameters"),
    ],
)
def test_another_problem_is_refused(td, cause):
    with pytest.raises(ValueError, match=cause):
        jaxtd.load_transform(STORED / "polynomial-1.npz", td)


def rewritten(path, change):
    arrays = dict(np.load(STORED / "polynomial-1.npz"))
    header = json.loads(arrays["description"].tobytes())
    change(header, arrays)
    np.savez(path, **arrays | {"description": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, _: header.update(version=3), "version 3"),
        (lambda header, _: header["parts"]["function"].update({"class": "eval"}), "damaged"),
        (lambda header, _: header["parts"].pop("check"), "damaged"),
        (lambda _, arrays: arrays.update(array_0=np.array([print], object)), "damaged"),
        (lambda header, _: header.update(padding=" " * 2**20), "1 MiB"),
        (lambda header, _: header["parts"].update(report=3), "damaged"),
        (lambda header, _: header["parts"].update(function=3), "damaged"),
        (lambda header, _: header["parts"].update(signature=header["parts"]["check"]), "damaged"),
        (lambda header, _: header["parts"]["report"]["fields"].update(objective="?"), "damaged"),
    ],
)
def test_an_altered_file_is_refused_and_runs_nothing(change, cause, tmp_path):
    rewritten(tmp_path / "T.npz", change)
    with pytest.raises(ValueError, match=cause):
        jaxtd.load_transform(tmp_path / "T.npz", problems.example())


def test_a_changed_byte_is_refused_or_harmless(tmp_path):
    td, path, random = problems.example(), tmp_path / "T.npz", np.random.default_rng(0)
    np.savez_compressed(path, **np.load(STORED / "polynomial-1.npz"))
    whole, refusals = path.read_bytes(), []
    for at in random.integers(len(whole), size=60):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            shift = jaxtd.load_transform(path, td)([-1.0, 3.0])
        except ValueError as error:
            refusals.append(str(error))
        else:
            np.testing.assert_allclose(shift, [0.4, -0.4], atol=1e-10)
    assert all("damaged" in refusal for refusal in refusals)


def test_a_damaged_array_that_numpy_would_read_only_in_part_is_refused(tmp_path):
    path, td = tmp_path / "T.npz", problems.example()
    np.savez(path, **np.load(STORED / "polynomial-1.npz"), long=np.ones(9000))
    path.write_bytes(path.read_bytes().replace(b"(9000,)", b"(1000,)"))
    with pytest.raises(ValueError, match="fails its checksum"):
        jaxtd.load_transform(path, td)


def test_two_tiny_values_of_h_are_told_apart(tmp_path):
    td = problems.example()
    jaxtd.load_transform(STORED / "polynomial-1.npz", td).with_h(1e-12).save(tmp_path / "T")
    jaxtd.load_transform(tmp_path / "T", td.with_h(1e-12))
    with pytest.raises(ValueError, match="its h is 1e-12"):
        jaxtd.load_transform(tmp_path / "T", td.with_h(2e-12))


def test_a_truncated_file_is_refused(tmp_path):
    (tmp_path / "T.npz").write_bytes((STORED / "polynomial-1.npz").read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        jaxtd.load_transform(tmp_path / "T.npz", problems.example())


@pytest.mark.parametrize(
    ("figures", "first_line"),
    [
        ({"gain": 0.9}, "T does not help"),
        ({"gain_in_theta": 0.9}, "T does not help"),
        ({"separation": 0.2}, "collapses"),
        ({"held_out": 128, "failed": 120}, "120 of 128"),
        ({"folds": True}, "not invertible"),
        ({"smallest_stretch": 0}, "not invertible"),
        ({"gain": 0.9, "gain_in_theta": np.nan}, "T does not help"),
        ({"gain_in_theta": np.nan}, "gain in θ is unknown"),
        ({"held_out": 128, "unresolved": 120}, "on the 8 of 128 starts"),
        ({}, "T helps: z is 4 times"),
    ],
)
def test_the_first_line_of_a_report_says_what_is_wrong(figures, first_line):
    good = {"gain": 5, "gain_in_theta": 4, "separation": 0.9, "smallest_stretch": 0.5}
    assert first_line in str(jaxtd.Report("pde", **good | figures)).splitlines()[0]


@pytest.mark.parametrize(
    ("figures", "advice"),
    [
        ({"gain": 2}, None),
        ({"history": History.of([[1, 0.8, 1.1]])}, "more effort"),
        ({"history": History.of([[1, 0.1, 1.1]])}, "more starts"),
        ({"held_out": 8, "failed": 6}, "does not diverge"),
    ],
)
def test_a_report_says_what_to_try_when_t_does_not_help(figures, advice):
    report = jaxtd.Report("trajectories", **{"gain": 1, "gain_in_theta": 2} | figures)
    assert advice in str(report) if advice else report.advice is None


@pytest.mark.slow
def test_a_value_outside_the_image_has_no_inverse():
    T = jaxtd.Transform.made_for(problems.example(), lambda x: x**2, jaxtd.Report("pde"))
    with pytest.raises(ValueError, match="1 of the 2"):
        T.inverse([[2.0, 2.0], [-1.0, 0.0]])


@pytest.mark.slow
def test_a_transformation_of_format_1_opens_though_theta_held_every_array(tmp_path):
    value = jaxtd.Network(models.standardised(), models.FEATURES)
    td = jaxtd.TD(models.chain(), value)
    jaxtd.load_transform(STORED / "every-array-1.npz", td).save(tmp_path / "T")
    T, theta = jaxtd.load_transform(tmp_path / "T", td), value.flatten(models.standardised())
    saved = [0, 0.005193864343926, -0.000936880837516, -0.002644665525349, 0.002818548489734, 0]
    np.testing.assert_allclose(T([100, *theta, 10]), saved, rtol=1e-9)
    np.testing.assert_allclose(T([theta, theta]), [saved[1:5]] * 2, rtol=1e-9)


def test_a_transformation_that_moves_a_fixed_array_needs_the_longer_theta(tmp_path):
    model = eqx.nn.Linear(1, 1, key=jax.random.key(0))
    whole, part = (
        jaxtd.TD(models.chain(), jaxtd.Network(model, [[-1], [0], [2]], trainable=trainable))
        for trainable in (True, lambda array: array.ndim == 1)
    )
    shift = Affine(np.eye(2), np.ones(2))
    jaxtd.Transform.made_for(whole, shift, jaxtd.Report("pde", h=whole.h)).save(tmp_path / "T")
    T = jaxtd.load_transform(tmp_path / "T", part)
    np.testing.assert_allclose(T([1.0, 2.0]), [2, 3])
    with pytest.raises(ValueError, match="trainable=True"):
        jaxtd.compare(part, T, [1.0], [0, 1.0])
