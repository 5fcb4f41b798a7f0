"""Brandfonbrener and Bruna's (2020) conditions under which nonlinear TD behaves."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from scipy.sparse import csr_array

from .._jax.lapack import map_rows
from .._linalg.graded import rounding_level, symmetric_spectrum
from ..analysis.claims import Assumption, Claim, all_met
from ..analysis.definiteness import definite
from ..analysis.equilibria import require_concrete
from ..analysis.linear_td import is_linear
from ..base.checks import count
from ..base.machine import require_memory
from ..dynamics.td import TD
from ..processes.process import Process
from ..values.value import Value
from .on_policy import on_policy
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


def conditioning_test(td: TD, theta: Any) -> Claim:
    """TD converges to V* while the kernel K = ∇V∇Vᵀ has a condition number below ρ.

    Then E(θ(t)) ≤ exp(−rate·t)E(θ₀), with rate = 2λmin(S)·min(λmin(K) − λmax(K)/ρ). K is examined
    at the points `theta` [..., m], such as a run's, so unless V is linear this is an estimate. Only
    states that are updated count. `measure` takes a run's first saved θ for θ₀, so the bound's time
    counts from there.

    Result: `rate`. Facts: `rho`, and `condition`, K's condition number at each point.
    """
    name, points = "Conditioning test", _points(td, theta)
    support, symmetric, _ = _parts(td)
    facts: dict[str, Any] = {"rho": reversibility_coefficient(td)}
    enough = Assumption("there is a parameter for each state", td.value.size, "≥", support.size)
    assumptions = [definite(td), enough]
    if not all_met(assumptions):
        return Claim(name, assumptions, facts=facts)
    lowest, highest = along_points(td, points, support)[0].T[[-1, 0]]
    with np.errstate(divide="ignore", invalid="ignore"):
        condition = np.where(lowest > 1e-28 * highest, highest / lowest, np.inf)
    facts["condition"] = condition.reshape(np.shape(theta)[:-1])
    statement, estimated = "K's condition number is below ρ", not is_linear(td)
    assumptions.append(Assumption(statement, condition.max(), "<", facts["rho"], estimated))
    least = max(symmetric_spectrum(symmetric).values[0], 0)
    rate = 2 * least * np.min(lowest - highest / facts["rho"])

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


def homogeneous_bound(td: TD, theta: Any, *, linear: int = 0) -> Claim:
    """If V(cθ) = cᵏV(θ) for c > 0, then liminf ‖V(θ(t))‖_μ ≤ ‖(I − γP)V*‖_μ/(1 − γ) from any start.

    ‖θ‖ falls whenever ‖V‖_μ is above the bound. ReLU networks without biases are such models.
    Homogeneity is tested by Euler's identity ∇V·θ = kV on the rays through `theta` [..., m], so
    unless V is linear this is an estimate. For n-step TD and TD(λ), I − γP is D⁻¹A and γ is κ.

    With `linear=p`, V may be Φθ₁ + f(θ₂), where θ₁ is the first p parameters and f is homogeneous.
    For the μ-weighted projection Π onto Φ, liminf ‖V − ΠV*‖_μ ≤ ‖(I − γP)(V* − ΠV*)‖_μ/(1 − γ).

    Fact: `degree`, k.
    """
    name, points = "Homogeneous bound", _points(td, theta)
    assumptions, policy = on_policy(td)
    if count("linear", linear, 0) >= td.value.size:
        raise ValueError(f"linear is {linear}, but must be below m = {td.value.size}.")
    degree, rest = 1.0, points * (np.arange(td.value.size) >= linear)
    features = np.zeros((td.value.state_count, 0))
    if linear:
        require_memory("Φ", 8 * linear * (td.value.state_count + td.value.size), "Lower linear.")
        features = _slopes(td, points[0], np.eye(linear, td.value.size))[1].T
        whole, parts = _values(td, points), points[:, :linear] @ features.T + _values(td, rest)
        defect = np.abs(whole - parts).max() / (np.abs(whole).max() or 1)
        assumptions.append(Assumption("V is Φθ₁ + f(θ₂)", defect, "≤", 1e-9, not is_linear(td)))
    if not is_linear(td):
        # One point of a ray can pass by chance, and a saturated network passes far out.
        unit = rest / np.abs(rest).max(axis=1, keepdims=True).clip(1e-300)
        rays = np.vstack([rest, unit / 2, unit / 16])
        values, slopes = _slopes(td, rays, rays)
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = np.maximum(np.abs(values), np.abs(slopes)).max(axis=1, keepdims=True)
            values, slopes = (part / np.where(scale, scale, 1) for part in (values, slopes))
            degree = np.sum(values * slopes) / np.sum(values**2)
        defect = np.abs(slopes - degree * values).max()
        assumptions.append(Assumption("V is homogeneous: ∇V·θ = kV", defect, "≤", 1e-9, True))
        assumptions.append(Assumption("its degree k is positive", degree, ">", 1e-9, True))
    if policy is None:
        return Claim(name, assumptions, facts={"degree": degree})
    masses, target = policy.masses, np.asarray(td.process.true_values)
    weighted = features * masses[:, None] ** 0.5
    units = np.linalg.norm(weighted, axis=0)
    units[units == 0] = 1  # At unit length, a small feature does not pass for rounding.
    fit = features / units @ np.linalg.lstsq(weighted / units, target * masses**0.5)[0]
    pulls = (td.symmetric.matrix() + float(td.h) * td.rotation.matrix()) @ (target - fit)
    bound = np.linalg.norm(pulls[masses > 0] / masses[masses > 0] ** 0.5) / (1 - policy.contraction)
    return Claim(
        name,
        assumptions,
        "‖V(θ) − ΠV*‖_μ" if linear else "‖V(θ)‖_μ",
        bound,
        facts={"degree": degree},
        curve=lambda _: bound,
        observe=lambda theta: np.sqrt((_values(td, theta) - fit) ** 2 @ masses),
        size=td.value.size,
        sense="liminf",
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
    return support, *(part[support][:, support].toarray() for part in parts)  # pyright: ignore[reportReturnType]


def _points(td: TD, theta: Any) -> np.ndarray:
    require_concrete(td)
    points = np.asarray(td.value.checked("theta", theta)).reshape(-1, td.value.size)
    if not len(points):
        raise ValueError("theta is empty: it needs at least one point.")
    return points


def _values(td: TD, theta: np.ndarray) -> np.ndarray:
    """V at points that may be NaN."""
    points = theta.reshape(-1, td.value.size)
    return _slopes(td, points, points)[0].reshape(*theta.shape[:-1], td.value.state_count)


def _slopes(td: TD, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """V and ∇V·direction, as [2, point, n]. Blocks of one size share one compilation."""
    n, m = td.value.state_count, td.value.size
    pairs, block = np.broadcast_arrays(points, directions), int(np.clip(2**22 // (n * m), 1, 64))
    found = np.empty((2, len(directions), n))
    for i in range(0, len(directions), block):
        given = tuple(np.resize(part[i : i + block], (block, m)) for part in pairs)
        found[:, i : i + block] = np.asarray(_pushed(td.value, given))[:, : len(directions) - i]
    return found


@jax.jit
def _pushed(value: Value, pairs: tuple[Array, Array]) -> tuple[Array, Array]:
    return map_rows(lambda pair: jax.jvp(value, pair[:1], pair[1:]), pairs)
