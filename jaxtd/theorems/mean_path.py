"""Mean-path TD, θ ← θ + αḡ(θ) with ḡ = `td.field`: the lecture's Lemmas 2 and 3 and Theorem 2.

They are stated for TD(0). For n-step TD and TD(λ) the same proofs hold with γ replaced by κ, which
is γⁿ and γ(1 − λ)/(1 − γλ).
"""

import numpy as np
from numpy.typing import ArrayLike

from .._linalg.graded import eigenvalues
from ..analysis.claims import Claim, all_met
from ..rules.td import TD
from .assumptions import checked_start
from .on_policy import linear_td


def progress_bound(td: TD) -> Claim:
    """Lemma 2: (θ* − θ)ᵀḡ(θ) ≥ (1 − γ)‖V_θ − V_θ*‖²_D at every θ.

    The bounded quantity is the right side over the left, which is at most 1.
    Results: `fixed_point`, `constant` (1 − γ) and `tightest`, the largest constant that holds here.
    """
    name, (assumptions, found) = "Lecture, Lemma 2", linear_td(td)
    if found is None:
        return Claim(name, assumptions)
    linear, constant = found[1], 1 - found[0].contraction
    basis, symmetric = linear.whitened(), (linear.matrix + linear.matrix.T) / 2
    tightest = np.linalg.eigvalsh(basis.T @ symmetric @ basis).min(initial=np.inf)

    def observe(theta: np.ndarray) -> np.ndarray:
        offset = linear.offset(theta)
        progress = np.sum(offset @ symmetric * offset, axis=-1)
        return _ratio(constant * linear.value_error(theta), progress)

    return Claim(
        name,
        assumptions,
        "(1 − γ)‖V_θ − V_θ*‖²_D / (θ* − θ)ᵀḡ(θ)",
        1,
        results={"fixed_point": linear.fixed_point, "constant": constant, "tightest": tightest},
        curve=np.ones_like,
        observe=observe,
        size=td.value.size,
        clock="step",
    )


def update_bound(td: TD) -> Claim:
    """Lemma 3: ‖ḡ(θ)‖ ≤ 2‖V_θ − V_θ*‖_D at every θ, if ‖φ(s)‖ ≤ 1.

    The lecture's proof drops the 2 in its last line.
    Fact: `tightest`, the smallest constant that holds here. Where it exceeds 1, the 2 is needed.
    """
    name, (assumptions, found) = "Lecture, Lemma 3", linear_td(td)
    if found is None:
        return Claim(name, assumptions)
    linear = found[1]
    tightest = np.linalg.svdvals(linear.matrix @ linear.whitened()).max(initial=0)

    def observe(theta: np.ndarray) -> np.ndarray:
        update = np.linalg.norm(linear.offset(theta) @ linear.matrix.T, axis=-1)
        return _ratio(update, np.sqrt(linear.value_error(theta)))

    return Claim(
        name,
        [*assumptions, linear.bounded_features],
        "‖ḡ(θ)‖ / ‖V_θ − V_θ*‖_D",
        2,
        facts={"tightest": tightest},
        curve=lambda _: 2,
        observe=observe,
        size=td.value.size,
        clock="step",
    )


def mean_path_rate(td: TD, start: ArrayLike) -> Claim:
    """Theorem 2: with α = (1 − γ)/4, ‖θ_T − θ*‖² ≤ exp(−(1 − γ)²ωT/4)‖θ₀ − θ*‖² on the mean path.

    ω is the least eigenvalue of ΦᵀDΦ. The run to draw it against is
    `mean_path(td, start, steps, claim["step_size"])`.

    Results: `step_size`, `rate` ((1 − γ)²ω/4), `true_rate` (the rate at which the squared distance
    falls in the end), `fixed_point`, and `average_bound`, which takes T to Bhandari, Russo and
    Singal's bound on ‖V_θ̄ − V_θ*‖²_D for the mean θ̄ of θ₀, …, θ_(T−1): 4‖θ₀ − θ*‖²/(T(1 − γ)²).
    Fact: `omega`.
    """
    name, (assumptions, found) = "Lecture, Theorem 2", linear_td(td)
    theta = checked_start(td, start)
    if found is None:
        return Claim(name, assumptions)
    linear, gap = found[1], 1 - found[0].contraction
    assumptions, omega = [*assumptions, linear.bounded_features, linear.full_rank], linear.omega
    if not all_met(assumptions):
        return Claim(name, assumptions, facts={"omega": omega})
    step_size, rate, first = gap / 4, gap**2 * omega / 4, linear.squared_distance(theta)
    changes = step_size * eigenvalues(linear.matrix)
    results = {
        "step_size": step_size,
        "rate": rate,
        "true_rate": -np.log1p(np.abs(changes) ** 2 - 2 * np.real(changes)).max(),
        "fixed_point": linear.fixed_point,
        "average_bound": lambda steps: 4 * first / (np.asarray(steps) * gap**2),
    }
    return Claim(
        name,
        assumptions,
        "‖θ − θ*‖²",
        results=results,
        facts={"omega": omega},
        curve=lambda steps: np.exp(-rate * steps) * first,
        observe=linear.squared_distance,
        size=td.value.size,
        clock="step",
    )


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """top/bottom, taken as 0 at θ*, where both vanish."""
    return top / np.where(bottom == 0, np.inf, bottom)
