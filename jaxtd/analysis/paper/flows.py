"""The tabular and linear flows (3) and (6), and their fixed point."""

import numpy as np
from jaxtyping import Float

from ...dynamics.td import TD
from ..claims import Claim, all_met
from ..graded import eigenvalues, solve
from .setting import linear_setting


def fixed_point(td: TD) -> Float[np.ndarray, " m"]:
    """θ* = (ΦᵀAΦ)⁻¹ΦᵀAV*, for `Linear` or `Tabular` values. It need not be stable off-policy.

    A parameter that never moves, such as a terminal state's, is given as 0.
    """
    setting = linear_setting(td)
    theta, free, _ = solve(*setting.parts.flow(float(td.h)))
    if (rank := len(theta) - free.shape[1]) < len(theta):
        raise ValueError(
            f"ΦᵀAΦ has rank {rank} of {len(theta)}, so there is no single fixed point. Drop "
            "dependent features, or use equilibria, which gives the shortest if there are any."
        )
    return setting.padded(theta)


def linear_convergence(td: TD) -> Claim:
    """Equations (3) and (6): θ̇ = −ΦᵀAΦ(θ − θ*) converges from every start, with Φ = I if tabular.

    ‖θ(t) − θ*‖ ≤ exp(−λmin·t)‖θ₀ − θ*‖, where λmin is the least eigenvalue of ΦᵀSΦ. `measure`
    takes a run's first saved θ for θ₀, so save time 0.

    Results: `fixed_point` (θ*, which is V* if tabular) and `rate` (λmin).
    Facts: `matrix` (ΦᵀAΦ on the parameters that move) and `asymptotic_rate` (the least real part
    of its eigenvalues, negative if TD diverges).
    """
    setting, name = linear_setting(td), "Equations (3) and (6)"
    matrix, drive = setting.parts.flow(float(td.h))
    facts = {"matrix": matrix, "asymptotic_rate": np.real(eigenvalues(matrix)[0])}
    if not all_met(setting.assumptions):
        return Claim(name, setting.assumptions, facts=facts)
    centre = setting.padded(solve(matrix, drive).theta)

    def observe(theta: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm((theta - centre)[..., setting.moving], axis=-1)
        return distance / np.where(distance[..., :1] > 0, distance[..., :1], np.inf)

    return Claim(
        name,
        setting.assumptions,
        "‖θ − θ*‖ / ‖θ₀ − θ*‖",
        results={"fixed_point": centre, "rate": setting.lowest},
        facts=facts,
        curve=lambda ts: np.exp(-setting.lowest * ts),
        observe=observe,
        size=td.value.size,
    )
