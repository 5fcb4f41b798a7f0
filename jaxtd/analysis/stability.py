"""Linear stability analysis of a rule with linear values, as a flow and in discrete steps.

The flow ẋ = b − Mx converges if each eigenvalue λ of −M has a negative real part, and its steps
x ← x + αẋ converge if each |1 + αλ| < 1. Directions in which nothing moves are left out of both.
"""

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Complex, Float

from .._linalg.graded import eigenvalues, solve
from ..base.checks import positive_number
from ..rules.rule import Rule
from ..rules.target import Bootstrapping
from .equilibria import affine_field, brief, require_concrete, zero_level

Matrix = Float[np.ndarray, "size size"]
Spectrum = Complex[np.ndarray, " size"]

_DEFECTIVE = 1e-7  # the cosine between left and right null spaces below which 0 is defective


class Stability(eqx.Module):
    """Whether a linear rule's expected updates converge from every start.

    Attributes:
        stable: the verdict on the steps if `step_size` was given, and otherwise on the flow.
        eigenvalues: of the flow's Jacobian over the whole state, by rising real part.
        largest_step: `mean_path` converges with every smaller step size, and with no other. It is 0
            if the flow is not stable. Like `eigenvalues`, it is None for a periodic or Polyak
            target, which has no flow, and which small steps can make unstable.
        neutral: the number of directions that never move, as where the features are dependent.
            Their eigenvalues are 0, and count neither for nor against stability.
        step_size: as given, or None. The next two are then None too.
        multipliers: the eigenvalues of one step, or with a periodic target of one period.
        spectral_radius: the largest of their magnitudes, the neutral directions aside.
    """

    stable: bool
    eigenvalues: Spectrum | None
    largest_step: float | None
    neutral: int
    step_size: float | None = None
    multipliers: Spectrum | None = None
    spectral_radius: float | None = None

    def __repr__(self) -> str:
        verdict = "stable" if self.stable else "not stable"
        lines = [f"The flow is {verdict}"]
        if self.step_size is not None:
            radius = f"spectral radius {self.spectral_radius:.10g}"
            lines = [f"Steps of {self.step_size:g} are {verdict}: {radius}"]
        if self.eigenvalues is not None:
            lines.append(f"eigenvalues of the flow: {brief(self.eigenvalues)}")
        if self.largest_step:
            lines.append(f"largest stable step: {self.largest_step:.6g}")
        if self.neutral:
            lines.append(f"directions that never move: {self.neutral}")
        return "\n  ".join(lines)


def stability(rule: Rule, step_size: float | None = None) -> Stability:
    """The eigenvalues of a linear rule, whether it is stable, and its largest stable step.

    Args:
        rule: any rule with `Linear` or `Tabular` values whose field is affine. For others,
            `equilibria` gives the stability of each fixed point.
        step_size: judge `mean_path`'s steps of this size in place of the flow. A periodic or Polyak
            target needs it. Sampled updates may need a smaller step.

    Example:
        >>> stability(jaxtd.problems.baird().td).stable
        False
    """
    if not isinstance(rule, Rule):
        raise TypeError(
            f"rule must be a learning rule, such as a TD, not {type(rule).__name__}. For other "
            "flows, equilibria gives the eigenvalues at each fixed point."
        )
    require_concrete(rule, Rule)
    step = None if step_size is None else positive_number("step_size", step_size)
    target = rule.target if isinstance(rule, Bootstrapping) else None
    if step is None:
        if target and target.rate is None:
            raise ValueError(
                "period and polyak count in updates, so the verdict depends on the step size: "
                "give step_size."
            )
    elif type(rule).after_update not in (Rule.after_update, Bootstrapping.after_update):
        raise TypeError(
            f"{type(rule).__name__} changes its state after each update, so its steps are not "
            "those of its field. Leave step_size out, or run mean_path."
        )
    if (parts := affine_field(rule)) is None:
        raise TypeError(
            f"stability needs Linear or Tabular values and a field that is affine in θ, which this "
            f"{type(rule).__name__} with {type(rule.value).__name__} values does not have. "
            "equilibria gives the eigenvalues at each fixed point."
        )
    (matrix, drive), m = parts, rule.parameter_count
    if step is not None and target and target.period is not None:
        return _periodic(matrix[:m, :m], matrix[:m, m:], drive[:m], step, int(target.period))
    polyak = target and target.polyak
    if step is not None and polyak is not None:  # These are the steps of the rate polyak/step.
        matrix[m:] = float(polyak) / step * np.c_[-np.eye(m), np.eye(m)]
    neutral, at_rest = _null_space(matrix, drive)
    spectrum, moving = _spectrum(matrix, neutral)
    largest = _largest_step(spectrum, moving) if at_rest else 0.0
    of_flow = (spectrum, largest) if polyak is None else (None, None)
    if step is None:
        return Stability(largest > 0, *of_flow, neutral)
    return Stability(step < largest, *of_flow, neutral, step, *_mapped(step * spectrum, moving))


def _periodic(own: Matrix, cross: Matrix, drive: np.ndarray, step: float, period: int) -> Stability:
    """For θ̇ = drive − own·θ − cross·θ̄. A period adds α·Σⱼ(I − α·own)ʲ times the θ̇ at θ̄ = θ."""
    neutral, at_rest = _null_space(own + cross, drive)
    power = one = np.eye(len(own)) - step * own
    total = np.eye(len(own))
    with np.errstate(over="ignore", invalid="ignore"):
        for digit in f"{period:b}"[1:]:
            total, power = total + power @ total, power @ power
            if digit == "1":
                total, power = total + power, power @ one
        change = step * total @ (own + cross)
    if not np.abs(change).max() < 1e150:
        return Stability(False, None, None, neutral, step, np.full(len(own), np.nan + 0j), np.inf)
    spectrum, moving = _spectrum(change, neutral)
    stable = at_rest and _largest_step(spectrum, moving) > 1
    return Stability(stable, None, None, neutral, step, *_mapped(spectrum, moving))


def _null_space(matrix: Matrix, drive: np.ndarray) -> tuple[int, bool]:
    """Its dimension, and whether x stays put along it, or else drifts in proportion to time."""
    _, right, exists = solve(matrix, drive)
    if not right.size:
        return 0, True
    left = solve(matrix.T, 0 * drive).free
    cosines = np.linalg.svd(left.T @ right, compute_uv=False)
    return right.shape[1], exists and bool(cosines.min(initial=1) > _DEFECTIVE)


def _spectrum(matrix: Matrix, neutral: int) -> tuple[Spectrum, Bool[np.ndarray, " size"]]:
    """The eigenvalues of −matrix, less what is only rounding, and which of them are not neutral."""
    spectrum = eigenvalues(-matrix)
    level = zero_level(spectrum, neutral)
    real, moving = np.real(spectrum), np.isfinite(level)
    cleaned = np.where(np.abs(real) > level, real, 0) + 1j * np.where(moving, np.imag(spectrum), 0)
    order = np.argsort(cleaned)
    return cleaned[order], moving[order]


def _largest_step(spectrum: Spectrum, moving: np.ndarray) -> float:
    """|1 + αλ| < 1 where α < −2 Re(1/λ)."""
    if (np.real(spectrum[moving]) >= 0).any():
        return 0.0
    return float(np.min(-2 * (1 / spectrum[moving]).real, initial=np.inf))


def _mapped(changes: Spectrum, moving: np.ndarray) -> tuple[Spectrum, float]:
    return 1 + changes, float(np.abs(1 + changes[moving]).max(initial=0))
