"""The reversibility coefficient ρ, and convergence while the tangent kernel is well conditioned.

Both are from Brandfonbrener and Bruna (2020).
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from .._linalg.graded import rounding_level, symmetric_spectrum
from ..analysis.claims import Assumption, Claim, all_met
from ..analysis.definiteness import definite
from ..analysis.equilibria import require_concrete
from ..analysis.linear_td import is_linear
from ..processes.process import Process
from ..rules.td import TD
from .assumptions import checked_points, no_weight_decay
from .tangent_kernel import along_points

MAX_STATES = 2048


def reversibility_coefficient(problem: TD | Process) -> float:
    """ρ = inf (‖Sv‖² + ‖Av‖²)/‖hΩv‖² over all v. It is infinite for a reversible chain.

    A `TD` gives that of its own A, so n-step TD gives ρₙ, with A = D(I − (γP)ⁿ).
    """
    _, symmetric, skew = _parts(problem)
    if not skew.any():
        return np.inf
    stacked = np.vstack([symmetric, symmetric + skew])
    # ρ does not depend on the units of each entry of v, so rare states need not lose digits.
    units = np.abs(stacked).max(axis=0)
    _, sizes, directions = np.linalg.svd(stacked / units, full_matrices=False)
    kept = sizes > rounding_level(sizes)
    return float(np.linalg.norm(skew / units @ directions[kept].T / sizes[kept], 2) ** -2)


def conditioning_test(td: TD, theta: ArrayLike) -> Claim:
    """TD converges to V* while the kernel K = ∇V∇Vᵀ has a condition number below ρ.

    Then E(θ(t)) ≤ exp(−rate·t)E(θ₀), with rate = 2λmin(S)·min(λmin(K) − λmax(K)/ρ). K is examined
    at the points `theta` [..., m], such as a run's, so unless V is linear this is an estimate. Only
    states that are updated count. `measure` takes a run's first saved θ for θ₀, so the bound's time
    counts from there.

    Result: `rate`. Facts: `rho`, and `condition`, K's condition number at each point.
    """
    name, points = "Conditioning test", checked_points(td, theta)
    support, symmetric, _ = _parts(td)
    rho = reversibility_coefficient(td)
    facts: dict[str, object] = {"rho": rho}
    enough = Assumption("there is a parameter for each state", td.value.size, "≥", support.size)
    assumptions = [definite(td), enough]
    if float(td.weight_decay):
        assumptions.append(no_weight_decay(td))
    if not all_met(assumptions):
        return Claim(name, assumptions, facts=facts)
    lowest, highest = along_points(td, points, support)[0].T[[-1, 0]]
    with np.errstate(divide="ignore", invalid="ignore"):
        condition = np.where(lowest > 1e-28 * highest, highest / lowest, np.inf)
    facts["condition"] = condition.reshape(np.shape(theta)[:-1])
    statement, estimated = "K's condition number is below ρ", not is_linear(td)
    assumptions.append(Assumption(statement, condition.max(), "<", rho, estimated))
    least = max(symmetric_spectrum(symmetric).values[0], 0)
    rate = 2 * least * np.min(lowest - highest / rho)

    def observe(theta: np.ndarray) -> np.ndarray:
        energy = along_points(td, theta, None)[2]
        return energy / np.where(energy[..., :1] == 0, np.inf, energy[..., :1])

    return Claim(
        name,
        assumptions,
        "E(θ) / E(θ₀)",
        results={"rate": rate},
        facts=facts,
        curve=lambda ts: np.exp(-rate * ts),
        observe=observe,
        size=td.value.size,
        relative=True,
    )


def _parts(problem: TD | Process) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states that A touches, and S and hΩ on them."""
    if isinstance(problem, Process):
        symmetric, rotation, h = problem.split()
    else:
        require_concrete(problem)
        symmetric, rotation, h = problem.symmetric, problem.rotation, problem.h
    parts = csr_array(symmetric.matrix()), csr_array(float(h) * rotation.matrix())
    support = np.flatnonzero((abs(parts[0]) + abs(parts[1])).sum(axis=1))
    if support.size > MAX_STATES:
        raise ValueError(
            f"ρ factors A whole, so it takes up to {MAX_STATES} states, not {support.size}. Use "
            "irreversibility, which has no such limit."
        )
    symmetric, skew = (part[support][:, support].toarray() for part in parts)
    return support, symmetric, skew
