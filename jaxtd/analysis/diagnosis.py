"""The result of `diagnose`."""

from typing import Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float

from .equilibria import Equilibria, brief
from .resonances import Resonance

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
