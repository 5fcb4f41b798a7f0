import gymnasium
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import plots


def maps(ax):
    """The values in each panel, with NaN where it is blank."""
    return [one.images[0].get_array().filled(np.nan) for one in ax.figure.axes if one.images]


@pytest.fixture(scope="module")
def td():
    return jaxtd.TD(jaxtd.RawProcess(np.eye(6), np.arange(6.0)), jaxtd.Tabular(6))


@pytest.mark.slow
def test_four_rooms_has_its_walls_and_one_colour_scale():
    problem = jaxtd.problems.four_rooms()
    ax = plots.values(problem, [5, 0], difference=True)  # V is the row less 6
    learned, true, difference = maps(ax)
    walls = ~ax.images[1].get_array().mask
    assert walls.sum() == 13**2 - 104 and walls[6, 1] and not walls[6, 2]
    free = np.isfinite(learned)
    assert free.sum() == 103 and not (free & walls).any()
    assert_allclose(learned[free], np.nonzero(free)[0] - 6, atol=1e-12)
    assert np.unravel_index(np.nanargmax(true), true.shape) in [(11, 10), (10, 11)]
    assert_allclose(difference, learned - true)
    both = np.nanmin([learned, true]), np.nanmax([learned, true])
    assert [one.images[0].get_clim() for one in ax.figure.axes[:2]] == [both, both]
    ax.figure.draw_without_rendering()
    assert ax.figure.get_figwidth() == 3.4 and ax.bbox.width > 0.8 * ax.figure.dpi


@pytest.mark.slow
def test_mountain_car_has_position_across_and_speed_up():
    problem = jaxtd.problems.mountain_car(bins=3)
    ax = plots.values(problem.td, [1, 10], problem)
    assert_allclose(maps(ax)[0], [[9, 10, 11], [-1, 0, 1], [-11, -10, -9]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("position", "speed")
    assert_allclose([ax.get_xlim(), ax.get_ylim()], [[-1.625, 0.925], [-0.105, 0.105]])


@pytest.mark.slow
def test_action_values_show_the_greedy_value_and_holes_are_blank():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    mdp, q = jaxtd.MDP.from_gymnasium(env, 0.5), np.random.default_rng(0).normal(size=(16, 4))
    rule = jaxtd.QLearning(mdp, jaxtd.Tabular(64), weights=np.ones((16, 4)))
    learned, true = maps(ax := plots.values(rule, q.ravel(), env))
    assert [text.get_text() for text in ax.texts] == list("HHHHG")
    greedy = np.where(np.isin(range(16), [5, 7, 11, 12, 15]), np.nan, q.max(axis=1))
    assert_allclose(learned.ravel(), greedy)
    assert_allclose([true[0, 0], true[3, 2]], [0.5**5, 1])


def test_a_shape_positions_and_a_map_place_the_states(td):
    theta, gap = np.arange(6.0) ** 2, np.nan
    assert_allclose(maps(plots.values(td, theta, (2, 3)))[0], [[0, 1, 4], [9, 16, 25]])
    ax = plots.values(td, theta, [(2, 1), (2, 2), (2, 4), (1, 1), (1, 2), (1, 3)])
    assert_allclose(maps(ax)[0], [[9, 16, 25, gap], [0, 1, gap, 4]])
    assert ax.get_ylim() == (2.5, 0.5)
    ax = plots.values(td, theta, [".#..", "..#G"])
    assert_allclose(maps(ax)[1], [[0, gap, 1, 2], [3, 4, gap, gap]])
    assert_allclose(maps(plots.values(td, theta, (1, 3), actions=2))[0], [[1, 9, 25]])


def test_a_run_shows_the_median_of_the_starts_that_finished(td):
    theta = np.array([[0, 1], [0, 2], [0, 1e9], [0, np.nan]])[..., None] * np.ones(6)
    fields = {"theta": (("start", "time", "m"), theta), "ok": ("start", [1, 1, 1, 0])}
    run = xr.Dataset(fields | {"ts": ("time", [0, 1])})
    ax = plots.values(td, run, (2, 3))
    assert_allclose(maps(ax)[0], 2)
    assert "1 of 4 failed" in ax.figure.axes[-1].get_xlabel()
    assert np.isnan(maps(plots.values(td, run.assign(ok=0 * run.ok), (2, 3)))[0]).all()


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (None, "Give grid="),
        ((4, 4), "grid has 16 states, but the rule has 6"),
        ((2.5, 3), "whole numbers"),
        ((10**6, 10**6), "4,000,000 cells"),
        ([(0, 0)] * 6, "the same"),
        (["...", ".."], "one length"),
        ("FrozenLake-v1", "gymnasium.make"),
    ],
)
def test_a_grid_that_does_not_fit_is_refused(td, grid, message):
    with pytest.raises(ValueError, match=message):
        plots.values(td, np.zeros(6), grid)
