"""The matrix exponential of the flow θ̇ = −ΦᵀA(Φθ − V*), accurate however long the time."""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from .._linalg.graded import diagonal_scales
from .._linalg.scaling_and_squaring import affine_flow_maps

_ILL_CONDITIONED = 1e4


def flow_maps(
    matrix: np.ndarray | csr_array,
    features: Float[np.ndarray, "n m"] | None,
    target: Float[np.ndarray, " n"],
    ts: np.ndarray,
) -> Float[np.ndarray, "time m m+1"]:
    """The matrices that take (θ₀, 1) to θ(t). No fixed point has to exist. None stands for Φ = I.

    Rounding in ΦᵀAΦ would give a direction that never moves a rate near 1e-16, and so an error
    that grows with t. On the principal axes of Φ, such a direction has a row of exact zeros.
    """
    if features is None:
        return affine_flow_maps(-(matrix @ np.eye(len(target))), matrix @ target, ts)
    rates = -features.T @ (matrix @ features)
    scales = diagonal_scales(rates)  # Features of unlike sizes alone need no change of basis.
    balanced = rates / scales / scales[:, None]
    if not np.isfinite(balanced).all() or np.linalg.cond(balanced) < _ILL_CONDITIONED:
        return affine_flow_maps(rates, features.T @ (matrix @ target), ts)
    m, weights = len(rates), np.sqrt(abs(matrix) @ np.ones(len(target)))
    _, sizes, axes = np.linalg.svd(np.linalg.qr(weights[:, None] * features, mode="r"))
    rotated = features @ axes.T
    moving = rotated * (np.arange(m) < np.sum(sizes > 1e-14 * sizes[0]))
    maps = axes.T @ affine_flow_maps(
        -moving.T @ (matrix @ rotated), moving.T @ (matrix @ target), ts
    )
    maps[:, :, :m] = maps[:, :, :m] @ axes
    return np.where(ts[:, None, None] > 0, maps, np.eye(m, m + 1))
