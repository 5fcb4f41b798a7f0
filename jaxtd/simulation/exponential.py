"""The flow θ̇ = −ΦᵀA(Φθ − V*) as a matrix for each time, accurate however long the time."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Float

_DEGREE = 15  # of a Taylor series that is exact to rounding up to a norm of ½
_ILL_CONDITIONED = 1e4
_CACHED = 2**15  # entries of the matrices that are squared together


def flow_maps(
    matrix: Any, features: Float[np.ndarray, "n m"] | None, target: Any, ts: np.ndarray
) -> Float[np.ndarray, "time m m+1"]:
    """The matrices that take (θ₀, 1) to θ(t). No fixed point has to exist. None stands for Φ = I.

    Rounding in ΦᵀAΦ would give a direction that never moves a rate near 1e-16, and so an error
    that grows with t. On the principal axes of Φ, such a direction has a row of exact zeros.
    """
    if features is None:
        return _affine_maps(-(matrix @ np.eye(len(target))), matrix @ target, ts)
    rates = -features.T @ (matrix @ features)
    units = np.sqrt(np.abs(np.diag(rates)))  # Features of unlike sizes are no reason to turn.
    balanced = rates / np.outer(*[np.where(units > 0, units, 1)] * 2)
    if not np.isfinite(balanced).all() or np.linalg.cond(balanced) < _ILL_CONDITIONED:
        return _affine_maps(rates, features.T @ (matrix @ target), ts)
    m, weights = len(rates), np.sqrt(abs(matrix) @ np.ones(len(target)))
    _, sizes, axes = np.linalg.svd(np.linalg.qr(weights[:, None] * features, mode="r"))
    turned = features @ axes.T
    moving = turned * (np.arange(m) < np.sum(sizes > 1e-14 * sizes[0]))
    maps = axes.T @ _affine_maps(-moving.T @ (matrix @ turned), moving.T @ (matrix @ target), ts)
    maps[:, :, :m] = maps[:, :, :m] @ axes
    return np.where(ts[:, None, None] > 0, maps, np.eye(m, m + 1))


def _affine_maps(rates: np.ndarray, drive: np.ndarray, ts: np.ndarray) -> np.ndarray:
    """exp(tG), where (θ, 1)˙ = G(θ, 1) stands for θ̇ = rates·θ + drive."""
    generator = np.vstack([np.column_stack([rates, drive]), np.zeros(len(drive) + 1)])
    # The drive has no bearing on how fast the series converges.
    norm = np.linalg.norm(rates, 1) or 1
    powers = np.array(list(itertools.accumulate([generator / norm] * _DEGREE, np.matmul)))
    maps, group = np.empty((len(ts), *generator[:-1].shape)), _CACHED // generator.size or 1
    for i in range(0, len(ts), group):
        maps[i : i + group] = _exponentials(powers, norm * ts[i : i + group])[:, :-1]
    return maps


def _exponentials(powers: np.ndarray, ts: np.ndarray) -> np.ndarray:
    """By scaling and squaring, for sorted times and the powers of a generator of norm 1.

    `scipy.linalg.expm` would round a slow state's diagonal entry, 1 − 1e-20, to 1 and so lose its
    decay. Here each diagonal entry's difference from 1 is carried beside it.
    """
    halvings = np.maximum(np.frexp(ts)[1] + 1, 0) * (ts > 0)
    orders = np.arange(1, _DEGREE + 1)
    terms = np.ldexp(ts, -halvings)[:, None] ** orders / orders.cumprod(dtype=float)
    maps = np.tensordot(terms, powers, 1)
    diagonal = np.einsum("tii->ti", maps)
    excess = diagonal.copy()
    diagonal += 1
    for done in range(halvings.max()):
        first = np.argmax(halvings > done)
        part, change = maps[first:], excess[first:]
        squared = part @ part
        diagonal[first:] = 0
        change[:] = change * (2 + change) + np.einsum("tij,tji->ti", part, part)
        part[:] = squared
        near = np.abs(change) < 0.5
        np.copyto(diagonal[first:], 1 + change, where=near)
        np.copyto(change, diagonal[first:] - 1, where=~near)
    return maps
