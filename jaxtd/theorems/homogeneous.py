"""Boundedness of TD for homogeneous value functions (Brandfonbrener and Bruna, 2020)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._jax.lapack import map_rows
from .._jax.padded import in_blocks
from ..analysis.claims import Assumption, Claim
from ..analysis.linear_td import is_linear
from ..base.checks import count
from ..base.machine import require_memory
from ..rules.td import TD
from ..values.value import Value
from .assumptions import checked_points
from .on_policy import on_policy


def homogeneous_bound(td: TD, theta: ArrayLike, *, linear: int = 0) -> Claim:
    """If V(cθ) = cᵏV(θ) for c > 0, then liminf ‖V(θ(t))‖_μ ≤ ‖(I − γP)V*‖_μ/(1 − γ) from any start.

    ‖θ‖ falls whenever ‖V‖_μ is above the bound. ReLU networks without biases are such models.
    Homogeneity is tested by Euler's identity ∇V·θ = kV on the rays through `theta` [..., m], so
    unless V is linear this is an estimate. For n-step TD and TD(λ), I − γP is D⁻¹A and γ is κ.

    With `linear=p`, V may be Φθ₁ + f(θ₂), where θ₁ is the first p parameters and f is homogeneous.
    For the μ-weighted projection Π onto Φ, liminf ‖V − ΠV*‖_μ ≤ ‖(I − γP)(V* − ΠV*)‖_μ/(1 − γ).

    Fact: `degree`, k.
    """
    name, points = "Homogeneous bound", checked_points(td, theta)
    assumptions, policy = on_policy(td)
    if count("linear", linear, 0) >= td.value.size:
        raise ValueError(f"linear is {linear}, but must be below m = {td.value.size}.")
    degree, rest = 1.0, points * (np.arange(td.value.size) >= linear)
    features = np.zeros((td.value.state_count, 0))
    if linear:
        require_memory("Φ", 8 * linear * (td.value.state_count + td.value.size), "Lower linear.")
        features = _slopes(td, points[0], np.eye(linear, td.value.size))[1].T
        whole, parts = _values(td, points), points[:, :linear] @ features.T + _values(td, rest)
        residual = np.abs(whole - parts).max() / (np.abs(whole).max() or 1)
        assumptions.append(Assumption("V is Φθ₁ + f(θ₂)", residual, "≤", 1e-9, not is_linear(td)))
    if not is_linear(td):
        # One point of a ray can pass by chance, and a saturated network passes far out.
        unit = rest / np.abs(rest).max(axis=1, keepdims=True).clip(1e-300)
        rays = np.vstack([rest, unit / 2, unit / 16])
        values, slopes = _slopes(td, rays, rays)
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = np.maximum(np.abs(values), np.abs(slopes)).max(axis=1, keepdims=True)
            values, slopes = (part / np.where(scale, scale, 1) for part in (values, slopes))
            degree = np.sum(values * slopes) / np.sum(values**2)
        residual = np.abs(slopes - degree * values).max()
        assumptions.append(Assumption("V is homogeneous: ∇V·θ = kV", residual, "≤", 1e-9, True))
        assumptions.append(Assumption("its degree k is positive", degree, ">", 1e-9, True))
    if policy is None:
        return Claim(name, assumptions, facts={"degree": degree})
    stationary, target = policy.stationary, np.asarray(td.process.true_values)
    weighted = features * stationary[:, None] ** 0.5
    units = np.linalg.norm(weighted, axis=0)
    units[units == 0] = 1  # At unit length, a small feature is not lost in rounding.
    fit = features / units @ np.linalg.lstsq(weighted / units, target * stationary**0.5)[0]
    errors = (td.symmetric.matrix() + float(td.h) * td.rotation.matrix()) @ (target - fit)
    bound = np.linalg.norm(errors[stationary > 0] / stationary[stationary > 0] ** 0.5) / (
        1 - policy.contraction
    )
    return Claim(
        name,
        assumptions,
        "‖V(θ) − ΠV*‖_μ" if linear else "‖V(θ)‖_μ",
        bound,
        facts={"degree": degree},
        curve=lambda _: bound,
        observe=lambda theta: np.sqrt((_values(td, theta) - fit) ** 2 @ stationary),
        size=td.value.size,
        sense="liminf",
    )


def _values(td: TD, theta: np.ndarray) -> np.ndarray:
    """V at points that may be NaN."""
    points = theta.reshape(-1, td.value.size)
    return _slopes(td, points, points)[0].reshape(*theta.shape[:-1], td.value.state_count)


def _slopes(td: TD, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """V and ∇V·direction, as [2, point, n]."""
    pairs = np.stack(np.broadcast_arrays(points, directions), axis=1)
    size = int(np.clip(2**22 // (td.value.state_count * td.value.size), 1, 64))
    return in_blocks(lambda block: _values_and_slopes(td.value, block), pairs, size).swapaxes(0, 1)


@jax.jit
def _values_and_slopes(value: Value, pairs: Float[Array, "point 2 m"]) -> Float[Array, "point 2 n"]:
    return map_rows(lambda pair: jnp.stack(jax.jvp(value, (pair[0],), (pair[1],))), pairs)
