import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import plots


def test_divergence_rises_where_s_is_indefinite():
    td, start, _ = jaxtd.problems.baird()
    run = jaxtd.simulate(td, start, np.linspace(0, 50, 11))
    energies, ax = np.asarray(td.energy(run.theta[0])), plots.energy(run, td)
    curve, circles = ax.lines
    assert energies[-1] < -1e6
    assert ax.get_yscale() == "log" and "|E|" in ax.get_ylabel()
    assert_allclose(curve.get_ydata(), np.abs(energies))
    assert_allclose(circles.get_xdata(), run.ts[energies < 0])


@pytest.fixture(scope="module")
def blowing_up():
    td, start, _ = jaxtd.problems.spiral()
    return td, jaxtd.simulate(td, start, np.linspace(0, 1, 11))  # It blows up at t = 0.636.


@pytest.mark.slow
def test_a_start_that_blows_up_is_drawn_as_far_as_it_got(blowing_up):
    td, run = blowing_up
    cross = plots.energy(run, td).lines[-1]
    assert_allclose(cross.get_xydata(), [[0.6, td.energy(run.theta[0, 6])]])


@pytest.mark.slow
def test_a_start_that_blows_up_exceeds_a_bound(blowing_up):
    claim = jaxtd.Claim("Small", [], "θ", curve=np.ones_like, observe=lambda x: np.abs(x[..., 0]))
    assert "Small: exceeded" in plots.bound(claim, blowing_up[1]).get_legend_handles_labels()[1]


def test_a_relative_bound_starts_at_the_first_saved_time():
    td = jaxtd.TD(jaxtd.ring(3), jaxtd.Tabular(3))
    claim, run = jaxtd.linear_convergence(td), jaxtd.simulate(td, np.ones(3), [5, 6, 7])
    bound = plots.bound(claim, run).lines[-1]
    assert bound.get_label() == claim.name
    assert_allclose(bound.get_ydata(), np.exp(-claim["rate"] * np.arange(3)))


@pytest.mark.slow
def test_swapped_arguments_are_not_blamed_on_the_remainder(blowing_up):
    with pytest.raises(ValueError, match=r"which this TD lacks\. See which result"):
        plots.energy(*blowing_up)
