"""The matrix exponential by scaling and squaring, for ẋ = Bx + c at many times.

`scipy.linalg.expm` rounds a slow component's diagonal entry, 1 − 1e-20, to 1 and so loses its
decay. Here each diagonal entry's difference from 1 is carried beside it.
"""

import itertools

import numpy as np
from jaxtyping import Float

_DEGREE = 15  # of a Taylor series that is exact to rounding up to a norm of ½
_CACHED = 2**15  # entries of the matrices that are squared together


def affine_flow_maps(
    rates: Float[np.ndarray, "m m"], drive: Float[np.ndarray, " m"], ts: Float[np.ndarray, " time"]
) -> Float[np.ndarray, "time m m+1"]:
    """The matrices that take (x₀, 1) to x(t) under ẋ = rates·x + drive, for sorted times."""
    generator = np.vstack([np.column_stack([rates, drive]), np.zeros(len(drive) + 1)])
    # The drive has no bearing on how fast the series converges.
    norm = np.linalg.norm(rates, 1) or 1
    powers = np.array(list(itertools.accumulate([generator / norm] * _DEGREE, np.matmul)))
    maps, group = np.empty((len(ts), *generator[:-1].shape)), _CACHED // generator.size or 1
    for i in range(0, len(ts), group):
        maps[i : i + group] = _exponentials(powers, norm * ts[i : i + group])[:, :-1]
    return maps


def _exponentials(powers: np.ndarray, ts: np.ndarray) -> np.ndarray:
    """exp(tG) for sorted times, from the powers of a generator G of norm 1."""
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
