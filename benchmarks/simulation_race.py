"""Timing solvers at equal error. A solver is a function from a tolerance to θ [start, time, m]."""

from typing import NamedTuple

import numpy as np
import simulation_peers
import workloads
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from measuring import timed

import jaxtd
from jaxtd.base.machine import cores
from jaxtd.benchmark.race import error


class Row(NamedTuple):
    ours: float
    peer: str = ""
    theirs: float | None = None
    notes: str = ""

    def line(self, case):
        both = (
            " | " if self.theirs is None else f"{self.theirs:.3g} | {self.theirs / self.ours:.3g}×"
        )
        return f"| {case} | {self.peer} | {self.ours:.3g} | {both} | {self.notes} |\n"


def ours(td, starts, ts):
    def solve(rtol):
        return jaxtd.simulate(td, starts, ts, rtol=rtol, atol=rtol / 100).theta

    solve(1e-8)
    return solve


class Curve:
    """One solver's time and error at the tolerances 10^(−k/4), each run once it is needed."""

    def __init__(self, solve, truth, credit=1):
        self.solve, self.truth, self.credit, self.points = solve, truth, credit, {}

    def at(self, k):
        if k not in self.points:
            seconds, theta = timed(lambda: self.solve(10 ** (-k / 4)))
            self.points[k] = seconds / self.credit, error(theta, self.truth)
        return self.points[k]

    def reaching(self, target):
        """The seconds at the loosest tolerance that reaches the error, and that tolerance."""
        k = round(-4 * np.log10(target / 10))
        if 0 < (found := self.at(k)[1]) < np.inf:  # The error is roughly in proportion.
            k = int(np.clip(k + np.round(4 * np.log10(found / target)), 9, 54))
        while k > 8 and self.at(k)[1] <= target:
            k -= 1
        while self.at(k)[1] > target:
            if (k := k + 1) > 54:
                return np.inf, np.nan
        return self.at(k)[0], 10 ** (-k / 4)


def is_chaotic(rule, starts, horizon):
    """Whether no solver could reach a small error, as where gradient TD keeps oscillating."""
    ts = workloads.saved_times(horizon)
    loose, tight = (
        jaxtd.simulate(rule, starts, ts, rtol=rtol, atol=rtol / 100, max_steps=5000).theta
        for rtol in (1e-5, 1e-6)
    )
    return error(loose, tight) > 1e-2


def against_cvode(rule, starts, horizon, label, target=1e-5):
    """Both sides at the loosest tolerance that reaches the error. jaxtd at 1e-10 is the truth."""
    asked = horizon
    while not isinstance(rule, jaxtd.TD) and is_chaotic(rule, starts, horizon):
        horizon /= 10
    label = label if horizon == asked else f"{label}, chaotic, so cut to t = {horizon:g}"
    problem = rule, np.asarray(starts), workloads.saved_times(horizon)
    solve = ours(*problem)
    truth = np.asarray(solve(1e-10))
    (own, rtol), (theirs, their_rtol) = (
        curve.reaching(target)
        for curve in (Curve(solve, truth), Curve(simulation_peers.cvode(*problem), truth, cores()))
    )
    notes = f"{label}; m = {rule.value.size}; rtol {rtol:.1e}, the peer's {their_rtol:.1e}"
    return Row(own, f"CVODE, time ÷ {cores()} cores", theirs, notes)


def race(name, options, solve, peers, targets):
    """A row for each peer and target error, and the plot. `peers` holds (solver, cores credited).

    The reference is jaxtd's at 1e-12. A peer reaches a target only if it agrees with that.
    """
    truth = np.asarray(solve(1e-12))
    own = Curve(solve, truth)
    curves = {peer: Curve(solver, truth, credit) for peer, (solver, credit) in peers.items()}
    rows = []
    for target in targets:
        seconds, tolerance = own.reaching(target)
        for peer, curve in curves.items():
            theirs, their_tolerance = curve.reaching(target)
            notes = f"error {target:g}: rtol {tolerance:.1e}, the peer's {their_tolerance:.1e}"
            rows.append(Row(seconds, peer, theirs, notes))
    for k in range(16, 41, 4):
        own.at(k)
    rows.append(Row(own.at(32)[0], notes=f"default tolerances: error {own.at(32)[1]:.1e}"))
    plot(options.out / f"simulation-{name}.png", name, {"jaxtd": own} | curves)
    return rows


def plot(path, title, curves):
    figure = Figure(figsize=(5.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for label, curve in curves.items():
        axes.loglog(
            *np.transpose([curve.points[k] for k in sorted(curve.points)]), "o-", label=label
        )
    axes.set(title=title, xlabel="seconds", ylabel="error")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)
