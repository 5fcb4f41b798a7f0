"""Solvability of the homological equation L(T) = 𝒜 on a region, and what obstructs it."""

import dataclasses
from typing import Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from .._linalg.graded import solve
from ..base.checks import count
from ..dynamics.bracket import Field
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..rules.td import TD
from .continuation import complex_onset
from .equilibria import Equilibria, brief, linear_equilibria, require_concrete, search
from .extent import Extent, Region, extent_of, given_points
from .invertibility import Stretching, stretching
from .linear_td import EXACT, affine_solution, is_linear, linear_parts, lost_in_rounding
from .local import batch_size, local
from .resonances import Resonance, affordable_degree, resonances

_MAX_SIZE, _MAX_WORK = 24, 2**20  # m and n·m², for a search that takes about a second
MAX_LINEAR, _MAX_FOLLOWED = 1024, 64  # m for linear values, and for following their spectrum
_MAX_DEGREE, _MAX_AFFINE = 6, 10
_SINGULAR = 1e-8

Verdict = Literal["exists", "obstructed", "undetermined"]


class Diagnosis(eqx.Module):
    """Whether L(T) = 𝒜 has a smooth solution on a region, and what stands in the way.

    Attributes:
        verdict: `"exists"`, `"obstructed"` or `"undetermined"`.
        reason: why, in one sentence.
        equilibria: those of the gradient flow, where alone T can fail to exist. None if the
            problem was not searched.
        resonances: each `Resonance` at them, excited or not.
        degree: the highest degree examined, 0 if none was.
        complex_h: for each equilibrium, the h at which TD's eigenvalues there turn complex. Past
            it TD is conjugate to no gradient flow, though the PDE may be solvable. It is infinite
            if they stay real up to 10⁴‖D𝒮‖/‖D𝒜/h‖, and NaN if unknown or if the equilibrium
            vanishes first.
        residual: ‖L(T) − 𝒜‖ / ‖𝒜‖ on the region, for the T given or else an exact affine one.
        smallest_stretch: the least singular value of I + DT at the sampled points, for that T.
        folds: the sampled points where I + DT is singular or, unlike at others, has a negative
            eigenvalue. None if there is no T, or if that could not be decided.
        singular_h: for an affine T found here, the h at which I + DT turns singular.
    """

    verdict: Verdict
    reason: str
    equilibria: Equilibria | None = None
    resonances: tuple[Resonance, ...] = ()
    degree: int = 0
    complex_h: Float[np.ndarray, " equilibrium"] = eqx.field(default_factory=lambda: np.zeros(0))
    residual: float | None = None
    smallest_stretch: float | None = None
    folds: Float[np.ndarray, "point m"] | None = None
    singular_h: float | None = None

    @property
    def excited(self) -> tuple[Resonance, ...]:
        """The resonances that the skew field excites, in the region or outside it."""
        return tuple(resonance for resonance in self.resonances if resonance.excited)

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}"]
        if self.equilibria is not None:
            lines += repr(self.equilibria).splitlines()
        lines += [f"at {brief(each.theta)}: {each!r}" for each in self.excited[:4]]
        if len(self.excited) > 4:
            lines.append(f"and {len(self.excited) - 4} more excited resonances")
        if np.isfinite(self.complex_h).any():
            lines.append(
                f"TD's eigenvalues first turn complex at h = {np.nanmin(self.complex_h):.4g}"
            )
        if self.residual is not None:
            lines.append(f"relative residual of T: {self.residual:.3g}")
        if self.folds is not None and len(self.folds):
            lines.append(
                f"I + DT is not invertible on the region: it is singular or reversed at "
                f"{len(self.folds)} sampled points, such as {brief(self.folds[0])}"
            )
        elif self.smallest_stretch is not None:
            lines.append(f"least singular value of I + DT: {self.smallest_stretch:.3g}")
            lines += ["whether θ + T(θ) folds could not be decided"] * (self.folds is None)
        if self.singular_h is not None and np.isfinite(self.singular_h):
            lines.append(f"I + DT turns singular at h = {self.singular_h:.4g}")
        return "\n  ".join(lines)


def diagnose(
    td: GradientSystem,
    region: Region,
    T: Field | None = None,
    *,
    key: PRNGKeyArray | None = None,
    degree: int = 4,
) -> Diagnosis:
    """Whether L(T) = 𝒜 has a smooth solution on `region`, as far as that can be decided.

    It is `"obstructed"` if 𝒜 excites a resonance at a critical point of E in the region, and
    `"exists"` if some T leaves a relative residual of at most 1e-10 there. Linear values are
    decided exactly. All else is `"undetermined"`.

    Args:
        td: a `TD` or a `PerturbedGradient`.
        region: a `Box`, `Trajectories`, points [..., m] or a sampler `key -> θ`.
        T: a candidate, whose residual and invertibility are also examined.
        key: picks the sampled points. Without it the choice is fixed.
        degree: the highest degree of resonance to look for, up to 6. It falls as m grows.
    """
    require_concrete(td, Flow)
    td = td.gradient_system()
    given_points(td, region, key)
    if count("degree", degree) > _MAX_DEGREE:
        raise ValueError(
            f"degree is {degree}, but derivatives compile too slowly past {_MAX_DEGREE}."
        )
    if T is not None:
        T = td.checked_transform(T)
    found = _without_search(td)
    if found is not None and T is None:
        return found
    extent = extent_of(td, region, key)
    if found is None:
        found = (
            _linear(td, extent)
            if isinstance(td, TD) and is_linear(td)
            else _nonlinear(td, extent, degree)
        )
    return found if T is None else _with_candidate(found, td, T, extent)


def _without_search(td: GradientSystem) -> Diagnosis | None:
    """The answer where no search is needed, or none could decide."""
    n, m = td.output_count, td.size
    if float(td.h) == 0:
        return Diagnosis("exists", "h is 0, as for a reversible process, so T = 0 solves the PDE.")
    if is_linear(td):
        reason = f"With m = {m:,} the test is slow, and left to affine_transform." * (
            m > MAX_LINEAR
        )
    elif td.smoothness < 3:
        subject = "The value function" if isinstance(td, TD) else "The system"
        reason = f"{subject} has kinks, so Taylor series at equilibria decide nothing."
    elif isinstance(td, TD) and m > n and not float(td.weight_decay):
        reason = (
            f"With m = {m:,} > n = {n:,}, minima are not isolated, so resonances decide nothing."
        )
    else:
        large = m > _MAX_SIZE or n * m * m > _MAX_WORK
        reason = f"With m = {m:,} and n = {n:,}, the problem is too large to search." * large
    return Diagnosis("undetermined", reason) if reason else None


def _linear(td: TD, extent: Extent) -> Diagnosis:
    parts, h = linear_parts(td), float(td.h)
    solution, points = affine_solution(parts, h), linear_equilibria(parts, h, extent, "gradient")

    def linearised(points: np.ndarray, hs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 0 * points, -(parts.symmetric + hs[:, None, None] * parts.skew)

    onset = np.full(len(points), np.nan)
    if td.size <= _MAX_FOLLOWED:
        onset = complex_onset(linearised, points.theta, extent.size)
    common = points, solution.obstructions, 1, onset
    if not solution.obstructions:
        reason = "The values are linear and condition (17) holds, so affine_transform gives T."
        found = Diagnosis("exists", reason, *common)
        return _with_affine(found, solution.matrix, solution.residual, h, extent)
    if reason := lost_in_rounding(td, solution):
        return Diagnosis("undetermined", reason, points, (), 0, onset)
    worst = solution.obstructions[0]
    if points.inside.any():
        return Diagnosis("obstructed", _obstruction(worst), *common)
    fact = f"No affine T exists, since 𝒜 excites {worst!r}"
    free = solve(parts.symmetric, parts.symmetric_drive).free
    if len(points) and not extent.avoids(worst.theta, free):
        return Diagnosis(
            "undetermined", f"{fact}, and the region may hold an equilibrium.", *common
        )
    reason = f"{fact}, but the region holds no equilibrium, so characteristics give a smooth T."
    return Diagnosis("exists", reason, *common)


def _nonlinear(td: GradientSystem, extent: Extent, wanted: int) -> Diagnosis:
    points, degree = search(td, extent, "gradient"), affordable_degree(td.size, wanted)
    simple = points.theta[points.isolated]
    terms, onset = tuple(resonances(td, simple, degree, extent.size)), np.full(len(points), np.nan)
    if len(simple):
        onset[points.isolated] = complex_onset(
            lambda x, h: local(td, x).flow(h), simple, extent.size
        )
    found = Diagnosis(*_verdict(points, terms, degree), points, terms, degree * bool(terms), onset)
    if found.verdict == "undetermined" and extent.box is not None and td.size <= _MAX_AFFINE:
        matrix, residual = _affine_fit(td, extent.points[: batch_size(td)])
        if residual <= EXACT / 100:
            reason = f"An affine T solves the PDE on the region, to a residual of {residual:.1e}."
            found = dataclasses.replace(found, verdict="exists", reason=reason)
            return _with_affine(found, matrix, residual, float(td.h), extent)
    return found


def _verdict(points: Equilibria, terms: tuple[Resonance, ...], degree: int) -> tuple[Verdict, str]:
    excited = sorted((t for t in terms if t.excited), key=lambda t: (t.degree, -t.size))
    inside = points.theta[points.inside]
    for term in excited:
        if (inside == term.theta).all(axis=1).any():
            return "obstructed", _obstruction(term)
    if not points.isolated[points.inside].all():
        reason = "The region holds a degenerate equilibrium, where resonances decide nothing."
    elif not all(any((term.theta == each).all() for term in terms) for each in inside):
        reason = "The fields' derivatives are not finite at an equilibrium in the region."
    elif excited:
        reason = (
            f"Nothing found in the region obstructs T, but it may grow large towards "
            f"{brief(excited[0].theta)} outside, where 𝒜 excites {excited[0]!r}."
        )
    elif len(inside):
        reason = (
            f"No resonance up to degree {degree} is excited at the equilibria found in the "
            "region, which is necessary for a smooth T but not enough."
        )
    else:
        reason = "No equilibrium was found in the region, and T exists unless the search error one."
    return "undetermined", reason


def _obstruction(term: Resonance) -> str:
    return f"At the equilibrium {brief(term.theta)}, 𝒜 excites {term!r}, which no T can remove."


def _affine_fit(td: GradientSystem, points: np.ndarray) -> tuple[np.ndarray, float]:
    """K₁/h and the relative residual of the least-squares affine T on `points`."""
    at, m = local(td, points), td.size
    inputs = np.c_[points, np.full(len(points), np.abs(points).max())]  # all in θ's units
    slopes = np.pad(at.gradient, [(0, 0), (0, 1)])
    design = np.einsum("ij,pk->pijk", np.eye(m), slopes)
    design = (design - np.einsum("pij,pk->pijk", at.hessian, inputs)).reshape(-1, m * (m + 1))
    if not np.isfinite(design).all() or not at.skew.any():
        return np.zeros((m, m)), np.inf
    weights = np.linalg.lstsq(design, at.skew.ravel())[0]
    residual = np.linalg.norm(design @ weights - at.skew.ravel()) / np.linalg.norm(at.skew)
    return weights.reshape(m, m + 1)[:, :m], float(residual)


def _with_affine(
    found: Diagnosis, matrix: np.ndarray, residual: float, h: float, extent: Extent
) -> Diagnosis:
    spectrum = np.linalg.eigvals(matrix)
    real = np.real(spectrum[np.abs(np.imag(spectrum)) <= _SINGULAR * np.abs(spectrum)])
    fastest = -real.min(initial=0)
    smallest = float(np.linalg.norm(np.eye(len(matrix)) + h * matrix, -2))
    return dataclasses.replace(
        found,
        residual=residual,
        smallest_stretch=smallest,
        folds=extent.points if smallest <= _SINGULAR else extent.points[:0],
        singular_h=float(1 / fastest) if fastest else np.inf,
    )


def _with_candidate(
    found: Diagnosis, td: GradientSystem, transform: Field, extent: Extent
) -> Diagnosis:
    points = extent.points[: max(8, 2**20 // max(td.size**2, td.output_count))]
    capacity = len(points) + (
        1 if is_linear(td) else batch_size(td)
    )  # for any number of equilibria
    if found.equilibria is not None:  # A T that is singular only there would escape the samples.
        points = np.vstack([points, found.equilibria.theta[found.equilibria.inside]])
    padded, given = np.resize(points, (capacity, td.size)), slice(len(points))
    fields = td.residual(transform, padded), td.skew(padded)
    error, skew = (np.linalg.norm(np.asarray(field)[given]) for field in fields)
    residual = float(error / skew) if skew else np.inf if error else 0.0
    spectrum = Stretching(*(part[given] for part in stretching(transform, padded)))
    folded = ~(spectrum.smallest > _SINGULAR) | spectrum.past_a_fold
    folds = None if spectrum.folds is None and not folded.any() else points[folded]
    changes: dict[str, object] = {"residual": residual, "folds": folds, "singular_h": None}
    if found.verdict == "undetermined" and td.smoothness >= 2 and residual <= EXACT:
        changes["verdict"] = "exists"
        changes["reason"] = (
            f"The given T solves the PDE at {len(points):,} points of the region, to a residual "
            f"of {residual:.1e}."
        )
    return dataclasses.replace(found, smallest_stretch=float(spectrum.smallest.min()), **changes)
