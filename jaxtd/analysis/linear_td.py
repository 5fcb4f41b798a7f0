"""The matrices of linear TD, and the Sylvester equation whose solution is an affine T.

SciPy's `solve_sylvester` needs a unique solution, and MK − KM = W never has one.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from .._linalg.graded import EPSILON, rounding_level, symmetric_spectrum
from ..dynamics.flow import Flow
from ..rules.td import TD
from ..values.linear import Linear, Tabular
from .definiteness import definite
from .resonances import Resonance

MAX_SIZE = 4096
EXACT = 1e-10  # a relative difference that counts as none


class LinearParts(NamedTuple):
    """𝒮 = Mθ − b and 𝒜 = −h(Wθ − c), with M = ΦᵀSΦ + λI, W = ΦᵀΩΦ, b = ΦᵀSV*, c = ΦᵀΩV*."""

    symmetric: Float[np.ndarray, "m m"]
    skew: Float[np.ndarray, "m m"]
    symmetric_drive: Float[np.ndarray, " m"]
    skew_drive: Float[np.ndarray, " m"]

    def flow(self, h: float) -> tuple[Float[np.ndarray, "m m"], Float[np.ndarray, " m"]]:
        """ΦᵀAΦ and ΦᵀAV*, so that θ̇ = −ΦᵀAΦθ + ΦᵀAV*."""
        return self.symmetric + h * self.skew, self.symmetric_drive + h * self.skew_drive


class AffineSolution(NamedTuple):
    """T/h = matrix·θ + offset, which solves the PDE if nothing is in `obstructions`.

    Attributes:
        obstructions: one for each eigenspace of M in which W does not vanish, largest first.
        residual: the size of what is left of equations (20) and (21), relative to their right side.
    """

    matrix: Float[np.ndarray, "m m"]
    offset: Float[np.ndarray, " m"]
    obstructions: tuple[Resonance, ...]
    residual: float


def is_linear(td: Flow) -> bool:
    """Whether it is TD with `Linear` or `Tabular` values."""
    return isinstance(td, TD) and isinstance(td.value, Linear | Tabular)


def linear_parts(td: TD) -> LinearParts:
    """The parts of a problem with linear values. Entries of W that are only rounding become 0."""
    if not isinstance(td, TD):
        raise TypeError(f"td must be a TD, not {type(td).__name__}.")
    if not is_linear(td):
        raise TypeError(
            f"This needs Linear or Tabular values, and td has a {type(td.value).__name__}. For "
            "other values use learn_transform, equilibria and nonlinear_bound."
        )
    if td.value.size > MAX_SIZE:
        raise ValueError(
            f"td has {td.value.size:,} parameters, and ΦᵀSΦ is factored whole, which is limited "
            f"to {MAX_SIZE:,}. Use fewer features, or learn_transform."
        )
    target = np.asarray(td.process.true_values)
    symmetric, skew = td.symmetric.matrix(), td.rotation.matrix()
    if isinstance(td.value, Linear):
        features = np.asarray(td.value.features)
        drives = features.T @ (symmetric @ target), features.T @ (skew @ target)
        rounding = 8 * EPSILON * np.abs(features).T @ (abs(skew) @ np.abs(features))
        symmetric, skew = features.T @ (symmetric @ features), features.T @ (skew @ features)
        skew = np.where(np.abs(skew - skew.T) > 2 * rounding, skew, 0)
    else:
        drives = symmetric @ target, skew @ target
        symmetric, skew = csr_array(symmetric).toarray(), csr_array(skew).toarray()
    symmetric = symmetric + float(td.weight_decay) * np.eye(len(symmetric))
    return LinearParts((symmetric + symmetric.T) / 2, (skew - skew.T) / 2, *drives)


def affine_solution(parts: LinearParts, h: float) -> AffineSolution:
    """Solve MK₁ − K₁M = W and MK₂ = −K₁b − c in M's eigenbasis, with the least ‖K₁‖.

    What W holds inside an eigenspace stays as the residual W(θ − z*), zero at the minimiser z*.
    `h` only scales the sizes of the obstructions.
    """
    spectrum = values, basis, noise = symmetric_spectrum(parts.symmetric)
    skew, drive = basis.T @ parts.skew @ basis, parts.symmetric_drive @ basis
    apart = np.diff(values) > np.maximum(noise[1:], noise[:-1]) + EXACT * np.abs(values[1:])
    space = np.r_[0, np.cumsum(apart)]
    null = np.isin(space, space[spectrum.null])
    together = space[:, None] == space
    matrix = np.divide(skew, values[:, None] - values, out=np.zeros_like(skew), where=~together)
    inverse = np.divide(1, values, out=np.zeros_like(values), where=~null)
    minimiser = inverse * drive
    needed = (skew * together) @ minimiser - matrix @ drive - parts.skew_drive @ basis

    found, theta, length = [], basis @ minimiser, np.linalg.norm(minimiser)
    for label in np.flatnonzero(np.bincount(space) > 1):
        inside = np.flatnonzero(space == label)
        size = np.linalg.norm(skew[np.ix_(inside, inside)], 2)
        if size > EXACT * np.linalg.norm(skew):
            value = float(np.mean(values[inside] * ~null[inside]))
            found.append(Resonance(theta, 1, value, h * float(size), True, len(inside)))
    unmatched, rounding = np.linalg.norm(needed[null]), rounding_level(values) * length
    scale = np.linalg.norm(parts.skew_drive) + np.linalg.norm(skew) * length
    if unmatched > EXACT * scale + rounding * (1 + np.linalg.norm(matrix)):
        if np.linalg.norm(drive[null]) > rounding:
            # 𝒮 has a constant part in M's null space, through which K₁ supplies what K₂ can't.
            matrix += np.outer(needed * null, drive * null) / np.sum(drive[null] ** 2)
        else:
            found.append(Resonance(theta, 0, 0.0, h * float(unmatched), True, int(null.sum())))
    found.sort(key=lambda resonance: -resonance.size)
    matrix, offset = basis @ matrix @ basis.T, basis @ (inverse * needed)
    return AffineSolution(matrix, offset, tuple(found), _residual(parts, matrix, offset))


def lost_in_rounding(td: TD, solution: AffineSolution) -> str | None:
    """Why the obstructions of `solution` are only rounding, or None if they are real."""
    # With a definite S, W and c vanish on M's null space, so these eigenvalues are not really 0.
    found = solution.obstructions
    if found and not any(each.eigenvalue for each in found) and definite(td).met:
        return "𝒜 acts on eigenvalues of ΦᵀSΦ that rounding hides, as very rare states make."
    return None


def _residual(parts: LinearParts, matrix: np.ndarray, offset: np.ndarray) -> float:
    symmetric, skew, drive, skew_drive = parts
    slope = symmetric @ matrix - matrix @ symmetric - skew
    constant = matrix @ drive + symmetric @ offset + skew_drive
    whole = np.linalg.norm(np.c_[skew, skew_drive])
    return float(np.linalg.norm(np.c_[slope, constant]) / whole) if whole else 0.0
