"""Plots of a theorem's bound against the simulated quantity that it bounds."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import stdtrit

from ..analysis.claims import Claim
from . import marks
from .canvas import prepared
from .legends import legend
from .result_arrays import Result, ResultArrays, finished_only, has, starts_note

_SUBSCRIPTS = {
    "V_θ̄": r"V$_{\bar\theta}$",
    "V_θ*": r"V$_{\theta^*}$",
    "V_θ ": r"V$_\theta$ ",
    "‖²_D": r"‖$^2_D$",
    "‖_D": r"‖$_D$",
    "‖_μ": r"‖$_\mu$",
    "λmax": r"λ$_\mathrm{max}$",
}


def bound(
    claims: Claim | list[Claim],
    run: Result,
    *,
    average: bool | None = None,
    problem: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The bound of a claim, or of several on one quantity, against that quantity along a run.

    `run` comes from `simulate`, `compare` or `sample`. With `average`, the running mean of a
    sampled run is measured, which is the default for a claim about that mean. The legend says where
    a bound is exceeded. A claim that does not apply gets no curve.
    """
    claims = list(claims) if isinstance(claims, list | tuple) else [claims]
    if not claims or not all(isinstance(claim, Claim) for claim in claims):
        raise TypeError("claims must be a Claim from a theorem's calculator, or a list of them.")
    kinds = {(claim.quantity, claim.clock, claim.sense == "mean") for claim in claims}
    if len(kinds) > 1:
        raise ValueError(f"claims bound different things, {sorted(kinds)}: give each its own axes.")
    (quantity, clock, of_mean), starts = kinds.pop(), ResultArrays(run, problem)
    times = starts.axis("steps") if clock == "step" else starts.ts
    ax = prepared(ax, "step" if clock == "step" else "time $t$", _typeset(quantity))
    ax.set_yscale("log")

    if average is None:
        average = any(claim.results.get("averaged") for claim in claims)
    if average and not has(run, "average"):
        raise ValueError("run has no running mean of θ to measure: sample it with average=True.")
    rows, finished = np.full((1, times.size), np.nan), np.ones(1, bool)
    if measuring := [claim for claim in claims if claim.observe or claim.applies]:
        path = starts.raw("average" if average else "theta" if has(run, "theta") else "td")
        # A start that diverges is left out of the band, but may exceed the bound before it fails.
        rows = measured = measuring[0].measure(path)
        shown = finished_only(rows, starts.ok)
        if of_mean:
            rows = shown = (rows[starts.ok] if starts.ok.any() else shown).mean(0, keepdims=True)
        else:
            finished = starts.ok
        marks.band(ax, times, shown, marks.TRANSFORMED, "simulated")
        if of_mean:
            _interval_of_mean(ax, times, measured[starts.ok])
        elif len(shown) > 1:
            _worst(ax, times, shown)
    what = "mean and 95% interval" if of_mean else "median and quartiles"
    notes = [starts_note({"": starts.ok}, what)]
    for i, claim in enumerate(claims):
        if claim.applies:
            limit = claim.bound_at(times - times[0] * claim.relative)
            style = (marks.TD, marks.GRADIENT)[i] if i < 2 else marks.nth(i - 1)
            marks.band(ax, times, limit[None], style, _legend_entry(claim, rows, finished, limit))
        else:
            reason = f"{claim.name} does not apply. It needs: {claim.failed[0].statement}"
            notes.append(marks.escaped(reason))
    legend(ax, "\n".join(notes).strip())
    return ax


def _typeset(quantity: str) -> str:
    """A claim's quantity as plain text, but with the subscripts of jaxtd's own claims lowered."""
    text = marks.escaped(quantity)
    for plain, formula in _SUBSCRIPTS.items():
        text = text.replace(plain, formula)
    return text


def _interval_of_mean(ax: Axes, times: np.ndarray, rows: np.ndarray) -> None:
    """Student's 95% confidence interval for the mean of `rows` [start, time]."""
    if (runs := len(rows)) > 1:
        mean, half = (
            rows.mean(axis=0),
            stdtrit(runs - 1, 0.975) * rows.std(axis=0, ddof=1) / runs**0.5,
        )
        marks.shade(ax, times, mean - half, mean + half, marks.TRANSFORMED)


def _worst(ax: Axes, times: np.ndarray, rows: np.ndarray) -> None:
    """A bound on each run is judged by the worst one. It may stray, so it sets no limits."""
    worst = np.fmax.reduce(rows, axis=0, keepdims=True)
    line = marks.TRANSFORMED.line(linewidth=0.9, linestyle=(0, (2, 1)), label="worst start")
    marks.bundle(ax, times, np.where(worst > 0, worst, np.nan), line, (times, np.nan * worst))


def _legend_entry(claim: Claim, rows: np.ndarray, finished: np.ndarray, limit: np.ndarray) -> str:
    label = marks.escaped(claim.name) + " (estimated)" * claim.estimated
    if not np.isfinite(limit).any():
        return f"{label}: says nothing at these times"
    if claim.sense == "liminf":
        return f"{label}: on the limit inferior"
    if (above := (rows > limit + 1e-9 * np.abs(limit)).any(axis=1)).any():
        known = np.sum(above | finished)
        return f"{label}: exceeded" + f" by {above.sum():,} of {known:,}" * int(known > 1)
    return label
