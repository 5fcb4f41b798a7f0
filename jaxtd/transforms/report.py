"""The held-out figures of one transformation, and their verdict."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..base.checks import is_traced

CHECKPOINTS = 48
_COLLAPSE = 0.25
_SINGULAR = 1e-3
_ROUNDING = 1e-6  # the largest relative residual of a T that is called exact
_MEANINGS = {
    "exact": "solves the PDE L(T) = 𝒜 exactly",
    "least squares": "is the affine T nearest to solving the PDE L(T) = 𝒜",
    "residual": "was fitted to minimise ‖L(T) − 𝒜‖²",
    "pde": "was fitted to the PDE L(T) = 𝒜",
    "trajectories": "was fitted to trajectories at this h, and does not solve the PDE",
}


def _number(default: float | None = np.nan, kind: Callable[..., object] = np.float64) -> Any:
    """A NumPy scalar, which `jit` traces, so that a new report compiles nothing."""
    return eqx.field(default=default, converter=kind)


def _flag_or_none(flag: bool | None) -> np.bool_ | None:
    return None if flag is None else np.bool_(flag)


def _curve() -> Any:
    return eqx.field(default_factory=lambda: np.full(CHECKPOINTS, np.nan))


class History(eqx.Module):
    """The relative error on training and validation data at each checkpoint, padded with NaN."""

    step: Float[np.ndarray, " checkpoint"] = _curve()
    training: Float[np.ndarray, " checkpoint"] = _curve()
    validation: Float[np.ndarray, " checkpoint"] = _curve()

    @classmethod
    def of(cls, rows: Sequence[Sequence[float]]) -> Self:
        """From rows of step (for a polynomial, degree), training error and validation error."""
        table = np.full((CHECKPOINTS, 3), np.nan)
        table[: len(rows)] = np.reshape(rows, (-1, 3))
        return cls(*table.T)


class Report(eqx.Module):
    """Figures for one T, from data used neither to train nor to select it.

    What was not checked, or could not be decided, is NaN or None.

    Attributes:
        objective: what T was made to do.
        h: the h that it was made for.
        residual: ‖L(T) − 𝒜‖ / ‖𝒜‖ over the held-out points.
        gain, gain_in_theta: medians over the held-out starts that give a figure, as in `compare`.
        horizon: the time up to which those were followed.
        held_out, failed: how many starts were held out, and how many of them did not finish.
        smallest_stretch, largest_stretch: the extreme singular values of I + DT that were seen.
        folds: whether I + DT was seen to have a negative eigenvalue.
        separation: the least factor by which a distance between two held-out starts changes.
        slope, h_limit: for an affine T, ‖K₁‖ and the h below which I + K₁ is surely invertible.
        obstruction: why no smooth solution of the PDE exists on the region, if a reason was found.
        history: the course of training.
        interrupted, met_nan: whether Ctrl-C ended training early, and whether it met a NaN.
        unresolved: how many held-out starts give no gain, being within the solver's error.
        examined: at how many held-out points I + DT was examined.
        energy_rises, transformed_energy_rises: the shares of the held-out intervals between judged
            times on which E(θ) and E(z) rise. A Lyapunov function rises on none.
        withdrawn: whether T is 0 because what was found did worse than that on validation starts.
    """

    objective: str = eqx.field(static=True)
    h: float = _number()
    residual: float = _number()
    gain: float = _number()
    gain_in_theta: float = _number()
    horizon: float = _number()
    held_out: int = _number(0, np.int64)
    failed: int = _number(0, np.int64)
    smallest_stretch: float = _number()
    largest_stretch: float = _number()
    folds: bool | None = _number(None, _flag_or_none)
    separation: float = _number()
    slope: float = _number()
    h_limit: float = _number()
    obstruction: str | None = eqx.field(default=None, static=True)
    history: History = eqx.field(default_factory=History)
    interrupted: bool = _number(False, np.bool_)
    met_nan: bool = _number(False, np.bool_)
    unresolved: int = _number(0, np.int64)
    examined: int = _number(0, np.int64)
    energy_rises: float = _number()
    transformed_energy_rises: float = _number()
    withdrawn: bool = _number(False, np.bool_)

    @property
    def invertible(self) -> bool | None:
        """Whether I + DT was regular and unfolded at every point examined. None if not known.

        An affine T has the same DT everywhere, so it is invertible even if it reverses a direction.
        """
        if np.isnan(self.smallest_stretch):
            return None
        if self.smallest_stretch <= _SINGULAR or self._affine:
            return bool(self.smallest_stretch > _SINGULAR)
        return None if self.folds is None else not self.folds

    @property
    def helps(self) -> bool | None:
        """Whether both gains exceed 1, on most starts, and not by shrinking the starts together.

        It is None where no gain was measured.
        """
        gains = np.array([self.gain, self.gain_in_theta])
        if (gains <= 1).any() or self._mostly_failed or self.separation < _COLLAPSE:
            return False
        return None if np.isnan(gains).any() else True

    @property
    def _affine(self) -> bool:
        return not np.isnan(self.slope)

    @property
    def _meaning(self) -> str:
        if self.objective == "exact" and self.residual > _ROUNDING:
            return f"solves the PDE L(T) = 𝒜 only to {self.residual:.1e}, because of rounding"
        return _MEANINGS[self.objective]

    @property
    def _mostly_failed(self) -> bool:
        return bool(2 * self.failed >= self.held_out > 0)

    @property
    def _untrained(self) -> bool:
        return self._unjudged and bool(np.isnan(self.history.step).all())

    @property
    def _unjudged(self) -> bool:
        # `with_h` clears the held-out count of a judged T too, but keeps its residual.
        return bool(self.interrupted and not self.held_out and np.isnan(self.residual))

    @property
    def advice(self) -> str | None:
        """What to try if T does not help, and otherwise None."""
        if self.helps is not False:
            return None
        if self._mostly_failed:
            return "Try a shorter horizon, or starts from which the flow does not diverge."
        if self.objective != "trajectories":
            return 'Try objective="trajectories", which fits z at this h, or a smaller h.'
        last = np.flatnonzero(np.isfinite(self.history.training))[-1:]
        if (2 * self.history.training[last] < self.history.validation[last]).any():
            return "T fits only its training starts: try more starts, or a lower settings.reuse."
        return (
            "Try more effort, a shorter horizon, starts that lie closer together, or a smaller h."
        )

    @property
    def verdict(self) -> str:
        """The report's first line: whatever is wrong with T, or else what it achieves."""
        least, singular = np.fmin(self.gain, self.gain_in_theta), self.smallest_stretch <= _SINGULAR
        place = "around the minimiser of E" if self.objective == "least squares" else "here"
        effect = "reverses a direction" if self._affine else "folds, so it counts as not invertible"
        faults = {
            f"No smooth T exists {place} that solves the PDE: {self.obstruction}": self.obstruction,
            "θ + T(θ) is not invertible everywhere on the region.": singular,
            f"θ + T(θ) {effect}: I + DT has a negative eigenvalue.": self.folds and not singular,
            f"{self.failed} of {self.held_out} held-out starts failed.": self._mostly_failed,
            "θ + T(θ) collapses the starts together.": self.separation < _COLLAPSE,
            "T does not help: z is no closer to the gradient flow than θ is.": least <= 1,
        }
        if found := [fault for fault, holds in faults.items() if holds]:
            return " ".join(found)
        if self._untrained:
            return "Training was interrupted before it began on this T, which is 0."
        if self._unjudged:
            return "Learning was interrupted before T was judged. Judge it with compare."
        if self.helps:
            measured = self.held_out - self.failed - self.unresolved
            few = f", on the {measured} of {self.held_out} starts that give a gain"
            few *= bool(2 * measured < self.held_out)
            return f"T helps: z is {least:.3g} times closer to the gradient flow than θ is{few}."
        if self.gain > 1:
            return "The gain in θ is unknown, so z may be closer only because T shrinks space."
        if self.held_out:
            return "No gain can be given: no start finished with distances above solver error."
        return f"T {self._meaning}."

    def __repr__(self) -> str:
        if is_traced(self):
            return eqx.tree_pformat(self)
        rows = {
            f"objective: {self.objective} (T {self._meaning}), h = {self.h:.3g}": 0,
            f"relative residual: {self.residual:.3g}": self.residual,
            f"median gain: {self.gain:.3g}, in θ: {self.gain_in_theta:.3g}": self.gain,
            f"held out: {self.held_out} starts to t = {self.horizon:.3g}, {self.failed} failed": (
                self.horizon
            ),
            f"singular values of I + DT, sampled: {self.smallest_stretch:.3g} to "
            f"{self.largest_stretch:.3g}": self.smallest_stretch,
            f"distances between starts: at least {self.separation:.3g} of what they were": (
                self.separation
            ),
            f"the energy rises on {self.energy_rises:.1%} of the intervals in θ, and on "
            f"{self.transformed_energy_rises:.1%} in z": self.energy_rises,
            f"‖K₁‖ = {self.slope:.3g}: good for h well below {self.h_limit:.3g}": self.slope,
        }
        lines = [row for row, figure in rows.items() if not np.isnan(figure)]
        if self.unresolved:
            lines.append(f"{self.unresolved} starts give no gain, being within the solver's error")
        if self.invertible is None and not self._untrained:
            lines.append("whether θ + T(θ) is invertible is not known")
        if (self.interrupted or self.met_nan) and not self._untrained:
            cause = "was interrupted" if self.interrupted else "met a NaN"
            lines.append(f"training {cause}: this is its best validated state")
        if self.withdrawn:
            lines.append("the T that was found did worse than none, so this T is 0")
        if self.advice:
            lines.append(self.advice)
        return "\n  ".join([self.verdict, *lines])


def as_checked(stored: Report, size: int) -> Report:
    """A stored report on `size` parameters, with None for a `folds` that was never checked.

    Files without `examined` hold False wherever no determinant was taken: after `with_h`, and for
    a learned T above 512 parameters.
    """
    learned = stored.objective not in ("exact", "least squares")
    unchecked = np.isnan(stored.smallest_stretch) or (learned and size > 512)
    if unchecked and not stored.examined and not stored.folds:
        return dataclasses.replace(stored, folds=None)
    return stored
