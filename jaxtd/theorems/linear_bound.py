"""Ultimate boundedness for linear values: the paper's Theorem 3.3, and its condition (17)."""

import numpy as np

from .._linalg.convex import largest_on_ball
from .._linalg.graded import solve
from ..analysis.claims import Assumption, Claim, all_met
from ..analysis.linear_td import AffineSolution, affine_solution
from ..rules.td import TD
from .assumptions import checked_ball, linear_setting

_NAME = "Theorem 3.3"


def linear_bound(
    td: TD,
    radius: float,
    *,
    delta: float | None = None,
    beta: float = 0.9,
    transformed: bool = True,
) -> Claim:
    """Theorem 3.3: ‖z(t) − z*‖ ≤ (δ/β)√(λmax³/λmin⁵) for t ≥ T, with λ the eigenvalues of ΦᵀSΦ.

    z* minimises E, and z = θ + T(θ) for the T of `affine_transform`. It needs (24),
    h²‖R^h‖ ≤ δ < βr√(λmin⁵/λmax³) within r of z*, where h²R^h = K₁𝒜(θ), and holds from
    ‖z₀ − z*‖ ≤ r√(λmin/λmax).

    Args:
        radius: r.
        delta: δ. By default the least that is admissible, which is computed exactly.
        beta: β. Nearer 1 gives a smaller bound and a later T.
        transformed: False applies the theorem to θ itself, with 𝒜 as the perturbation.

    Results: `start_radius`, `time` (T), `direct_bound` (δ/λmin, the tighter limit that the flow
    itself gives) and `direct_curve` (that bound as a function of time).
    Facts: `centre` (z*), and `least_delta` and `delta_limit`, between which δ is admissible.
    """
    radius, delta, beta = checked_ball(radius, delta, beta)
    setting, h = linear_setting(td), float(td.h)
    parts, assumptions = setting.parts, setting.assumptions
    if not all_met(assumptions):
        return Claim(_NAME, assumptions)
    identity = np.eye(len(parts.skew))
    jacobian, offset, factor = identity, np.zeros(len(identity)), identity
    if transformed:
        solution = affine_solution(parts, h)
        factor, offset = h * solution.matrix, h * solution.offset
        jacobian = identity + factor
        smallest = np.linalg.norm(jacobian, -2)
        assumptions += [
            similarity(solution),
            Assumption("I + K₁ is invertible", smallest, ">", 1e-12),
        ]
        if not all_met(assumptions):
            return Claim(_NAME, assumptions)

    centre = solve(parts.symmetric, parts.symmetric_drive).theta
    slope = h * factor @ parts.skew @ np.linalg.inv(jacobian)
    at_centre = slope @ (centre - offset) - h * factor @ parts.skew_drive
    least, limit = (
        largest_on_ball(radius * slope, at_centre),
        beta * radius / setting.amplification,
    )
    if delta is not None:
        assumptions.append(Assumption("δ bounds the remainder on the ball", least, "≤", delta))
    delta = least if delta is None else delta
    assumptions.append(Assumption("δ is admissible, by (24)", delta, "<", limit))
    facts = {"centre": setting.padded(centre), "least_delta": least, "delta_limit": limit}
    quantity = "‖z − z*‖" if transformed else "‖θ − z*‖"

    def observe(theta: np.ndarray) -> np.ndarray:
        return np.linalg.norm(theta[..., setting.moving] @ jacobian.T + offset - centre, axis=-1)

    if not all_met(assumptions):
        return Claim(_NAME, assumptions, quantity, facts=facts, observe=observe, size=td.value.size)
    low, high = setting.lowest, setting.highest
    bound, start = delta / beta * setting.amplification, radius * (low / high) ** 0.5
    rate, direct = (1 - beta) * low**2 / high, delta / low
    time = max(0, np.log(radius * beta * low**2 / (delta * high)) / rate) if delta else np.inf
    return Claim(
        _NAME,
        assumptions,
        quantity,
        bound,
        results={
            "start_radius": start,
            "time": time,
            "direct_bound": direct,
            "direct_curve": lambda ts: direct + (start - direct) * np.exp(-low * np.asarray(ts)),
        },
        facts=facts,
        curve=lambda ts: np.maximum(bound, radius * np.exp(-rate * ts)),
        observe=observe,
        size=td.value.size,
    )


def similarity(solution: AffineSolution) -> Assumption:
    """Condition (17), by the largest part of ΦᵀhΩΦ inside an eigenspace of ΦᵀSΦ."""
    size = max((each.size for each in solution.obstructions), default=0)
    return Assumption("condition (17): ΦᵀΩΦ vanishes in each eigenspace of ΦᵀSΦ", size, "≤", 0)
