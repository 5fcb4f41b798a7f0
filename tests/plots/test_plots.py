import matplotlib
import numpy as np
import pytest
import scipy.stats
import xarray as xr
from matplotlib.figure import Figure

import jaxtd
from jaxtd import plots
from jaxtd.transforms.report import History
from jaxtd.transforms.shifts import Chebyshev
from tests.problems import example, example_transform

TS = np.linspace(0, 2, 21)
HS = np.array([0.1, 0.025, 0.05])


def curves(ax):
    return {line.get_label(): line.get_ydata() for line in ax.lines}


def note(ax):
    return ax.get_title("right")


@pytest.fixture(scope="module")
def comparison():
    return jaxtd.compare(example(), example_transform(), [[-1.0, 3.0], [1.0, 1.0]], TS)


@pytest.fixture
def sweep():
    """A stored sweep in which start k has distances k·h·t and k·h²·t, and start 4 failed."""
    h, k, t = (
        xr.DataArray(HS, {"h": HS}),
        xr.DataArray([1, 2, 3, 1e9], dims="start"),
        xr.DataArray(TS, dims="time"),
    )
    gain = 1 / h + 0 * k
    fields = {"distance": h * k * t, "transformed_distance": h**2 * k * t, "ok": 0 * h + k < 4}
    return xr.Dataset(fields | {"ts": t, "gain": gain.where(k != 1), "gain_in_theta": gain / 2})


def test_a_band_leaves_failed_starts_out_and_counts_them(sweep):
    ax = plots.distance(sweep, problem=0)
    np.testing.assert_allclose(curves(ax)[r"TD, $\theta$"], np.r_[np.nan, 0.2 * TS[1:]])
    assert ax.dataLim.ymax == pytest.approx(0.5)  # the upper quartile of 0.2, 0.4 and 0.6
    assert "1 of 4 failed" in note(ax)
    assert "4 of 4 failed" in note(plots.distance(sweep.assign(ok=sweep.ok & False), problem=0))


def test_a_stored_sweep_names_its_flow(sweep):
    ax = plots.distance_against_h(sweep.assign(flow_name=("h", ["", "Own", "Own"])))
    assert r"Own, $\theta$: slope 1.00" in curves(ax)


def test_rounding_at_time_0_does_not_stretch_the_axis(sweep):
    ax = plots.distance(sweep.assign(distance=sweep.distance + 1e-16), problem=0)
    assert ax.get_ylim()[0] > 1e-4 and ax.get_xscale() == "linear"


def test_log_spaced_times_get_a_log_axis(sweep):
    ts = np.r_[0, np.geomspace(0.01, 2, 20)]
    ax = plots.distance(sweep.assign(ts=("time", ts)), problem=0)
    assert ax.get_xscale() == "log" and 0.005 < ax.get_xlim()[0] < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("ok", [True, False])
def test_a_log_axis_with_nothing_positive_says_so_and_can_be_drawn(sweep, ok):
    flat = sweep.assign(
        distance=0 * sweep.distance, transformed_distance=0 * sweep.distance, ok=sweep.ok & ok
    )
    for ax in (plots.distance(flat, problem=0), plots.distance_against_h(flat)):
        ax.figure.draw_without_rendering()
        assert "nothing to draw" in note(ax)


def test_slopes_are_fitted_whatever_the_order_of_axes_and_of_h(sweep):
    pooled = xr.concat([sweep, sweep], "seed", data_vars="all").assign(ts=sweep.ts)
    ax = plots.distance_against_h({"a": sweep, "b": pooled})
    assert [text.get_text()[-10:] for text in ax.get_legend().get_texts()] == [
        "slope 1.00",
        "slope 2.00",
        "slope 2.00",
    ]
    assert "3 of 12 failed and left out, a" in note(ax)


def test_starts_without_a_gain_are_counted(sweep):
    ax = plots.gain_against_h(sweep)
    np.testing.assert_allclose(curves(ax)["gain"], [40, 20, 10])
    assert "3 give no gain" in note(ax)
    np.testing.assert_allclose(curves(plots.gains(sweep, problem=1))["gain"][:-1], [0.5, 0.25, 0])


@pytest.mark.slow
def test_a_result_of_the_wrong_shape_is_refused_with_the_way_out(sweep, comparison):
    with pytest.raises(ValueError, match="problem=INDEX"):
        plots.distance(sweep)
    with pytest.raises(ValueError, match="hs is missing"):
        plots.gain_against_h(comparison)
    with pytest.raises(ValueError, match="needs the field 'remainder'"):
        plots.remainder(sweep, problem=0)


@pytest.mark.slow
def test_portraits_draw_the_flows(comparison):
    ax = plots.phase_portrait(comparison, example(), parameters=(1, 0), starts=[1])
    np.testing.assert_allclose(curves(ax)[r"TD, $\theta$"][:-1], comparison.td[1, :, 0])
    assert "1 of 2 starts shown" in note(ax)
    # With two parameters a projection is a rotation, which keeps lengths.
    (line,) = (one for one in plots.projection(comparison).lines if one.get_label()[:2] == "TD")
    lengths = [
        np.linalg.norm(np.diff(path, axis=0), axis=1)
        for path in (line.get_xydata()[:-1], comparison.td[0])
    ]
    np.testing.assert_allclose(*lengths)
    one, other = plots.figure_1(comparison, example()).child_axes
    assert np.ptp(one.get_xlim()) == pytest.approx(np.ptp(other.get_xlim()))


def test_a_projection_of_many_parameters_has_the_shares_of_a_full_svd():
    theta = np.random.default_rng(0).normal(size=(1, 60, 200)).cumsum(axis=1)
    run = xr.Dataset(
        {"theta": (("start", "time", "m"), theta), "ok": ("start", [1]), "ts": ("time", range(60))}
    )
    spread = np.linalg.svd(theta[0] - theta[0].mean(axis=0), compute_uv=False)
    ax = plots.projection(run)
    np.testing.assert_allclose(np.linalg.norm(ax.lines[0].get_xydata()[:-1], axis=0), spread[:2])
    assert f"{spread[1] ** 2 / np.sum(spread**2):.1%}" in ax.get_ylabel()


@pytest.mark.slow
def test_a_failed_start_is_marked_and_does_not_stretch_a_portrait():
    theta = np.array([[[0, 0], [1, 1]], [[1, 0], [1e90, np.nan]]])
    run = xr.Dataset(
        {"theta": (("start", "time", "m"), theta), "ok": ("start", [1, 0]), "ts": ("time", [0, 1])}
    )
    for ax in (plots.phase_portrait(run), plots.projection(run, starts=[0, 1])):
        assert "start that failed" in curves(ax) and "1 of 2 failed" in note(ax)
        assert np.abs(ax.dataLim.extents).max() < 2


@pytest.mark.slow
def test_energy_and_remainder_match_the_example(comparison):
    theta = np.asarray(comparison.td)
    s = theta.sum(axis=-1)
    values = s[..., None] ** 2 + theta
    energy = np.einsum("sti,ij,stj->st", values, [[2, 1], [1, 1]], values) / 2
    np.testing.assert_allclose(
        curves(plots.energy(comparison, example()))[r"TD, $\theta$: $E$ never rises"],
        energy.mean(0),
    )
    whole = 2**0.5 * np.abs(2 * s**2 + s)
    np.testing.assert_allclose(curves(plots.remainder(comparison))["whole"], whole.mean(0), 1e-8)


def test_nine_tenths_of_the_exact_transformation_leave_a_tenth_of_the_residual():
    ax = plots.residual(example(), example_transform(0.09), jaxtd.Box(-1, 1), points=9)
    assert note(ax) == "relative residual 0.1"


def claim(limit, *assumptions, **options):
    def observe(theta):
        return np.abs(theta[..., 0])

    return jaxtd.Claim("T", assumptions, "|θ₁|", curve=lambda t: limit, observe=observe, **options)


def test_a_bound_says_when_it_is_exceeded_or_does_not_apply():
    theta = np.array([1, 2, 6, np.nan])[:, None, None] * np.ones((4, 3, 1))
    times = {"ts": ("time", [0, 0.1, 0.2]), "steps": ("time", [0, 5, 10])}
    run = xr.Dataset(
        {"theta": (("start", "time", "m"), theta), "ok": ("start", [1, 1, 1, 0])} | times
    )
    ax = plots.bound([claim(4), claim(7), claim(9, jaxtd.Assumption("small h", 2, "<", 1))], run)
    assert [label for label in curves(ax) if label[0] == "T"] == ["T: exceeded by 1 of 3", "T"]
    assert "does not apply. It needs: small h" in note(ax) and "1 of 4 failed" in note(ax)
    ax = plots.bound(claim(4, sense="mean", clock="step"), run)
    assert ax.lines[0].get_xydata().tolist() == [[0, 3], [5, 3], [10, 3]] and "T" in curves(ax)
    interval = scipy.stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    assert ax.lines[2].get_ydata()[0] == pytest.approx(interval.high) and "95%" in note(ax)


def test_a_bound_on_the_running_mean_measures_that_mean():
    axes, about_mean = ("start", "time", "m"), claim(4, results={"averaged": True})
    run = xr.Dataset(
        {"theta": (axes, [[[9], [9]]]), "ok": ("start", [1]), "ts": ("time", [0.0, 1.0])}
    )
    ax = plots.bound(about_mean, run.assign(average=run.theta / 3))
    assert curves(ax)["simulated"].tolist() == [3, 3]
    with pytest.raises(ValueError, match="average=True"):
        plots.bound(about_mean, run)


@pytest.mark.slow
def test_sampled_paths_share_the_time_of_the_flow(comparison):
    def run(theta):
        return xr.Dataset(
            {"theta": (("start", "time", "m"), theta), "ok": ("start", [1, 1]), "ts": ("time", TS)}
        )

    theta = np.asarray(comparison.td)
    ax = plots.sampled_paths(run(theta), comparison, example_transform(), parameter=1, starts=[0])
    for line in ax.lines[:2]:
        np.testing.assert_allclose(line.get_xydata()[:-1].T, [TS, comparison.transformed[0, :, 1]])
    ax = plots.gap_against_step([run(theta + h**0.5) for h in HS], [run(theta)] * 3, HS)
    assert "sampled: slope 0.50" in curves(ax)


def test_training_drops_the_padding_and_marks_the_best_step():
    history = History(
        *np.array([[0, 10, 20, np.nan], [1, 0.1, 0.01, np.nan], [1, 0.2, 0.3, np.nan]])
    )
    ax = plots.training(jaxtd.Report("pde", history=history, interrupted=True))
    assert curves(ax)["training"].tolist() == [1, 0.1, 0.01]
    assert ax.lines[-1].get_xydata().tolist() == [[10, 0.2]] and "interrupted" in note(ax)
    with pytest.raises(ValueError, match="not learned"):
        plots.training(jaxtd.Report("exact"))


def test_a_polynomials_history_runs_over_its_degree():
    report = jaxtd.Report("pde", history=History.of([[1, 0.1, 0.2], [3, 0.01, 0.02]]))
    polynomial = Chebyshev(np.zeros(2), np.ones(2), np.zeros((2, 2, 2)))
    fitted = jaxtd.Transform.made_for(example(), polynomial, report)
    assert "degree" in plots.training(fitted).get_xlabel()
    with pytest.raises(ValueError, match="its own axes"):
        plots.training({"polynomial": fitted, "network": report})


def test_irreversibility_on_a_cycle_has_its_closed_form():
    mrp = jaxtd.ring(4, 1.0, discount=0.5)
    # h = γⁿ/4 for odd n, and Pⁿ is symmetric for even n.
    line = plots.irreversibility(mrp, steps=[3, 1, 2]).lines[0]
    np.testing.assert_allclose(line.get_ydata(), [1, 0, 0.25], atol=1e-14)
    line = plots.irreversibility(mrp, traces=[0, 1]).lines[0]
    np.testing.assert_allclose(line.get_ydata(), [1, 0], atol=1e-14)


def test_currents_run_with_the_net_flow():
    ax = plots.currents(jaxtd.ring(3, 0.1, 0.7))
    places = ax.collections[0].get_offsets()
    outlines = [arrow.get_path().vertices for arrow in ax.patches]
    assert len(outlines) == 3 and "net current 0.2 " in note(ax)
    for path in outlines:
        tail = np.linalg.norm(places - path[0], axis=1).argmin()
        head = np.linalg.norm(
            places - path[np.linalg.norm(path - path[0], axis=1).argmax()], axis=1
        ).argmin()
        assert head == (tail - 1) % 3
    assert not plots.currents(jaxtd.ring(5, 0.3, 0.3)).patches
    assert "4 of 9 states, with 33% of all" in note(plots.currents(jaxtd.ring(9, 1.0), most=4))


@pytest.mark.slow
def test_labels_are_plain_text_and_saving_changes_no_setting(sweep, tmp_path):
    before = dict(dict.items(matplotlib.rcParams))
    labels = [r"$\broken{$", "_x", "$5 to $10"]
    left, right = Figure().subplots(1, 2)
    assert (
        plots.currents(jaxtd.MRP(np.eye(3)[[1, 2, 0]], np.ones(3), 0.9, states=labels), ax=left)
        is left
    )
    plots.distance(dict.fromkeys(labels, sweep), problem=0, ax=right)
    png, pdf = plots.save(left, tmp_path / "new" / "h=0.1")
    assert [text.get_text() for text in left.texts] == labels
    assert (png.name, png.read_bytes()[:4]) == ("h=0.1.png", b"\x89PNG")
    assert pdf.read_bytes()[:4] == b"%PDF" and b"/Type3" not in pdf.read_bytes()
    assert dict(dict.items(matplotlib.rcParams)) == before


def test_a_failed_save_keeps_the_old_files(tmp_path):
    (tmp_path / "old.png").write_text("old")
    (ax,) = plots.panels()
    ax.set_title(r"$\broken{$")
    with pytest.raises(ValueError, match="broken"):
        plots.save(ax, tmp_path / "old.png")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.png", "old")]
