import itertools
import threading
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtd
from jaxtd.base import distributed
from jaxtd.transforms import assessment, learning, methods
from jaxtd.transforms.neural import objectives, training
from jaxtd.transforms.shifts import Affine
from jaxtd.transforms.starts import split_region
from tests import problems
from tests.simulation.reference import compilations

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
BOX = jaxtd.Box([-1.5, -1], [1.5, 3.5])
POINTS = np.random.default_rng(1).uniform(-1, 1, (64, 2))


def sine_values(theta):
    return theta + 0.4 * jnp.sin(theta[::-1])


def relative_residual(td, T, points):
    return np.linalg.norm(td.residual(T, points)) / np.linalg.norm(td.skew(points))


@pytest.fixture(scope="module")
def sine():
    td = jaxtd.TD(problems.example().process, jaxtd.Formula(sine_values, 2))
    return td, jaxtd.learn_transform(td, jaxtd.Box(-2, 2), key=KEY)


def test_the_papers_transformation_is_recovered():
    T = jaxtd.learn_transform(problems.example(), BOX, key=KEY)
    np.testing.assert_allclose(T(POINTS), 0.1 * POINTS @ [[-1, 1], [1, -1]], atol=1e-10)
    report = T.report
    assert (report.objective, report.helps, report.invertible) == ("pde", True, True)
    # I + DT has eigenvalues 1 and 1 − 2h.
    np.testing.assert_allclose([report.smallest_stretch, report.largest_stretch], [0.8, 1])
    assert 0.8 <= report.separation < 0.81


def test_among_several_processes_only_one_thread_solves_at_a_time(monkeypatch):
    """Solves that two processes gather in different orders abort both."""
    begun, overlaps, gains = threading.Event(), [], assessment.gains
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(distributed, "gather", lambda value, _: [value])
    monkeypatch.setattr(distributed, "agreed", lambda tree: tree)
    monkeypatch.setattr(assessment, "gains", lambda *given: begun.set() or gains(*given))
    monkeypatch.setattr(assessment, "_obstruction", lambda *_: overlaps.append(begun.wait(0.2)))
    jaxtd.learn_transform(problems.example(), BOX, key=KEY)
    assert overlaps == [False]


def test_a_smooth_solution_is_found_to_eight_digits_and_is_small(sine):
    td, T = sine
    assert max(relative_residual(td, T, 2 * POINTS), T.report.residual) < 1e-8
    assert np.abs(T(2 * POINTS)).max() < 0.5


def test_it_agrees_with_the_solution_along_characteristics(sine):
    td, T = sine
    theta, shift = jaxtd.characteristic_transform(td, POINTS[:4], [0, 0.5, 2], T(POINTS[:4]))
    np.testing.assert_allclose(T(theta), shift, atol=1e-7)


def test_a_solution_of_the_pde_scales_with_h(sine):
    td, T = sine
    smaller = T.with_h(0.02)
    assert relative_residual(td.with_h(0.02), smaller, POINTS) < 1e-8
    assert smaller.report.h == 0.02
    assert np.isnan(smaller.report.gain)
    assert smaller.report.invertible is None


def test_the_inverse_undoes_the_map(sine):
    _, T = sine
    np.testing.assert_allclose(T.inverse(POINTS + T(POINTS)), POINTS, atol=1e-12)


def test_new_numbers_compile_nothing_though_the_degree_changes(sine, tmp_path):
    def use(td, T):
        T.save(tmp_path / "T")
        T = jaxtd.load_transform(tmp_path / "T", td).with_h(0.03)
        T.inverse(POINTS + np.asarray(T(POINTS)))
        return np.nanmax(T.report.history.step)

    degree = use(*sine)
    td = jaxtd.TD(jaxtd.RawProcess([[1.9, 1], [0.9, 1.1]], [0.01, 0]), sine[0].value)
    key = jax.random.key(1)
    with compilations() as seen:
        assert use(td, jaxtd.learn_transform(td, jaxtd.Box(-1.2, 1), key=key)) < degree
    assert not seen


def test_the_gain_of_linear_values_is_the_same_in_any_units():
    def gain(unit):
        td = jaxtd.TD(jaxtd.RawProcess([[2, 1.1], [0.9, 1]], [unit, 0]), jaxtd.Tabular(2))
        return jaxtd.learn_transform(td, jaxtd.Box(-unit, unit), key=KEY).report.gain

    np.testing.assert_allclose([gain(1e-12), gain(1e12)], gain(1.0), rtol=1e-6, equal_nan=False)


def test_an_obstruction_comes_first_in_the_report():
    # The Hessian is the identity, and the skew field excites its repeated eigenvalue.
    td = jaxtd.TD(jaxtd.RawProcess([[1, 0.1], [-0.1, 1]], [0, 0]), jaxtd.Tabular(2))
    T = jaxtd.learn_transform(td, jaxtd.Box(-1, 1), key=KEY, objective="pde")
    assert str(T.report).startswith("No smooth T exists")
    assert 1e-3 < T.report.residual < 0.1


def test_the_default_withdraws_a_solution_of_the_pde_that_does_harm():
    td = problems.example(0.45)  # I + DT has the eigenvalue 1 − 2h.
    asked = jaxtd.learn_transform(td, BOX, key=KEY, objective="pde").report
    assert min(asked.gain, asked.gain_in_theta) < 1
    T = jaxtd.learn_transform(td, BOX, key=KEY)
    assert T.report.withdrawn and not np.any(T(POINTS))
    assert 'Try objective="trajectories"' in str(T.report)


def test_the_report_counts_the_intervals_on_which_each_energy_rises(monkeypatch):
    td, seen, compare = problems.example(), [], assessment.compare

    def recorded(*given, **options):
        seen.append(compare(*given, **options))
        return seen[-1]

    monkeypatch.setattr(assessment, "compare", recorded)
    starts = split_region(td, BOX, np.random.default_rng(0))
    # This T turns θ about the origin, so that E(z) is no Lyapunov function.
    turn = Affine(np.array([[-1.0, -1], [1, -1]]), np.zeros(2))
    found = assessment.gains(td, turn, starts.held_out, starts)
    energies = np.asarray(td.energy(np.asarray(seen[-1].td)[..., ::-1] * [-1, 1]))
    share = np.mean(energies[:, 1:] > energies[:, :-1] + 1e-9 * energies[:, :1])
    assert found["transformed_energy_rises"] == pytest.approx(share) and share > 0.05
    assert found["energy_rises"] == 0


def rotated_bowl():
    def energy(x):
        return x[0] ** 2 / 2 + 0.8 * x[1] ** 2 + 0.05 * jnp.sum(x**4)

    return jaxtd.PerturbedGradient(energy, lambda x: 0.03 * jnp.array([x[1], -x[0]]), 2)


def test_a_perturbed_gradient_gains_and_is_saved(tmp_path):
    system = rotated_bowl()
    T = jaxtd.learn_transform(system, jaxtd.Box(-1, 1), key=KEY)
    assert min(T.report.gain, T.report.gain_in_theta) > 5
    assert relative_residual(system, T, POINTS) < 1e-3
    T.save(tmp_path / "T")
    np.testing.assert_array_equal(jaxtd.load_transform(tmp_path / "T", system)(POINTS), T(POINTS))
    with pytest.raises(ValueError, match="another process"):
        jaxtd.load_transform(tmp_path / "T", problems.example())


def test_a_reversible_process_needs_no_transformation_and_has_no_gain():
    T = jaxtd.learn_transform(problems.example(0.0), BOX, key=KEY)
    assert not np.any(T(POINTS))
    assert np.isnan(T.report.gain)
    assert str(T.report).startswith("No gain")


@pytest.mark.parametrize("region", [POINTS, lambda key: jax.random.normal(key, (2,))])
def test_points_and_samplers_are_regions(region):
    td = problems.example()
    assert relative_residual(td, jaxtd.learn_transform(td, region, key=KEY), POINTS) < 1e-10


def test_a_list_of_problems_gives_a_transformation_for_each():
    tds = [problems.example().with_h(h) for h in (0.1, 0.05)]
    first, second = jaxtd.learn_transform(tds, BOX, key=KEY)
    np.testing.assert_allclose(first(POINTS), 2 * second(POINTS), atol=1e-10)


LAYER = eqx.nn.Linear(2, 2, key=KEY)
ADAM = optax.adam(optax.cosine_decay_schedule(0.03, 450))


def own(key=KEY, h=0.1, region=BOX):
    options = {"objective": "residual", "network": LAYER, "optimizer": ADAM, "effort": 0.1}
    return jaxtd.learn_transform(problems.example().with_h(h), region, key=key, **options)


def test_your_own_network_and_optimiser_are_trained_and_saved(tmp_path):
    T, td, path = own(), problems.example(), tmp_path / "T.npz"
    assert relative_residual(td, T, POINTS) < 0.2 * relative_residual(td, LAYER, POINTS)
    key = jax.random.key(1)
    with compilations() as seen:
        own(key, 0.2, jaxtd.Box(-1, 1))
    assert not seen
    T.save(path)
    like = eqx.nn.Linear(2, 2, key=jax.random.key(1))
    np.testing.assert_array_equal(jaxtd.load_transform(path, td, like)(POINTS), T(POINTS))
    with pytest.raises(ValueError, match="like="):
        jaxtd.load_transform(path, td)
    with pytest.raises(ValueError, match="shapes"):
        jaxtd.load_transform(path, td, eqx.nn.MLP(2, 2, 3, 1, key=KEY))
    with pytest.raises(ValueError, match="activations"):
        jaxtd.load_transform(path, td, eqx.nn.Sequential([like, eqx.nn.Lambda(jnp.cos)]))


def test_a_time_budget_sets_the_steps(monkeypatch):
    def steps(seconds):
        ticks = itertools.count()  # Each look at the clock takes a second.
        clock = types.SimpleNamespace(monotonic=lambda: next(ticks))
        for module in (learning, methods, training):
            monkeypatch.setattr(module, "time", clock)
        options = {"objective": "residual", "network": LAYER, "optimizer": ADAM, "seconds": seconds}
        report = jaxtd.learn_transform(problems.example(), BOX, key=KEY, **options).report
        assert not report.interrupted and next(ticks) <= max(seconds, 4)
        return np.nanmax(report.history.step)

    assert 0 < steps(0.01) < steps(10) < steps(25) / 2


@pytest.mark.parametrize("flag", ["interrupted", "met_nan"])
def test_training_that_is_cut_short_keeps_its_best_validated_state(flag, monkeypatch):
    original, calls = objectives.Equation.loss, []

    def failing(self, transform):
        loss = original(self, transform)
        calls.append(None)
        if len(calls) < 5:
            return loss
        if flag == "interrupted":
            raise KeyboardInterrupt
        return eqx.tree_at(lambda x: x.skews, loss, loss.skews * np.nan)

    monkeypatch.setattr(objectives.Equation, "loss", failing)
    report = own().report
    assert getattr(report, flag)
    assert "best validated state" in str(report)
    errors = report.history.validation
    assert report.residual == pytest.approx(np.nanmin(errors), rel=0.3)
    assert report.residual < errors[0] / 2


def test_ctrl_c_in_a_batch_keeps_what_was_finished(monkeypatch):
    original, calls = methods.train, []

    def second_is_interrupted(*arguments):
        calls.append(None)
        return original(*arguments) or len(calls) == 2

    monkeypatch.setattr(methods, "train", second_is_interrupted)
    first, second, third = own(key=jax.random.split(KEY, 3))
    assert [bool(T.report.interrupted) for T in (first, second, third)] == [False, True, True]
    assert first.report.residual < first.report.history.validation[0] / 5
    assert not np.any(third(POINTS))
    assert "before it began" in str(third.report)
    scaled = str(second.with_h(0.05).report)
    assert "before it began" not in scaled
    assert "best validated state" in scaled


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"objective": "loss"}, ValueError, "objective must be one of"),
        ({"region": jaxtd.Box([0] * 3, [1] * 3)}, ValueError, "3 sides"),
        ({"region": np.zeros((64, 2))}, ValueError, "1 different starts"),
        ({"region": np.ones((64, 3))}, ValueError, "2 parameters"),
        ({"region": lambda key: jnp.zeros(3)}, ValueError, "2 parameters"),
        ({"region": np.zeros((0, 2))}, ValueError, "empty"),
        ({"region": jaxtd.Box(-1e200, 1e200)}, ValueError, "not finite"),
        ({"key": 0}, TypeError, "JAX key"),
        ({"effort": 0}, ValueError, "effort"),
        ({"seconds": -1}, ValueError, "seconds"),
        ({"settings": {"depth": 3}}, TypeError, "LearningSettings"),
        ({"initial": LAYER}, TypeError, "earlier Transform"),
        ({"optimizer": optax.adam}, TypeError, "optax"),
        ({"network": jnp.sin}, TypeError, "weights"),
        ({"network": eqx.nn.Linear(2, 3, key=KEY)}, ValueError, "shape"),
    ],
)
def test_bad_input_is_named(changes, error, cause):
    with pytest.raises(error, match=cause):
        jaxtd.learn_transform(**{"td": problems.example(), "region": BOX, "key": KEY} | changes)


def test_bad_regions_are_named():
    with pytest.raises(ValueError, match="parameter 1"):
        jaxtd.Box([0, 1], [1, 1])
    with pytest.raises(ValueError, match="horizon"):
        jaxtd.Trajectories(POINTS, -1)
