"""The TD fixed point for tabular and linear values, and exponential convergence to it."""

import numpy as np
from jaxtyping import Float

from .._linalg.graded import Solution, eigenvalues, solve
from ..analysis.claims import Claim, all_met
from ..analysis.definiteness import involved_states
from ..rules.td import TD
from ..values.linear import Linear
from .assumptions import linear_setting


def fixed_point(td: TD) -> Float[np.ndarray, " m"]:
    """θ* = (ΦᵀAΦ)⁻¹ΦᵀAV*, for `Linear` or `Tabular` values. It need not be stable off-policy.

    Weight decay λ adds λI to ΦᵀAΦ, and makes θ* unique if S is positive semidefinite.

    With dependent features many θ give the fixed point's values, and this is the shortest. TD never
    changes the part of θ that the features ignore. A parameter that never moves, such as a terminal
    state's, is given as 0.
    """
    setting = linear_setting(td)
    theta, free, _ = solve(*setting.parts.flow(float(td.h)))
    rank = len(theta) - free.shape[1]
    if free.size and float(td.weight_decay):
        raise ValueError(
            "ΦᵀAΦ + weight_decay·I is singular in float64, so no one θ is the fixed point. Change "
            "weight_decay, or use equilibria, which gives the shortest one if there are any."
        )
    if free.size and rank < (needed := _feature_rank(td)):
        raise ValueError(
            f"ΦᵀAΦ has rank {rank} in float64 where Φ has rank {needed}, so no one set of values "
            "is the fixed point. Drop nearly dependent features, or use equilibria, which gives "
            "the shortest fixed point if there are any."
        )
    return setting.padded(theta)


def _feature_rank(td: TD) -> int:
    """The rank of Φ on the states that A involves, whatever the sizes of the features."""
    involved = involved_states(td)
    if not isinstance(td.value, Linear) or not involved.size:
        return involved.size
    features = np.asarray(td.value.features)[involved]
    sizes = np.abs(features).max(axis=0)
    return int(np.linalg.matrix_rank(features / np.where(sizes > 0, sizes, 1)))


def _asymptotic_rate(matrix: np.ndarray, solution: Solution) -> float:
    """The least real part of an eigenvalue, without the zeros that only make θ* not unique."""
    spectrum = eigenvalues(matrix)
    rates = np.real(spectrum[np.argsort(np.abs(spectrum))[solution.free.shape[1] :]])
    return float(rates.min(initial=np.inf if solution.exists and rates.size else 0))


def linear_convergence(td: TD) -> Claim:
    """Equations (3) and (6): θ̇ = −ΦᵀAΦ(θ − θ*) converges from every start, with Φ = I if tabular.

    ‖θ(t) − θ*‖ ≤ exp(−λmin·t)‖θ₀ − θ*‖, where λmin is the least eigenvalue of ΦᵀSΦ. `measure`
    takes a run's first saved θ for θ₀, so the bound's time counts from there.

    Results: `fixed_point` (θ*, which is V* if tabular) and `rate` (λmin).
    Facts: `matrix` (ΦᵀAΦ on the parameters that move) and `asymptotic_rate` (the least real part
    of its eigenvalues, negative if TD diverges, without the zeros that dependent features add).
    """
    setting, name = linear_setting(td), "Equations (3) and (6)"
    matrix, drive = setting.parts.flow(float(td.h))
    solution = solve(matrix, drive)
    facts = {"matrix": matrix, "asymptotic_rate": _asymptotic_rate(matrix, solution)}
    if not all_met(setting.assumptions):
        return Claim(name, setting.assumptions, facts=facts)
    centre = setting.padded(solution.theta)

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
        relative=True,
    )
