import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import Outcome, problems


def linear_system(td):
    features, matrix = np.asarray(td.value.features), td.process.matrix
    return features.T @ (matrix @ features), features.T @ (matrix @ td.process.true_values)


def test_example_4_1_comes_with_its_solution():
    td, start, transform = problems.example_4_1()
    assert_allclose(td.process.matrix, [[2, 1.1], [0.9, 1]])
    assert_allclose(td.residual(transform, start), 0, atol=1e-12)
    assert_allclose(td.remainder(transform, start), [10, -10], rtol=1e-9)


@pytest.mark.parametrize(
    ("values", "start", "speed", "blow_up", "times", "theta"),
    [
        ([10, -7, -3], 0, 15.734166666666667, 0.6355595572268418, [0.1, 0.5, 0.6],
         [1.7119370167290389, 15.450947228724994, 28.832968442242038]),
        ([1, -0.7, -0.3], 0, 0.15734166666666666, 63.555955722684175, [1, 10, 50],
         [0.15859262588839637, 1.7119370167290389, 15.450947228724994]),
        ([-10, -10, 20], -7, 29.670971901536483, 0.3370297418360657, [0, 0.1, 0.25],
         [-7, -3.4801444507615553, 6.539212607462025]),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_the_spiral_blows_up_on_time(values, start, speed, blow_up, times, theta):
    td = problems.spiral(values).td
    assert_allclose(td.process.transitions, [[0.5, 0, 0.5], [0.5, 0.5, 0], [0, 0.5, 0.5]])
    assert_allclose(td.field([start]), speed, rtol=1e-13)
    run = jaxtd.simulate(td, [start], [*times, 100])
    assert_allclose(run.theta[0, :3, 0], theta, rtol=1e-6)
    assert run.outcome[0] == Outcome.DIVERGED
    assert_allclose(run.stop_time, blow_up, rtol=1e-6)


def test_the_spiral_refuses_values_off_its_plane():
    with pytest.raises(ValueError, match="sum to 0"):
        problems.spiral([1, 1, 1])


def test_baird_diverges_at_its_known_rate():
    td, start, _ = problems.baird()
    expected = [(-183 - 23089**0.5) / 1400, (-183 + 23089**0.5) / 1400, 0, *[4 / 7] * 5]
    assert_allclose(np.sort(np.linalg.eigvals(linear_system(td)[0])), expected, atol=1e-13)
    reached = [*[114.80042644378332] * 6, 6.837371805743492, 336.0760229428369]
    assert_allclose(jaxtd.simulate(td, start, [10.0]).theta[0, 0], reached, rtol=1e-9)


def test_boyan_is_fitted_exactly():
    td = problems.boyan().td
    visits = 2 / 3 + (-0.5) ** np.arange(13) / 3
    visits[12] = 1
    assert_allclose(td.process.stationary, visits / visits.sum())
    assert_allclose(td.process.stationary[0], 0.10843437284904961)
    assert_allclose(td.process.true_values, np.arange(-24, 1, 2), atol=1e-13)
    assert_allclose(np.linalg.solve(*linear_system(td)), [-24, -16, -8, 0], atol=1e-12)


def test_short_walks_have_linear_values_and_triangular_visits():
    five, nineteen = problems.random_walk_5().td, problems.random_walk_19().td
    assert_allclose(np.linalg.solve(*linear_system(five)), np.arange(1, 6) / 6)
    assert_allclose(five.process.stationary[1:-1], np.array([1, 2, 3, 2, 1]) / 9)
    assert_allclose(nineteen.process.true_values[1:-1], np.arange(-9, 10) / 10, atol=1e-14)
    assert_allclose(nineteen.process.stationary[1:-1], (10 - np.abs(np.arange(-9, 10))) / 100)


def test_the_long_walk_settles_away_from_its_best_fit():
    td = problems.random_walk_1000().td
    values, mu, features = (
        np.asarray(x)[1:-1]
        for x in (td.process.true_values, td.process.stationary, td.value.features)
    )
    known = [-0.9219604605455644, -0.75417695715275, -0.0009434956833588798, 0.9219604605455636]
    assert_allclose(values[[0, 99, 499, 999]], known, atol=1e-12)
    fixed = np.linalg.solve(*linear_system(td))
    known = [
        -0.693223935287195, -0.48050613399381276, -0.30332686936381287, -0.1458277692888931,
        -0.0009434956833568789, 0.12238061836368909, 0.24971844302387008, 0.38805866778009757,
        0.5436885387879932, 0.7305349607661946,
    ]  # fmt: skip
    assert_allclose(fixed, known, atol=1e-12)
    best = (mu * values) @ features / (mu @ features)
    known = [
        -0.8300525389093407, -0.6516363960688775, -0.4661438705866971, -0.2790733369503992,
        -0.0866892418722346, 0.09282357290491576, 0.2791024450633428, 0.4661428140173441,
        0.6516362992535462, 0.8300525377941108,
    ]  # fmt: skip
    assert_allclose(best, known, atol=1e-12)
    squares, least = ((features @ theta - values) ** 2 for theta in (fixed, best))
    assert_allclose(
        np.sqrt([mu @ squares, squares.mean(), mu @ least]),
        [0.11673527317634982, 0.13254319456663488, 0.054376977916033846],
    )


def test_frozen_lake_with_a_step_spent_in_each_terminal_state():
    lake = jaxtd.from_gymnasium("FrozenLake-v1")
    restarting = np.where(np.asarray(lake.terminal)[:, None], lake.start, lake.transitions)
    known = [
        0.3760969327480807, 0.14764872860627565, 0.06684925307074613, 0.03342462653537308,
        0.14332256228847542, 0.08218384875722554, 0.019474404070589726, 0.0132247576514907,
        0.0538707541173456, 0.01828970006356137, 0.011048363211612764, 0.002762090802903191,
        0.015527609260658175, 0.008239682925287107, 0.0064293487122999565, 0.0016073371780749891,
    ]  # fmt: skip
    assert_allclose(jaxtd.MRP(restarting, np.zeros(16), 0.99).stationary, known, rtol=1e-12)
