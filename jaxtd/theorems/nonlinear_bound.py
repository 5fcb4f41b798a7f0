"""Ultimate boundedness near a minimum of the Lyapunov function E: the paper's Theorem 4.2."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from .._linalg.levenberg_marquardt import settle
from ..analysis.claims import Assumption, Claim, all_met
from ..analysis.definiteness import definite
from ..analysis.equilibria import at_rest, require_concrete
from ..analysis.local import local
from ..base.randomness import generator_or_fixed
from ..dynamics.bracket import Field
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.images import transformed
from ..rules.td import TD
from .assumptions import checked_ball
from .comparison_functions import ClassK, estimated, extremes, inverse, verified
from .largest_remainder import largest_remainder

_MAX_SIZE = 128
_LEVELS = 256


def nonlinear_bound(
    td: GradientSystem,
    transform: Field | None,
    centre: ArrayLike,
    radius: float,
    *,
    alphas: Sequence[ClassK] | None = None,
    delta: float | None = None,
    beta: float = 0.9,
    sharp: bool = False,
    key: PRNGKeyArray | None = None,
) -> Claim:
    """Theorem 4.2: in the end ‖z − z*‖ ≤ ρ(δ) = α₁⁻¹(α₂(α₃⁻¹(δ√α₄(r)/β))).

    With s = ‖z − z*‖ < r it needs (39), α₁(s) ≤ E(z) − E(z*) ≤ α₂(s), then (40),
    α₃(s) ≤ ‖∇E‖² ≤ α₄(s), and (41), h²‖R^h‖ ≤ δ < βα₃(s₀)/√α₄(r). It holds from
    ‖z₀ − z*‖ ≤ s₀ = α₂⁻¹(α₁(r)). R^h is the whole remainder, so T need not solve the PDE. All three
    are checked on samples, so the result is an estimate and says so.

    Args:
        td: a `TD` or a `PerturbedGradient`.
        transform: T, or None to apply the theorem to θ itself.
        centre: z*, or a point near it, such as one from `equilibria(..., flow="gradient")`.
        radius, beta: r and β.
        alphas: α₁ to α₄, as functions of one number. By default each is estimated as cᵢs².
        delta: δ. By default the largest remainder found on the ball.
        sharp: go beyond the paper, by Ė ≤ −‖∇E‖(‖∇E‖ − δ), which needs no α₄. Then
            δ < β√α₃(s₀) is enough, and ρ = α₁⁻¹(α₂(α₃⁻¹(δ²/β²))).
        key: picks the samples. Without it the choice is fixed.

    Results: `start_radius` (s₀), `time` (after which ρ holds), `rho` (δ -> ρ(δ)) and `alphas`.
    Facts: `centre`, `least_delta` and `delta_limit`. For a T that is linear in h, `least_delta`
    shrinks at least in proportion to a small h, so their ratio tells which h is small enough.
    """
    require_concrete(td, Flow)
    td = td.gradient_system()
    radius, delta, beta = checked_ball(radius, delta, beta)
    shift = jnp.zeros_like if transform is None else td.checked_transform(transform)
    guess, name = _checked(td, centre, alphas), "Theorem 4.2" + ", sharpened" * sharp
    subject = "V" if isinstance(td, TD) else "the energy"
    assumptions = [definite(td)] if isinstance(td, TD) else []
    assumptions.append(
        Assumption(f"{subject} has three continuous derivatives", td.smoothness, "≥", 3)
    )
    if not all_met(assumptions):
        return Claim(name, assumptions)
    settled = settle(lambda points: local(td, points).flow(0), guess[None], radius)
    (stationary,), (jacobian,) = at_rest(td, 0, settled, radius)
    minimum, random = settled[0], generator_or_fixed(key)
    distance = np.linalg.norm(minimum - guess) if stationary else np.inf
    assumptions.append(
        Assumption("an equilibrium z* lies within r of centre", distance, "≤", radius)
    )
    if not all_met(assumptions):
        return Claim(name, assumptions)

    seen, facts = extremes(td, minimum, radius, random), {"centre": minimum}
    if alphas is None:
        alphas, checks = estimated(seen, np.linalg.eigvalsh(-jacobian))
    else:
        checks = verified(alphas, seen, radius)
    if not all_met(assumptions := assumptions + checks):
        return Claim(name, assumptions, facts=facts)
    least, checks = largest_remainder(td, shift, minimum, radius, random)
    if not all_met(assumptions := assumptions + checks):
        return Claim(name, assumptions, facts=facts)

    alpha1, alpha2, alpha3, alpha4 = alphas
    start, largest_gradient = inverse(alpha2, alpha1(radius), radius), alpha4(radius) ** 0.5
    limit = float(beta * (alpha3(start) ** 0.5 if sharp else alpha3(start) / largest_gradient))
    if delta is not None:
        assumptions.append(
            Assumption("δ bounds the remainder on the ball", least, "≤", delta, True)
        )
    delta = least if delta is None else delta
    assumptions.append(Assumption("δ is admissible, by (41)", delta, "<", limit, True))
    facts |= {"least_delta": least, "delta_limit": limit}
    if not all_met(assumptions):
        return Claim(name, assumptions, facts=facts)

    def threshold(delta: float) -> float:
        """The distance beyond which Ė ≤ −(1 − β)α₃."""
        if not 0 <= delta < limit:
            raise ValueError(f"delta is {delta:g}, but (41) admits only 0 ≤ δ < {limit:g}.")
        return inverse(alpha3, delta / beta * (delta / beta if sharp else largest_gradient), radius)

    def rho(delta: float) -> float:
        return inverse(alpha1, alpha2(threshold(delta)), radius)

    levels = np.geomspace(start, threshold(delta) or 1e-12 * start, _LEVELS)
    energies, speeds = (np.array([float(alpha(s)) for s in levels]) for alpha in (alpha2, alpha3))
    times = np.r_[0, np.cumsum(-np.diff(energies) / ((1 - beta) * speeds[1:]))]
    bounds = np.array([inverse(alpha1, energy, radius) for energy in energies])
    time = times[-1] if delta else np.inf
    return Claim(
        name,
        assumptions,
        "‖θ − z*‖" if transform is None else "‖z − z*‖",
        rho(delta),
        results={"start_radius": start, "time": time, "rho": rho, "alphas": tuple(alphas)},
        facts=facts,
        curve=lambda ts: np.r_[np.nan, bounds][np.searchsorted(times, ts, side="right")],
        observe=lambda x: np.linalg.norm(np.asarray(transformed(shift, x)) - minimum, axis=-1),
        size=td.size,
    )


def _checked(td: GradientSystem, centre: ArrayLike, alphas: object) -> np.ndarray:
    guess = np.asarray(td.checked("centre", centre))
    if guess.ndim != 1:
        raise ValueError(f"centre has shape {guess.shape}, but must be one θ.")
    if len(guess) > _MAX_SIZE:
        raise ValueError(
            f"td has {len(guess):,} parameters, but samples say little of a ball in more than "
            f"{_MAX_SIZE} dimensions. Use compare to measure the remainder along trajectories."
        )
    four = isinstance(alphas, Sequence) and len(alphas) == 4 and all(map(callable, alphas))
    if alphas is not None and not four:
        raise TypeError(f"alphas must be the four functions α₁ to α₄, not {alphas!r}.")
    return guess
