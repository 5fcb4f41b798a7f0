"""What a figure needs to go into one column of a paper."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import plots
from jaxtd.plots import legends, marks

TS, HS = np.linspace(0, 2, 6), np.array([0.1, 0.05])
LONG = "a transformation with a name that is far too long for one line of a column"


def study(last=9.0):
    """A sweep over h in which all is proportional to the start's size: 1 to 8, and `last`."""
    h, t = xr.DataArray(HS, {"h": HS}), xr.DataArray(TS, dims="time")
    size = 0 * h + xr.DataArray(np.r_[1:9, last], dims="start")
    path = 1 + size * t * xr.DataArray([1, -2], dims="m")
    paths = ["td", "transformed", "gradient", "gradient_from_z"]
    fields = dict.fromkeys([*paths, "remainder", "second_order", "defect"], path)
    fields |= {"distance": size * h * t, "transformed_distance": size * h**2 * t}
    return xr.Dataset(fields | {"gain": size, "gain_in_theta": size, "ok": size > 0, "ts": t})


def first(data):
    return data.isel(h=0)


def run(data):
    return first(data)[["td", "ok", "ts"]].rename(td="theta")


@pytest.fixture(scope="module")
def drawings():
    td = jaxtd.TD(jaxtd.RawProcess(np.eye(2), [0, 0]), jaxtd.Tabular(2))
    claim = jaxtd.Claim("T", [], "|θ₁|", curve=np.exp, observe=lambda x: np.abs(x[..., 0]))
    return {
        "distance": lambda x: plots.distance({"short": first(x), LONG: first(x)}),
        "energy": lambda x: plots.energy(first(x), td),
        "remainder": lambda x: plots.remainder(first(x)),
        "errors": lambda x: plots.errors((TS, first(x).distance.values)),
        "against h": plots.distance_against_h,
        "gain against h": plots.gain_against_h,
        "bound": lambda x: plots.bound(claim, run(x)),
        "gains": lambda x: plots.gains(first(x)),
        "portrait": lambda x: plots.phase_portrait(first(x), starts=range(9)),
        "projection": lambda x: plots.projection(first(x), starts=range(9)),
        "samples": lambda x: plots.sampled_paths(run(x), run(x), starts=range(9)),
    }


def limits(ax):
    return ax.get_xlim(), ax.get_ylim()


def assert_fits(ax):
    """The legend and the note lie inside the figure, and clear of the axes and their labels."""
    page, legend = ax.figure.bbox.padded(1), ax.get_legend().get_window_extent()
    for box in (legend, ax.get_tightbbox()):
        assert page.contains(*box.min) and page.contains(*box.max)
    assert not any(legend.overlaps(box) for box in (ax.bbox, ax.xaxis.get_tightbbox()))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distance", "energy", "against h", "gains", "portrait", "bound"])
def test_a_plot_fits_one_column_with_legible_text_and_a_legend_that_covers_nothing(drawings, name):
    ax = drawings[name](study())
    ax.figure.draw_without_rendering()
    assert_fits(ax)
    assert ax.figure.get_figwidth() == 3.4 and ax.get_xlabel() and ax.get_ylabel()
    assert all(7 <= text.get_fontsize() <= 8 for text in ax.findobj(Text) if text.get_text())
    assert min(ax.bbox.size / ax.figure.dpi - [2.5, 1.6]) > 0


@pytest.mark.slow
@pytest.mark.parametrize("layout", [None, "constrained"])
def test_the_legend_fits_on_a_users_own_figure_which_keeps_its_size(layout):
    ax = Figure((4, 3.5), layout=layout).subplots()
    plots.gains({"one": first(study()), "other": first(study())}, ax=ax)
    ax.figure.draw_without_rendering()
    legend = ax.get_legend().get_window_extent()
    assert legend.y0 >= 0 and legend.y1 <= ax.xaxis.get_tightbbox().y0
    assert ax.figure.get_size_inches().tolist() == [4, 3.5]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["distance", "energy", "remainder", "errors", "against h", "gain against h", "bound"]
)
def test_one_stray_start_changes_neither_the_bands_nor_the_limits(drawings, name):
    usual, stray = drawings[name](study()), drawings[name](study(1e9))
    assert limits(usual) == limits(stray) and usual.collections
    for one, other in zip(usual.collections, stray.collections, strict=True):
        assert_allclose(one.get_paths()[0].vertices, other.get_paths()[0].vertices)


@pytest.mark.parametrize("name", ["gains", "portrait", "projection", "samples"])
def test_a_stray_start_that_is_drawn_alone_leaves_the_view_and_is_counted(drawings, name):
    ax = drawings[name](study(1e9))
    assert np.abs(limits(ax)).max() < 50 and "1 out of view" in ax.get_title("right")
    assert max(np.nanmax(np.abs(line.get_xydata()), initial=0) for line in ax.lines) > 1e8


def test_quartiles_are_numpys():
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((9, 50)) < 0.4, np.nan, rng.normal(size=(9, 50)))
    assert_allclose(marks.quartiles(rows), np.nanquantile(rows, [0.25, 0.5, 0.75], axis=0))
    assert np.isnan(marks.quartiles(np.full((2, 1), np.nan))).all()


def test_wrapping_keeps_formulas_whole():
    assert legends.wrapped(r"at $h = 0$ it costs \$5 or \$6", 6).split("\n") == [
        "at",
        "$h = 0$",
        "it",
        "costs",
        r"\$5 or",
        r"\$6",
    ]


def test_energy_counts_and_marks_rises_that_twenty_decades_would_hide():
    td = jaxtd.TD(jaxtd.RawProcess(np.eye(2), [0, 0]), jaxtd.Tabular(2))
    falling = np.array([1, 1e-1, 1e-2, 1e-6, 1e-11, 1e-14])
    sizes = np.array([falling, falling * [1, 1, 10.1, 1, 1, 2000]])
    data = xr.Dataset(
        {"theta": (("start", "time", "m"), sizes[..., None] * [1, 1]), "ok": ("start", [1, 1])}
    )
    ax = plots.energy(data.assign(ts=("time", TS)), td)
    assert ax.get_legend_handles_labels()[1] == [r"$\theta$: $E$ rises on 10% of intervals"]
    small, bar = ax.collections[-1].get_paths()
    assert_allclose(np.unique(bar.vertices[:, 0]), TS[1:3])
    assert_allclose(np.unique(small.vertices[:, 0]), TS[4:])
    assert "not counted" in ax.get_title("right")
    assert ax.get_ylim()[0] < 1e-20 and ax.get_ylim()[1] > 1
