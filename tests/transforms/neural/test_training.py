import equinox as eqx
import jax
import numpy as np
import pytest

import jaxtd
from jaxtd._jax.wrapped import Wrapped
from jaxtd.transforms import methods, shifts
from jaxtd.transforms.neural import objectives
from jaxtd.transforms.neural.model import ShiftModel
from jaxtd.transforms.neural.settings import schedule_for
from jaxtd.transforms.starts import split_region
from tests import problems
from tests.simulation.reference import compilations
from tests.transforms.test_few_parameters import rotated_bowl

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
TS = np.r_[0, np.geomspace(0.03, 30, 31)]
TD, THETA = problems.network(1, states=6, inputs=2, width=4)
STARTS, OTHERS = np.split(np.asarray(jaxtd.nearby_starts(THETA, 288, key=KEY)), [256])
REGION = jaxtd.Trajectories(STARTS, 30)
SMALL = jaxtd.LearningSettings(context_width=32, neuron_width=0, depth=1)


@pytest.fixture(scope="module")
def T():
    return jaxtd.learn_transform(TD, REGION, key=KEY, effort=0.1)


def test_the_default_brings_other_starts_closer_as_its_report_says(T):
    result = jaxtd.compare(TD, T, OTHERS, TS, remainder=False)
    assert min(np.median(result.gain), np.median(result.gain_in_theta)) > 8
    assert T.report.gain == pytest.approx(np.median(result.gain), rel=0.5)
    assert (T.report.objective, T.report.held_out, T.report.failed) == ("trajectories", 32, 0)
    assert str(T.report).startswith("T helps")


def test_trajectories_that_part_at_a_saddle_are_learned_without_a_nan():
    td, theta = problems.network(0, states=6, inputs=2, width=4)
    region = jaxtd.Trajectories(jaxtd.nearby_starts(theta, 256, key=KEY), 30)
    report = jaxtd.learn_transform(td, region, key=KEY, effort=0.4).report
    assert min(report.gain, report.gain_in_theta) > 5
    assert not report.met_nan


def test_a_key_gives_one_transformation(T):
    again = jaxtd.learn_transform(TD, REGION, key=KEY, effort=0.1)
    np.testing.assert_array_equal(again(OTHERS), T(OTHERS))


def test_new_numbers_compile_nothing(T):
    td, key = problems.network(2, states=6, inputs=2, width=4)[0].with_h(0.02), jax.random.key(1)
    with compilations() as seen:
        jaxtd.learn_transform(td, jaxtd.Trajectories(0.9 * STARTS, 20), key=key, effort=0.1)
    assert not seen


def test_a_transformation_that_is_worse_than_none_is_replaced_by_zero(T, monkeypatch):
    def misleading(runs, *_):
        good = T.function.unwrap().model
        runs[0].best = eqx.tree_at(lambda net: net.scales.size, good, -good.scales.size)
        runs[0].best_error = 0.5
        return False

    monkeypatch.setattr(methods, "train", misleading)
    zero = jaxtd.learn_transform(TD, REGION, key=KEY)
    assert not np.any(zero(OTHERS))
    assert str(zero.report).startswith("T does not help")
    assert zero.report.withdrawn and "Try" in str(zero.report)


def test_an_earlier_transformation_is_trained_further_at_a_nearby_h(T):
    td = TD.with_h(0.9 * TD.h)
    further = jaxtd.learn_transform(td, REGION, key=jax.random.key(1), effort=0.1, initial=T)
    errors = further.report.history.validation
    assert errors[0] < 2 * np.nanmin(T.report.history.validation) < 0.5
    assert np.nanmin(errors) < 0.8 * errors[0]
    other = problems.network(2, states=6, inputs=2, width=4)[0]
    with pytest.raises(ValueError, match="initial was made for another"):
        jaxtd.learn_transform(other, REGION, key=KEY, initial=T)


def test_weight_decay_is_learned_without_holding_v_star_in_place():
    td = jaxtd.TD(TD.process, TD.value, weight_decay=0.01)
    T = jaxtd.learn_transform(td, REGION, key=KEY, effort=0.1, settings=SMALL)
    assert isinstance(T.function.unwrap(), ShiftModel)
    assert min(T.report.gain, T.report.gain_in_theta) > 4


def test_a_perturbed_gradient_is_fitted_to_its_trajectories():
    settings = jaxtd.LearningSettings(context_width=16, depth=1, steps=400)
    region = jaxtd.Trajectories(np.random.default_rng(0).uniform(-1, 1, (256, 2)), 5)
    report = jaxtd.learn_transform(rotated_bowl(), region, key=KEY, settings=settings).report
    assert min(report.gain, report.gain_in_theta) > 5


def test_validation_pulls_errors_back_through_an_ill_conditioned_map():
    random = np.random.default_rng(0)
    starts = split_region(TD, REGION, random)
    objective = objectives.Following(
        TD, starts, schedule_for(TD, starts, "pde", 1, jaxtd.LearningSettings()), random
    )
    basis = np.linalg.qr(random.normal(size=(17, 17)))[0]
    matrix = basis * (np.geomspace(1e-4, 1, 17) - 1) @ basis.T
    shift = objectives.cast(shifts.Affine(matrix, -matrix @ np.asarray(THETA)), np.float32)
    in_z, in_theta = objective.errors(Wrapped(shift))
    assert in_z < in_theta < 1e4 * in_z


def test_it_is_inverted_saved_and_loaded_in_float64(T, tmp_path):
    np.testing.assert_allclose(T.inverse(OTHERS + T(OTHERS)), OTHERS, atol=1e-12)
    T.save(tmp_path / "T")
    loaded = jaxtd.load_transform(tmp_path / "T", TD)
    np.testing.assert_array_equal(loaded(OTHERS), T(OTHERS))
    assert str(loaded.report) == str(T.report)


def test_a_fit_at_one_h_is_not_scaled_to_another(T):
    with pytest.raises(ValueError, match="not linear in h"):
        T.with_h(0.01)


def test_networks_trained_side_by_side_each_solve_their_own_pde(monkeypatch):
    monkeypatch.setattr(methods, "side_by_side", lambda: 2)
    tds = [TD.with_h(0.003), TD.with_h(0.006)]
    found = jaxtd.learn_transform(
        tds, REGION, key=KEY, objective="pde", effort=0.08, settings=SMALL
    )
    for td, T in zip(tds, found, strict=True):
        assert T.report.residual < 0.15
        theta, shift = jaxtd.characteristic_transform(td, OTHERS, TS, T(OTHERS))
        assert np.linalg.norm(T(theta) - shift) < 0.15 * np.linalg.norm(shift)
    region = jaxtd.Trajectories(0.9 * STARTS, 20)
    with compilations() as seen:
        jaxtd.learn_transform(
            tds[::-1], region, key=KEY, objective="pde", effort=0.005, settings=SMALL
        )
    assert not seen


def test_the_pde_is_refused_for_a_value_function_with_kinks():
    td, _ = problems.network(states=6, inputs=2, width=4, activation=jax.nn.relu)
    with pytest.raises(ValueError, match="kinks"):
        jaxtd.learn_transform(td, REGION, key=KEY, objective="residual")
