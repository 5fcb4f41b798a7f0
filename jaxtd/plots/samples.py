"""Plots for the ODE method of stochastic approximation: a sampled rule beside its mean flow."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..base.checks import real_numpy
from ..dynamics.bracket import Field
from ..dynamics.images import transformed
from . import marks
from .canvas import prepared
from .legends import legend
from .result_arrays import Result, ResultArrays, chosen_starts, has, starts_note, strays_note


def sampled_paths(
    run: Result,
    flow: Result,
    transform: Field | None = None,
    *,
    parameter: int = 0,
    starts: ArrayLike | None = None,
    problem: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One parameter of a sampled rule and of its ODE, against time, the sum of the step sizes.

    `run` comes from `sample`, and `flow` from `simulate`. With `transform`, `flow` comes from
    `compare`, and z = θ + T(θ) is drawn beside the ODE's z and the gradient flow from z₀.
    `starts` holds the indices of the runs to draw, by default the first 8.
    """
    sampled, mean = ResultArrays(run, problem), ResultArrays(flow, problem)
    chosen, note = chosen_starts(sampled.ok, starts, 8)
    paths = sampled.finished("theta")[chosen]
    if parameter not in range(paths.shape[-1]):
        raise ValueError(
            f"parameter must be an index below m = {paths.shape[-1]}, not {parameter}."
        )
    if mean.ok.size not in (1, sampled.ok.size):
        raise ValueError(f"flow has {mean.ok.size} starts: give it 1, or run's {sampled.ok.size}.")
    curves = {"theta" if has(flow, "theta") else "td": marks.TD.line(label="mean flow")}
    if transform is not None:
        paths = np.asarray(transformed(transform, paths))
        curves = {
            "transformed": marks.TD.line(label="mean flow, transformed"),
            "gradient_from_z": marks.GRADIENT.line(label="gradient flow from $z_0$"),
        }
    symbol = r"\theta" if transform is None else "z"
    ax = prepared(
        ax, "time $t$, the sum of the step sizes", f"parameter ${symbol}_{{{parameter + 1}}}$"
    )
    thin = {
        "color": marks.PALE,
        "linewidth": 0.6,
        "label": "sampled" + ", transformed" * (symbol == "z"),
    }
    rows = paths[..., parameter]
    stray = marks.strays(np.ptp(rows, axis=1))
    marks.bundle(ax, sampled.ts, rows, thin, (sampled.ts, rows[~stray]))
    for name, keywords in curves.items():
        rows = mean.finished(name)[chosen if mean.ok.size > 1 else [0], :, parameter]
        usual = rows[~marks.strays(np.ptp(rows, axis=1))]
        marks.bundle(ax, mean.ts, np.unique(rows, axis=0), keywords, (mean.ts, usual))
    lost = f"\nthe flow failed from {np.sum(~mean.ok):,}" * (not mean.ok.all())
    legend(ax, (note + lost + strays_note(stray)).strip())
    return ax


def gap_against_step(
    runs: Sequence[Result],
    flows: Sequence[Result],
    step_sizes: ArrayLike,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The largest ‖θ − the ODE's θ‖ against α on log axes, with its slope, which tends to ½.

    For each step size, give a run from `sample` and a flow from `simulate` at that run's times.
    """
    alphas = real_numpy("step_sizes", step_sizes)
    if alphas.shape != (len(runs),) or len(flows) != len(runs) or not (alphas > 0).all():
        raise ValueError(
            f"There are {len(runs)} runs and {len(flows)} flows for step_sizes {alphas.tolist()}: "
            "give one of each for every positive step size."
        )
    gaps, oks = [], []
    for run, flow in zip(map(ResultArrays, runs), map(ResultArrays, flows), strict=True):
        if run.ts.shape != flow.ts.shape or not np.allclose(run.ts, flow.ts, atol=0):
            raise ValueError("Each flow needs its run's times: simulate(td, starts, run.ts).")
        gaps.append(np.linalg.norm(run.finished("theta") - flow.finished("theta"), axis=-1).max(1))
        oks.append(run.ok & flow.ok)
    ax = prepared(ax, r"step size $\alpha$", "largest gap to the mean flow")
    ax.set(xscale="log", yscale="log")
    marks.plain_ticks(ax.xaxis, ax.yaxis)
    order = np.argsort(alphas)
    marks.power_law(ax, alphas[order], np.array(gaps)[order].T, marks.TRANSFORMED, "sampled")
    legend(ax, starts_note({"": np.array(oks)}))
    return ax
