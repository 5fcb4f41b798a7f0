import tracemalloc

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxtd
from jaxtd._jax.wrapped import Wrapped
from jaxtd.transforms import methods, shifts
from jaxtd.transforms.neural import objectives as lessons
from jaxtd.transforms.neural import settings as plan
from jaxtd.transforms.neural.neurons import neurons
from jaxtd.transforms.neural.sensitivity import ByKernel, ByMatrices
from jaxtd.transforms.starts import split_region
from tests import problems
from tests.simulation.reference import compilations

KEY = jax.random.key(0)
TS = np.r_[0, np.geomspace(0.03, 30, 31)]
TD, THETA = problems.network(1, states=6, inputs=2, width=4)
STARTS, OTHERS = np.split(np.asarray(jaxtd.nearby_starts(THETA, 288, key=KEY)), [256])
REGION = jaxtd.Trajectories(STARTS, 30)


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
        jaxtd.learn_transform(td, jaxtd.Trajectories(0.9 * STARTS, 20), key=key, effort=0.01)
    assert not seen


def test_a_transformation_that_is_worse_than_none_is_replaced_by_zero(T, monkeypatch):
    def misleading(pupils, *_):
        good = T.function.unwrap()
        pupils[0].best = eqx.tree_at(lambda net: net.scales.size, good, -good.scales.size)
        pupils[0].best_error = 0.5
        return False

    monkeypatch.setattr(methods, "train", misleading)
    zero = jaxtd.learn_transform(TD, REGION, key=KEY)
    assert not np.any(zero(OTHERS))
    assert str(zero.report).startswith("T does not help")


def test_validation_pulls_errors_back_through_an_ill_conditioned_map():
    random = np.random.default_rng(0)
    starts = split_region(TD, REGION, random)
    lesson = lessons.Following(TD, starts, plan.plan_for(TD, starts, "pde", 1, False), random)
    basis = np.linalg.qr(random.normal(size=(17, 17)))[0]
    matrix = basis * (np.geomspace(1e-4, 1, 17) - 1) @ basis.T
    shift = lessons.cast(shifts.Affine(matrix, -matrix @ np.asarray(THETA)), np.float32)
    in_z, in_theta = lesson.errors(Wrapped(shift))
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
    found = jaxtd.learn_transform(tds, REGION, key=KEY, objective="pde", effort=0.08)
    for td, T in zip(tds, found, strict=True):
        assert T.report.residual < 0.15
        theta, shift = jaxtd.characteristic_transform(td, OTHERS, TS, T(OTHERS))
        assert np.linalg.norm(T(theta) - shift) < 0.15 * np.linalg.norm(shift)
    region = jaxtd.Trajectories(0.9 * STARTS, 20)
    with compilations() as seen:
        jaxtd.learn_transform(tds[::-1], region, key=KEY, objective="pde", effort=0.005)
    assert not seen


def test_the_pde_is_refused_for_a_value_function_with_kinks():
    td, _ = problems.network(states=6, inputs=2, width=4, activation=jax.nn.relu)
    with pytest.raises(ValueError, match="kinks"):
        jaxtd.learn_transform(td, REGION, key=KEY, objective="residual")


@pytest.mark.parametrize("form", [ByKernel, ByMatrices])
def test_the_cheap_sensitivity_converges_to_the_true_one_at_second_order(form):
    change, flow = np.random.default_rng(0).normal(size=THETA.size), TD.flow("gradient")

    def error(count):
        ts = np.r_[0, np.geomspace(0.003, 10, count)]
        pair = np.asarray(jaxtd.simulate(TD, [THETA, THETA + 1e-5 * change], ts, "gradient").theta)
        true = (pair[1, -1] - pair[0, -1]) / 1e-5
        cheap = jax.jit(lambda path: form.along(flow, path, ts)(flow, change))(pair[0])
        return np.linalg.norm(cheap[-1] - true) / np.linalg.norm(true)

    assert error(62) < error(31) / 3 < 0.03


def test_neurons_give_the_tangent_kernel_of_a_deep_network():
    td, theta = problems.network(states=5, width=4, depth=3)
    jacobian = np.asarray(jax.jit(jax.jacfwd(td.value.__call__))(theta))
    kernel = jax.jit(lambda theta: neurons(td.value, theta).kernel())(theta)
    np.testing.assert_allclose(kernel, (jacobian @ jacobian.T)[np.triu_indices(5)])


def test_swapping_neurons_swaps_their_parts_of_the_output():
    td, theta = problems.network(states=5, width=4, depth=2)
    first, second = [2, 0, 3, 1], [1, 3, 0, 2]

    def swapped(theta):
        w1, b1, w2, b2, w3, b3 = jax.tree.leaves(td.value.unflatten(theta).layers)
        w1, b1, w2, b2, w3 = map(np.asarray, (w1, b1, w2, b2, w3))
        parts = w1[first], b1[first], w2[second][:, first], b2[second], w3[:, second], b3
        return np.concatenate([np.ravel(part) for part in parts])

    @jax.jit
    def written(theta):
        units, random = neurons(td.value, theta), np.random.default_rng(0)
        pairs = zip(units.descriptions, units.output_sizes(), strict=True)
        outputs = [x @ random.normal(size=(x.shape[1], size)) for x, size in pairs]
        return units.assemble(outputs, np.ones(3))

    np.testing.assert_allclose(written(swapped(theta)), swapped(written(theta)), atol=1e-12)


def test_held_out_starts_are_never_trained_on():
    random = np.random.default_rng(0)
    starts = split_region(TD, jaxtd.Trajectories(np.tile(STARTS, (2, 1)), 30), random)
    assert starts.independent
    drawn = starts.draw(1000, random)
    assert not np.isin(drawn, np.r_[starts.held_out, starts.validation]).any()
    assert len(np.unique(drawn, axis=0)) == 1000


def test_memory_grows_no_faster_than_the_starts():
    def peak(count):
        region = jaxtd.Trajectories(np.random.default_rng(0).normal(size=(count, 17)), 30)
        tracemalloc.start()
        split_region(TD, region, np.random.default_rng(0))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(4000)
    assert peak(40_000) < 12 * peak(4000)


def test_correlated_starts_are_not_recombined():
    random = np.random.default_rng(0)
    plane = THETA + 0.02 * random.normal(size=(256, 2)) @ random.normal(size=(2, THETA.size))
    drawn = split_region(TD, jaxtd.Trajectories(plane, 30), random).draw(100, random)
    assert np.linalg.matrix_rank(drawn - THETA, tol=1e-10) == 2
