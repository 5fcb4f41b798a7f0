import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import plots


def curves(ax):
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def test_computed_errors_get_quartiles_and_failed_starts_are_counted_and_drawn():
    rows = np.r_[np.outer([1, 2, 3, 4, 5], [1, 0.5, 0.25]), [[1, 1e80, np.nan]]]
    ax = plots.errors({"$a": ([0, 1, 2], rows), "b": ([0, 2], [3, 1])}, "bellman")
    assert_allclose(curves(ax)[r"\$a (1 of 6 failed)"], [[0, 1, 2], [3, 1.5, 0.75]])
    assert_allclose([line.get_ydata()[0] for line in ax.lines[1:3]], [2, 4])
    failed, cross = ax.lines[-2:]
    assert_allclose(failed.get_ydata()[:2], [1, 1e80])
    assert ax.get_ylim()[1] < 10 and ax.get_ylabel() == "Bellman error"
    assert cross.get_xydata().tolist() == [[1, ax.get_ylim()[1]]]


def test_the_axis_follows_a_rule_that_diverges_but_not_so_far_as_to_flatten_the_rest():
    ax = plots.errors({"good": ([0, 1, 2], [1, 0.1, 0.01]), "bad": ([0, 1, 2], [1, 1e80, np.inf])})
    assert 1e3 < ax.get_ylim()[1] < 1e5


@pytest.mark.slow
def test_runs_are_drawn_against_steps_unless_one_is_a_flow():
    td, start, _ = jaxtd.problems.baird()
    path, flow = jaxtd.mean_path(td, start, 1000, 0.01), jaxtd.simulate(td, start, [0, 10])
    x, y = curves(plots.errors((td, path)))["TD"]
    values = np.asarray(path.theta[0]) @ np.asarray(td.value.features).T
    assert_allclose([x, y], [path.steps, np.sqrt(np.mean(values**2, axis=1))])
    blown = jaxtd.mean_path(td, start, 1000, 2.0)
    both = {"steps": (td, path), "flow": (td, flow), "large": (td, blown)}
    drawn = curves(plots.errors(both, "projected_bellman"))
    assert_allclose(drawn["steps"][:, 0], [0, 8.221408])
    assert drawn["steps"][0, -1] == pytest.approx(10) and "large (1 of 1 diverged)" in drawn
    with pytest.raises(ValueError, match=r"runs\['flow'\] is a flow"):
        plots.errors(both, against="steps")
    with pytest.raises(TypeError, match="PerturbedGradient, which learns no values"):
        plots.errors((jaxtd.PerturbedGradient(lambda x: x @ x, lambda x: x, 8), flow))
    with pytest.raises(TypeError, match=r"not \(Run, TD\)"):
        plots.errors({"swapped": (flow, td)})


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="error must be"):
        plots.errors(([0], [1]), "td")
    with pytest.raises(ValueError, match=r"errors of shape \(3, 2\)"):
        plots.errors(([0, 1, 2], np.ones((3, 2))))
    with pytest.raises(TypeError, match="must be a pair"):
        plots.errors({"a": np.ones(3)})


@pytest.mark.slow
def test_a_rule_without_an_energy_gets_no_level_curves_and_is_not_called_td():
    rule = jaxtd.GTD2(jaxtd.ring(3), jaxtd.Linear([[1, 0], [0, 1], [1, 1]]))
    run = jaxtd.mean_path(rule, [1, 2], 10, 0.1)
    portrait = plots.phase_portrait(run, rule)
    assert not portrait.collections
    for ax in (portrait, plots.projection(run), plots.sampled_paths(run, run)):
        assert "TD" not in "".join(ax.get_legend_handles_labels()[1])
    with pytest.raises(TypeError, match="This GTD2 has no energy"):
        plots.energy(run, rule)
