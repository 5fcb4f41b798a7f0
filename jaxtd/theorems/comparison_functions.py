"""Class-K comparison functions for the Lyapunov function E, checked or estimated on a ball.

They are α₁ to α₄ of the paper's conditions (39) and (40).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Float

from .._jax.padded import in_blocks
from ..analysis.claims import Assumption, ScalarFunction
from ..analysis.local import batch_size, local
from ..dynamics.gradient_system import GradientSystem
from ..rules.td import TD

ClassK = ScalarFunction

_INNER = 1 / 32  # nearer the centre than this share of r, E − E(z*) loses digits
_SAMPLES = 512
_BFGS = {"maxiter": 100, "gtol": 1e-7}


class Extremes(NamedTuple):
    """E(z) − E(z*) and ‖∇E‖² at points of a ball, including the extremes of their ratios to s²."""

    distance: Float[np.ndarray, " point"]
    energy: Float[np.ndarray, " point"]
    slope: Float[np.ndarray, " point"]


def in_ball(random: np.random.Generator, count: int, size: int) -> Float[np.ndarray, "count m"]:
    """Points of the unit ball: a third on its edge, and the rest at evenly spread distances."""
    points = random.normal(size=(count, size))
    lengths = random.uniform(_INNER, 1.5, (count, 1)).clip(max=1)
    return lengths * points / np.linalg.norm(points, axis=1, keepdims=True)


def extremes(
    td: GradientSystem, centre: np.ndarray, radius: float, random: np.random.Generator
) -> Extremes:
    """Sample the ball, then optimise each ratio, since samples alone miss a narrow valley."""
    origin, batch = local(td, centre[None]), batch_size(td)
    symmetric = td.symmetric.matrix() if isinstance(td, TD) else None
    values, basis = np.linalg.eigh(origin.hessian[0])
    values = np.maximum(np.abs(values) / (np.abs(values).max() or 1), 1e-12)

    def quantities(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both quantities [point, 2] and their derivatives, at centre + steps."""
        at = local(td, centre + steps)
        if isinstance(td, TD):
            # As a product of a difference and a sum, E − E(z*) keeps its digits if E(z*) is large.
            change, total = at.error - origin.error, at.error + origin.error
            energy = np.einsum("pn,np->p", change, symmetric @ total.T) / 2
            energy += float(td.weight_decay) * np.sum(steps * (centre + steps / 2), axis=1)
        else:
            energies = in_blocks(td.energy, np.vstack([centre, centre + steps]), batch)
            energy = energies[1:] - energies[0]
        slope_gradient = 2 * np.einsum("pij,pj->pi", at.hessian, at.gradient)
        return np.c_[energy, np.sum(at.gradient**2, axis=1)], np.stack(
            [at.gradient, slope_gradient], 1
        )

    def sampled(steps: np.ndarray) -> np.ndarray:
        return np.vstack([quantities(steps[i : i + batch])[0] for i in range(0, len(steps), batch)])

    def optimised(step: np.ndarray, which: int, sign: int, scale: float) -> np.ndarray:
        # In these coordinates the ratio is well conditioned near its minimum.
        metric = basis * values ** (-(which + 1) / 2 * (sign > 0))

        def place(x: np.ndarray) -> tuple[np.ndarray, float, float]:
            length = float(np.linalg.norm(direction := metric @ x[1:]))
            return direction / length, radius * (_INNER + (1 - _INNER) * np.cos(x[0]) ** 2), length

        def ratio(x: np.ndarray) -> tuple[float, np.ndarray]:
            unit, s, length = place(x)
            quantity, slope = (part[0, which] for part in quantities(s * unit[None]))
            radial = (slope @ unit - 2 * quantity / s) * -radius * (1 - _INNER) * np.sin(2 * x[0])
            tangential = s * (slope - unit * (slope @ unit)) @ metric / length
            return sign * quantity / s**2 / scale, sign * np.r_[radial, tangential] / s**2 / scale

        share = np.clip((np.linalg.norm(step) / radius - _INNER) / (1 - _INNER), 0.01, 0.99)
        x = np.linalg.solve(metric, step)
        first = np.r_[np.arccos(share**0.5), x / np.linalg.norm(x)]
        unit, s, _ = place(scipy.optimize.minimize(ratio, first, jac=True, options=_BFGS).x)
        return s * unit

    axes = basis.T[[0, -1]]
    steps = radius * np.vstack([axes, -axes, in_ball(random, _SAMPLES, len(centre))])
    ratios, found = sampled(steps) / np.sum(steps**2, axis=1, keepdims=True), []
    for which, sign in [(0, 1), (0, -1), (1, 1), (1, -1)] * int(np.isfinite(ratios).all()):
        best = int(np.argmin(sign * ratios[:, which]))
        scale, end = abs(ratios[best, which]) or 1, int(sign < 0)
        found += [optimised(steps[i], which, sign, scale) for i in {best, end, 2 + end}]
    steps = np.vstack([steps, *found])
    return Extremes(np.linalg.norm(steps, axis=1), *sampled(steps).T)


def estimated(seen: Extremes, spectrum: np.ndarray) -> tuple[list[ClassK], list[Assumption]]:
    """αᵢ(s) = cᵢs², from the extremes seen and their limits at z*, which the Hessian gives."""
    energy = np.r_[seen.energy / seen.distance**2, spectrum / 2]
    slope = np.r_[seen.slope / seen.distance**2, spectrum**2]
    factors = energy.min(), energy.max(), slope.min(), slope.max()
    lowest = max(spectrum[0], 0)
    assumptions = [
        Assumption("z* is stable: the Hessian is definite", spectrum[0], ">", 1e-11 * spectrum[-1]),
        Assumption("(39): E − E(z*) ≥ c₁s² with c₁ > 0", factors[0], ">", 1e-6 * lowest, True),
        Assumption("(40): ‖∇E‖² ≥ c₃s² with c₃ > 0", factors[2], ">", 1e-8 * lowest**2, True),
    ]
    return [lambda s, c=c: c * s**2 for c in factors], assumptions


def verified(alphas: Sequence[ClassK], seen: Extremes, radius: float) -> list[Assumption]:
    """Whether the user's functions are of class K, and satisfy (39) and (40) at the points seen."""
    grid = np.array([[float(alpha(s)) for s in np.linspace(0, radius, 65)] for alpha in alphas])
    at = np.array([[float(alpha(s)) for s in seen.distance] for alpha in alphas])
    below, above = np.array([at[0], seen.energy, at[2], seen.slope]), at.copy()
    above[[0, 2]] = seen.energy, seen.slope
    excess = ((below - above) / (np.abs(below) + np.abs(above)).clip(1e-300)).max(axis=1)
    names = "(39): α₁ ≤ E − E(z*)", "(39): E − E(z*) ≤ α₂", "(40): α₃ ≤ ‖∇E‖²", "(40): ‖∇E‖² ≤ α₄"
    return [
        Assumption("each α vanishes at 0", np.abs(grid[:, 0]).max(), "≤", 0),
        Assumption("each α rises up to r", np.diff(grid).min(), ">", 0, True),
        *(
            Assumption(f"{name}, by the worst relative excess", worst, "≤", 1e-9, True)
            for name, worst in zip(names, excess, strict=True)
        ),
    ]


def inverse(alpha: ClassK, value: float, radius: float) -> float:
    """α⁻¹(value), or `radius` if α stays below `value` that far."""
    if value <= 0 or alpha(radius) <= value:
        return radius if value > 0 else 0.0
    ends = np.log(radius) - 300, np.log(radius) + 1e-15
    if alpha(np.exp(ends[0])) >= value:
        return float(np.exp(ends[0]))
    root = scipy.optimize.brentq(lambda x: float(alpha(np.exp(x))) / value - 1, *ends, maxiter=500)
    return float(np.exp(root))  # pyright: ignore[reportCallIssue, reportArgumentType]
