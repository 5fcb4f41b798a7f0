"""The rows of `jaxtd reproduce`: a claim, what was computed, and whether they agree."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, SupportsFloat

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ...analysis.claims import Claim


class Finding(NamedTuple):
    """A computed number beside what it should be, and whether it is. NaN never holds."""

    text: str
    holds: bool


class Row(NamedTuple):
    """One result.

    Attributes:
        printed: for an erratum, the finding for the claim as printed, which should fail. Then
            `findings` are those for the corrected claim.
    """

    result: str
    claim: str
    findings: list[Finding]
    printed: Finding | None = None

    @property
    def verdict(self) -> Literal["agrees", "erratum", "DISAGREES"]:
        """An erratum disagrees too if its correction fails, or if the printed form holds."""
        if not (self.findings and all(finding.holds for finding in self.findings)):
            return "DISAGREES"
        if self.printed is None:
            return "agrees"
        return "DISAGREES" if self.printed.holds else "erratum"

    def cells(self) -> dict[str, str]:
        """The row as text, by column."""
        return {
            "result": self.result,
            "verdict": self.verdict,
            "claim": self.claim,
            "printed": "" if self.printed is None else _marked(self.printed),
            "computed": "; ".join(map(_marked, self.findings)),
        }

    def __repr__(self) -> str:
        cells, lines = self.cells(), [f"{self.verdict:<10}{self.result}"]
        labels = {"claim": "claim", "printed": "printed"}
        labels["computed"] = "computed" if self.printed is None else "corrected"
        for name, label in labels.items():
            first = f"{'':10}{label + ':':<11}"
            lines += textwrap.wrap(
                cells[name], 100, initial_indent=first, subsequent_indent=" " * len(first)
            )
        return "\n".join(lines)


class Picture(NamedTuple):
    """A figure, by any of its axes, and the name of its files."""

    name: str
    ax: Axes


Entries = Iterator[Row | Picture]
Check = Callable[[], Entries]


def at_most(name: str, values: ArrayLike, limit: float) -> Finding:
    """That the largest of `values` is at most `limit`."""
    worst = float(np.max(np.asarray(values)))
    return Finding(f"{name} {worst:.4g} (needs ≤ {limit:.4g})", bool(worst <= limit))


def at_least(name: str, values: ArrayLike, limit: float) -> Finding:
    """That the least of `values` is at least `limit`."""
    worst = float(np.min(np.asarray(values)))
    return Finding(f"{name} {worst:.4g} (needs ≥ {limit:.4g})", bool(worst >= limit))


def near(name: str, value: SupportsFloat, expected: float, tolerance: float) -> Finding:
    """That `value` is within `tolerance` of `expected`."""
    text = f"{name} {float(value):.6g} (needs {expected:.6g} ± {tolerance:.1g})"
    return Finding(text, bool(abs(float(value) - expected) <= tolerance))


def matches(name: str, values: ArrayLike, expected: ArrayLike, tolerance: float = 1e-9) -> Finding:
    """That two arrays agree, relative to the size of the second."""
    values, expected = np.asarray(values), np.asarray(expected)
    error = np.linalg.norm(values - expected) / np.linalg.norm(expected)
    return at_most(f"relative error of {name}", error, tolerance)


def bounded(claim: Claim, theta: ArrayLike, times: ArrayLike) -> Finding:
    """That runs θ [start, time, m] keep to a claim's bound wherever it gives one after time 0."""
    seen, limit = claim.measure(theta), claim.bound_at(times)
    seen = seen.mean(axis=0) if claim.sense == "mean" else seen.max(axis=0)
    promised = ~np.isnan(limit) & (np.asarray(times) > 0)
    text = f"{claim.quantity} ends at {seen[-1]:.3g} against a bound of {limit[-1]:.3g}"
    text += " (estimated from samples)" * claim.estimated
    return at_most(f"{text}, and their largest ratio is", (seen / limit)[promised], 1)


def slope(xs: ArrayLike, ys: ArrayLike) -> float:
    """The power of x that y follows."""
    return float(np.polyfit(np.log(xs), np.log(np.asarray(ys)), 1)[0])


def in_log_time(ax: Axes, ts: np.ndarray) -> Axes:
    """`ax` with a logarithmic axis for the times after 0."""
    ax.set(xscale="log", xlim=(ts[1], ts[-1]))
    return ax


def _marked(finding: Finding) -> str:
    return finding.text + ("" if finding.holds else " FAILS")
