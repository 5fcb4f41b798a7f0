"""The largest irreversibility h that the ultimate bound allows, without T and with it.

This is the perturbation analysis of the paper's Section III-A.
"""

from collections.abc import Callable

import numpy as np
import scipy.optimize

from .._linalg.graded import solve
from ..analysis.claims import Assumption, Claim, all_met
from ..analysis.linear_td import affine_solution
from ..base.checks import positive_number
from ..rules.td import TD
from .assumptions import checked_ball, linear_setting
from .linear_bound import similarity


def printed_h_limits(ratio: float = 0.1, slope: float = 1.0) -> tuple[float, float]:
    """The largest h by (34), h ≤ ratio, and by (35), h²(1 + hk)/(1 − hk)² ≤ ratio, as printed.

    `ratio` is δ/(r‖ΦᵀΩΦ‖) and `slope` is k = ‖K₁‖/h. (35) is right only if k = 1 and V* lies in
    the span of Φ: `h_limits` corrects it.

    >>> [round(h, 6) for h in printed_h_limits()]
    [0.1, 0.222406]
    """
    ratio, k = positive_number("ratio", ratio), positive_number("slope", slope)
    return ratio, _first_root(lambda h: h * h * (1 + h * k) - ratio * (1 - h * k) ** 2, 1 / k)


def h_limits(td: TD, radius: float, *, delta: float | None = None, beta: float = 0.9) -> Claim:
    """Section III-A, corrected: up to which h TD surely ends within (δ/β)√(λmax³/λmin⁵) of θ*.

    Both limits are for the starts ‖θ₀ − θ*‖ ≤ r/√κ, with κ = λmax/λmin for M = ΦᵀSΦ, and for the
    flows `td.with_h(h)`. Without T, (34) asks h‖W‖r ≤ δ, with W = ΦᵀΩΦ. With T, the remainder is
    K₁𝒜(θ), and the image of θ* differs from z* by d = M⁻¹K₁𝒜(θ*). For s = ‖K₁‖, (35) becomes

        h‖K₁W‖(r(1 + s) + (1 + √κ)‖d‖)/(1 − s) + ‖Md‖ ≤ δ(1 − s) − β‖d‖√(λmin⁵/λmax³).

    T need not raise the limit.

    Args:
        radius, beta: r and β.
        delta: δ. By default 0.99 of the most that (27) admits.

    Results: `without` and `with` (the two limits, of which the second is `bound`), `printed`
    (what (35) gives as printed), `start_radius` and `ultimate_bound`. Fact: `slope` (‖K₁‖/h).
    """
    radius, delta, beta = checked_ball(radius, delta, beta)
    setting, name = linear_setting(td), "Section III-A"
    parts, assumptions = setting.parts, setting.assumptions
    if not all_met(assumptions):
        return Claim(name, assumptions)
    solution, limit = affine_solution(parts, 1), beta * radius / setting.amplification
    allowed = 0.99 * limit if delta is None else delta
    assumptions += [
        similarity(solution),
        Assumption("δ is admissible, by (27)", allowed, "<", limit),
    ]
    if not all_met(assumptions):
        return Claim(name, assumptions)
    k, skew_norm, product = (
        float(np.linalg.norm(each, 2))
        for each in (solution.matrix, parts.skew, solution.matrix @ parts.skew)
    )
    root_condition = (setting.highest / setting.lowest) ** 0.5

    def excess(h: float) -> float:
        """The left side minus the right, times 1 − s."""
        fixed = solve(*parts.flow(h)).theta
        residual = h * h * solution.matrix @ (parts.skew_drive - parts.skew @ fixed)
        offset, s = np.linalg.norm(solve(parts.symmetric, residual).theta), h * k
        allowance = (
            allowed * (1 - s) - beta * offset / setting.amplification - np.linalg.norm(residual)
        )
        return float(
            h * h * product * (radius * (1 + s) + (1 + root_condition) * offset)
            - allowance * (1 - s)
        )

    without = printed = corrected = np.inf
    if skew_norm:
        without, printed = printed_h_limits(allowed / (radius * skew_norm), k)
        corrected = _first_root(excess, 1 / k)
    results = {"without": without, "with": corrected, "printed": printed}
    results["start_radius"] = radius / root_condition
    results["ultimate_bound"] = allowed / beta * setting.amplification
    return Claim(name, assumptions, "h", corrected, results=results, facts={"slope": k})


def _first_root(function: Callable[[float], float], end: float) -> float:
    """The first zero of a function that is negative at 0 and positive at `end`."""
    grid = np.linspace(0, end, 33)
    i = next((i for i in range(1, len(grid)) if function(grid[i]) > 0), None)
    if i is None:  # The zero is within rounding of the end.
        return end
    return scipy.optimize.brentq(function, grid[i - 1], grid[i], xtol=1e-300, maxiter=2000)  # pyright: ignore[reportReturnType]
