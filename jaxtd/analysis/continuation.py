"""Numerical continuation of equilibria in h, to find where their eigenvalues turn complex."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from ..base.checks import finite

Linearised = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_FIRST, _LAST, _GROWTH = 1e-4, 1e4, 0.25  # the scan, in units of ‖D𝒮‖/‖D𝒜_Ω‖
_MAX_STEPS, _NEWTON_STEPS = 200, 6


def complex_onset(
    linearised: Linearised, points: Float[np.ndarray, "point m"], size: float
) -> Float[np.ndarray, " point"]:
    """Follow each critical point as h grows from 0, until the Jacobian's spectrum is not real.

    `linearised(points, h)` gives TD's field and its Jacobian, and `size` is a typical length. The
    result is infinite where the spectrum stays real, and NaN where the equilibrium is lost first.
    """
    points, low = np.array(points), np.zeros(len(points))
    at_zero, at_one = (linearised(points, low + h)[1] for h in (0, 1))
    norm, change = (np.linalg.norm(part, axis=(1, 2)) for part in (at_zero, at_one - at_zero))
    unit = np.divide(norm, change, out=np.ones_like(norm), where=(change > 0) & (norm > 0))
    high, increment = np.full_like(low, np.inf), _FIRST * unit
    for _ in range(_MAX_STEPS):
        bracketed = (low >= (1 - 1e-9) * high) | (high < 1e-13 * unit)
        ended = bracketed | (low >= _LAST * unit)
        if not (i := np.flatnonzero(~ended & (increment > 1e-6 * low + 1e-13 * unit))).size:
            break
        h = np.minimum(low[i] + increment[i], (low[i] + high[i]) / 2)
        moved, jacobian, found = _follow(linearised, points[i], h, size)
        spectra = np.linalg.eigvals(jacobian)
        real = np.abs(np.imag(spectra)).max(axis=1) <= 1e-14 * np.abs(spectra).max(axis=1)
        low[i[found & real]], points[i[found & real]] = h[found & real], moved[found & real]
        high[i[found & ~real]] = h[found & ~real]
        longer = np.minimum(2 * increment[i], np.maximum(_GROWTH * low[i], _FIRST * unit[i]))
        increment[i] = np.where(found, longer, increment[i] / 4)
    onset = np.where(high < 1e-13 * unit, 0, high)
    return np.where(np.isinf(high) & (low < _LAST * unit), np.nan, onset)


def _follow(
    linearised: Linearised, points: np.ndarray, h: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corrector: Newton's method, which fails unless each step is under half the last."""
    found, allowed, length = np.ones(len(h), bool), np.full(len(h), size / 4), np.zeros(len(h))
    jacobian, small = np.zeros(0), 1e-9 * (size + np.linalg.norm(points, axis=1))
    for _ in range(_NEWTON_STEPS):
        field, jacobian = linearised(points, h)
        found &= finite(field) & finite(jacobian)
        field, jacobian = (np.nan_to_num(x, posinf=0, neginf=0) for x in (field, jacobian))
        if not field.any():
            return points, jacobian, found
        step = np.einsum("pij,pj->pi", np.linalg.pinv(jacobian), field)
        length = np.linalg.norm(step, axis=1)
        found &= length <= np.maximum(allowed, small)
        points, allowed = points - step * found[:, None], length / 2
        if np.all(~found | (length <= small)):
            break
    return points, jacobian, found & (length <= small)
