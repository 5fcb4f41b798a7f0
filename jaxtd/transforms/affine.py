"""The exact T for linear values (Proposition 3.1, Lemmas 3.2 and 5.1)."""

import jax
import numpy as np

from ..analysis.equilibria import require_concrete
from ..analysis.invertibility import stretching_of
from ..analysis.linear_td import affine_solution, linear_parts, lost_in_rounding
from ..rules.td import TD
from .report import Report
from .shifts import Affine
from .transform import Transform


def affine_transform(td: TD, least_squares: bool = False) -> Transform:
    """T = K₁θ + K₂ with L(T) = 𝒜, for `Linear` or `Tabular` values.

    With M = ΦᵀSΦ and W = ΦᵀhΩΦ, K₁ is the smallest solution of MK₁ − K₁M = W, and
    MK₂ = −K₁ΦᵀSV* − ΦᵀhΩV*. It exists exactly when W vanishes inside each eigenspace of M, which
    is condition (17). Where Φ lacks full rank, T leaves its null space alone. `report.slope` is
    ‖K₁‖, which near-equal eigenvalues make huge, and `report.h_limit` the h at which it reaches 1.

    Args:
        least_squares: where (17) fails, return the K₁ nearest to solving its equation, with a
            residual that vanishes at the minimiser of E. Otherwise that is a `ValueError`.
    """
    require_concrete(td)
    h = float(td.h)
    solution = affine_solution(linear_parts(td), h)
    obstruction, inexact = None, bool(h and solution.obstructions)
    if inexact and (reason := lost_in_rounding(td, solution)):
        if not least_squares:
            raise ValueError(f"No affine T was found. {reason} Pass least_squares=True.")
    elif inexact:
        others = len(solution.obstructions) - 1
        obstruction = f"condition (17) fails, since 𝒜 excites {solution.obstructions[0]!r}"
        obstruction += f", and {others} smaller ones." if others else "."
        if not least_squares:
            raise ValueError(
                f"No affine T solves the PDE: {obstruction} Pass least_squares=True for the "
                "nearest T, or rescale a feature so that the eigenvalues of ΦᵀSΦ differ."
            )
    matrix, slope = h * solution.matrix, float(np.linalg.norm(solution.matrix, 2))
    stretch = stretching_of((np.eye(len(matrix)) + matrix)[None])
    report = Report(
        "least squares" if inexact else "exact",
        h=h,
        residual=solution.residual if h else 0,
        smallest_stretch=stretch.smallest[0],
        largest_stretch=stretch.largest[0],
        folds=stretch.folds,
        slope=h * slope,
        h_limit=1 / slope if slope else np.inf,
        obstruction=obstruction,
    )
    return Transform.made_for(td, Affine(*jax.device_put((matrix, h * solution.offset))), report)
