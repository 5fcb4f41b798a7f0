"""The neural tangent kernel ∇V∇Vᵀ along trajectories, and the paper's Remark 4.3 on it."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._linalg.lanczos import largest_eigenvalue
from .._linalg.singular_values import singular_values
from ..analysis.claims import Assumption, Claim
from ..analysis.definiteness import definite
from ..analysis.equilibria import require_concrete
from ..analysis.linear_td import is_linear
from ..rules.td import TD
from ..simulation.blocks import Layout
from ..values.linear import Linear
from .assumptions import no_weight_decay
from .comparison_functions import ClassK

_MAX_WORK = 2**33  # nm·min(n, m), the cost of factoring one ∇V
_MAX_ENTRIES = 2**27


def tangent_kernel(
    td: TD, theta: ArrayLike, *, alpha: ClassK | None = None, centre: ArrayLike | None = None
) -> Claim:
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
    if float(td.weight_decay):
        return Claim("Remark 4.3", [no_weight_decay(td)])
    n, m = td.value.state_count, td.value.size
    largest = largest_eigenvalue(td.symmetric.matrix())

    def sides(theta: np.ndarray) -> tuple[np.ndarray, ...]:
        spectrum, squared, energy = along_points(td, theta, np.arange(n))
        ceiling = energy
        if alpha is not None:
            ceiling = np.vectorize(alpha, [float])(np.linalg.norm(theta - centre, axis=-1))
        return spectrum, squared, 2 * largest * ceiling * spectrum[..., 0], energy, ceiling

    def ratio(theta: np.ndarray) -> np.ndarray:
        _, squared, limit, *_ = sides(theta)
        with np.errstate(invalid="ignore"):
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
        size=m,
    )


def along_points(td: TD, theta: np.ndarray, states: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The spectrum of K on `states` (empty for None), ‖∇E‖² and E, at points that may be NaN."""
    td.value.checked("theta", np.nan_to_num(theta))
    if not theta.size:
        raise ValueError("theta is empty: it needs at least one point.")
    n, m = td.value.state_count, td.value.size
    rows = None if is_linear(td) else states
    entries = n + m if rows is None else n * m
    if rows is not None and (entries > _MAX_ENTRIES or entries * min(n, m) > _MAX_WORK):
        raise ValueError(
            f"td has m = {m:,} parameters and n = {n:,} states, and ∇V is factored whole, so nm is "
            f"limited to {_MAX_ENTRIES:.1e} and nm·min(n, m) to {_MAX_WORK:.1e}."
        )
    points, shared = theta.reshape(-1, m).astype(float), (td.flow("gradient"), rows)
    layout = Layout.of(False, len(points), 32 if entries <= 4096 else 1, 32 * entries)
    spectrum, *rest = layout.run(lambda x: layout.apply(_one, shared, x), points, "Kernels", None)
    if is_linear(td) and states is not None:
        constant = np.ones(len(states))
        if isinstance(td.value, Linear):
            constant = np.linalg.svdvals(np.asarray(td.value.features)[states]) ** 2
        spectrum = np.where(np.isnan(rest[1])[:, None], np.nan, constant)
    parts = map(np.asarray, (spectrum, *rest))
    return tuple(part.reshape(theta.shape[:-1] + part.shape[1:]) for part in parts)


def _one(
    shared: tuple[TD, np.ndarray | None], theta: Float[Array, " m"]
) -> tuple[Array, Array, Array]:
    descent, rows = shared
    error, spectrum = descent.value(theta) - descent.true_values, jnp.zeros(0)
    if rows is not None:
        spectrum = singular_values(descent.value.jacobian(theta)[rows]) ** 2
    found = spectrum, jnp.sum(descent(theta) ** 2), error @ (descent.operator @ error) / 2
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(theta).all(), x, jnp.nan), found)
