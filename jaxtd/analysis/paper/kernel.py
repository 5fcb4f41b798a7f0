"""Remark 4.3: the tangent kernel ∇V∇Vᵀ along trajectories, and the inequality that it enters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...base.machine import require_memory
from ...dynamics.flow import Flow
from ...dynamics.td import TD
from ...simulation.blocks import layout
from ..claims import Assumption, Claim
from ..equilibria import require_concrete
from .comparison_functions import ClassK
from .setting import definite, extreme_eigenvalue


def tangent_kernel(td: TD, theta: Any, *, alpha: ClassK | None = None, centre: Any = None) -> Claim:
    """Remark 4.3: ‖∇E‖² ≤ 2λmax(S)·E·‖K‖, with K = ∇V∇Vᵀ. The bounded quantity is their ratio.

    Args:
        theta: points [..., m], such as `run.theta`. Those of failed starts give NaN.
        alpha, centre: α₂ and z*, for the remark's second line, with α₂(‖z − z*‖) in place of E.
            That needs E ≤ α₂, which (39) gives only if V* can be represented.

    Facts: `spectrum` (K's leading min(n, m) eigenvalues at each point, falling, the others being
    0), `condition` (K's condition number, infinite if m < n) and `gradient_squared`.
    Result: `limit`, the right side at each point.
    """
    require_concrete(td)
    if (alpha is None) != (centre is None):
        raise ValueError("alpha and centre go together, since α₂ takes the distance from z*.")
    centre = None if centre is None else np.asarray(td.value.checked("centre", centre))
    n, m = td.value.state_count, td.value.size
    require_memory("∇V", 32 * n * m, "Use fewer states or parameters.")
    largest = extreme_eigenvalue(td.symmetric.matrix(), "LA")

    def sides(theta: Any) -> tuple[np.ndarray, ...]:
        spectrum, squared, energy = _evaluated(td, theta)
        ceiling = energy
        if alpha is not None:
            ceiling = np.vectorize(alpha, [float])(np.linalg.norm(theta - centre, axis=-1))
        return spectrum, squared, 2 * largest * ceiling * spectrum[..., 0], energy, ceiling

    def ratio(theta: np.ndarray) -> np.ndarray:
        _, squared, limit, *_ = sides(theta)
        return squared / np.where(limit == 0, np.inf, limit)

    spectrum, squared, limit, energy, ceiling = sides(np.asarray(theta))
    assumptions = [definite(td)]
    if alpha is not None:
        excess = np.max(energy - (1 + 1e-9) * ceiling, initial=-np.inf, where=~np.isnan(energy))
        assumptions.append(Assumption("E ≤ α₂ at every point given", excess, "≤", 0, True))
    with np.errstate(divide="ignore", invalid="ignore"):
        condition = spectrum[..., 0] / (spectrum[..., -1] * (m >= n))
    return Claim(
        "Remark 4.3",
        assumptions,
        f"‖∇E‖² / (2λmax(S)·{'E' if alpha is None else 'α₂'}·‖∇V∇Vᵀ‖)",
        1,
        results={"limit": limit},
        facts={"spectrum": spectrum, "condition": condition, "gradient_squared": squared},
        curve=np.ones_like,
        observe=ratio,
    )


def _evaluated(td: TD, theta: np.ndarray) -> tuple[np.ndarray, ...]:
    td.value.checked("theta", np.nan_to_num(theta))
    if not theta.size:
        raise ValueError("theta is empty: it needs at least one point.")
    points, descent = theta.reshape(-1, td.value.size).astype(float), td.flow("gradient")
    entries = td.value.state_count * td.value.size
    cut = layout(points, len(points), 32 if entries <= 4096 else 1, 32 * entries)
    found = cut.run(lambda block: cut.apply(_one, descent, block), points, "Kernels", None)
    return tuple(part.reshape(theta.shape[:-1] + part.shape[1:]) for part in found)


def _one(descent: Flow, theta: Float[Array, " m"]) -> tuple[Array, Array, Array]:
    jacobian, error = descent.value.jacobian(theta), descent.value(theta) - descent.true_values
    weighted = descent.operator @ error
    found = (
        jnp.linalg.svdvals(jacobian) ** 2,
        jnp.sum((weighted @ jacobian) ** 2),
        error @ weighted / 2,
    )
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(theta).all(), x, jnp.nan), found)
