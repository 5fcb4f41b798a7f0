"""The contraction property of on-policy TD, and the constants that its theorems share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._linalg.graded import Spectrum, solve, symmetric_spectrum
from ..analysis.claims import Assumption, all_met, holds
from ..analysis.equilibria import require_concrete
from ..analysis.linear_td import is_linear
from ..processes.mrp import MRP
from ..rules.td import TD
from ..values.linear import Linear
from .assumptions import linear_setting, no_weight_decay

ROUNDING = 1e-12


class OnPolicy(NamedTuple):
    """A chain with D = diag(μ), so that vᵀAv ≥ (1 − κ)‖v‖²_D for all v.

    Attributes:
        contraction: κ, which is γ for TD(0), γⁿ for n-step TD and γ(1 − λ)/(1 − γλ) for TD(λ).
    """

    chain: MRP
    stationary: Float[np.ndarray, " n"]
    steps: int
    trace: float
    contraction: float


class LinearTD(NamedTuple):
    """On-policy TD with linear values, on the parameters that it changes.

    Attributes:
        matrix: ΦᵀAΦ, so that ḡ(θ) = matrix·(θ* − θ).
        covariance: the spectrum of Σ = ΦᵀDΦ, whose least eigenvalue is ω.
        fixed_point: θ*, the shortest if there are several.
        bounded_features, full_rank: that ‖φ(s)‖ ≤ 1, and that ω > 0.
    """

    moving: Bool[np.ndarray, " m"]
    matrix: np.ndarray
    covariance: Spectrum
    fixed_point: Float[np.ndarray, " m"]
    bounded_features: Assumption
    full_rank: Assumption

    @property
    def omega(self) -> float:
        """ω, the least eigenvalue of Σ."""
        return self.covariance.values[0]

    def offset(self, theta: np.ndarray) -> np.ndarray:
        """θ* − θ."""
        return (self.fixed_point - theta)[..., self.moving]

    def squared_distance(self, theta: np.ndarray) -> np.ndarray:
        """‖θ − θ*‖²."""
        return np.sum(self.offset(theta) ** 2, axis=-1)

    def value_error(self, theta: np.ndarray) -> np.ndarray:
        """‖V_θ − V_θ*‖²_D."""
        values, basis, _ = self.covariance
        return (self.offset(theta) @ basis) ** 2 @ np.maximum(values, 0)

    def whitened(self) -> np.ndarray:
        """A basis of the θ that change V, in which ‖·‖_D is the Euclidean norm."""
        (values, basis, _), seen = self.covariance, ~self.covariance.null
        return basis[:, seen] / np.sqrt(values[seen])


def on_policy(td: TD) -> tuple[list[Assumption], OnPolicy | None]:
    """That `td` is on-policy TD on a discounted chain, and if so its constants."""
    require_concrete(td)
    rule = td.process.experience()
    assumptions = [holds("A comes from a Markov chain by one of TD's rules", rule is not None)]
    if float(td.weight_decay):
        assumptions.append(no_weight_decay(td))
    if rule is None:
        return assumptions, None
    chain, weights = rule.target, None if rule.on_policy else rule.shares
    steps, trace = int(rule.steps or 1), float(rule.trace or 0)
    discount = float(chain.discount)
    assumptions.append(Assumption("the discount is below 1", discount, "<", 1))
    if weights is not None:
        single = len(chain.closed_classes) == 1
        gap = np.abs(np.asarray(weights) - np.asarray(chain.stationary)).sum() if single else np.nan
        assumptions.append(Assumption("the weights are μ, in the 1-norm", gap, "≤", ROUNDING))
    if not all_met(assumptions):
        return assumptions, None
    contraction = discount**steps * (1 - trace) / (1 - discount * trace)
    return assumptions, OnPolicy(chain, np.asarray(chain.stationary), steps, trace, contraction)


def linear_td(td: TD) -> tuple[list[Assumption], tuple[OnPolicy, LinearTD] | None]:
    """That `td` is also linear, and if so its matrices."""
    assumptions, policy = on_policy(td)
    assumptions.append(holds("the values are Linear or Tabular", is_linear(td)))
    if (h := float(td.h)) != (own := float(td.process.irreversibility)):
        limit = own * (1 + ROUNDING)
        assumptions.append(Assumption("h is at most the chain's own", h, "≤", limit))
    if policy is None or not all_met(assumptions):
        return assumptions, None
    setting = linear_setting(td)
    matrix, drive = setting.parts.flow(float(td.h))
    if isinstance(td.value, Linear):
        features, stationary = (
            np.asarray(td.value.features)[policy.stationary > 0],
            policy.stationary,
        )
        longest, features = np.linalg.norm(features, axis=1).max(), features[:, setting.moving]
        spectrum = symmetric_spectrum(features.T @ (stationary[stationary > 0, None] * features))
        if hidden := spectrum.null.sum():
            hidden -= symmetric_spectrum(features.T @ features).null.sum()
        statement = "no direction of θ is seen only by states too rare for float64"
        assumptions.append(Assumption(statement, hidden, "≤", 0))
        if hidden > 0:
            return assumptions, None
    else:
        longest, spectrum = 1, symmetric_spectrum(np.diag(policy.stationary[setting.moving]))
    return assumptions, (
        policy,
        LinearTD(
            setting.moving,
            matrix,
            spectrum,
            setting.padded(solve(matrix, drive).theta),
            Assumption("‖φ(s)‖ ≤ 1 for every state with μ(s) > 0", longest, "≤", 1 + ROUNDING),
            Assumption("ω > 0: Φ has full rank", spectrum.values[0], ">", spectrum.noise[0]),
        ),
    )
