"""The Levenberg–Marquardt method, from many starting points at once.

SciPy's takes one point at a time, which is ten times slower here. optimistix's compiles its whole
loop for each system, which takes longer than the search.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from ..base.checks import finite

System = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_STEPS = 100


@np.errstate(over="ignore", invalid="ignore")
def settle(
    system: System, starts: Float[np.ndarray, "start m"], max_step: float
) -> Float[np.ndarray, "start m"]:
    """Move each start to a root of `system`, or a local minimum of its norm.

    `system` maps points to residuals and their Jacobians. No step is longer than `max_step`.
    """
    points = np.array(starts)
    residual, jacobian = map(np.array, system(points))
    damping = np.full(len(points), 0.1)
    active = np.flatnonzero(finite(residual) & finite(jacobian))
    for _ in range(_STEPS):
        if not active.size:
            break
        step = _step(residual[active], jacobian[active], damping[active])
        length = np.linalg.norm(step, axis=1)
        trial = points[active] - step * (max_step / np.maximum(length, max_step))[:, None]
        new_residual, new_jacobian = system(trial)
        lower = np.linalg.norm(new_residual, axis=1) < np.linalg.norm(residual[active], axis=1)
        better = lower & finite(new_jacobian)
        moved = active[better]
        points[moved], residual[moved] = trial[better], new_residual[better]
        jacobian[moved] = new_jacobian[better]
        damping[active] = np.maximum(damping[active] * np.where(better, 1 / 3, 4), 1e-14)
        active = active[length > 1e-15 * (max_step + np.linalg.norm(trial, axis=1))]
    return points


def _step(residual: np.ndarray, jacobian: np.ndarray, damping: np.ndarray) -> np.ndarray:
    left, values, right = np.linalg.svd(jacobian, full_matrices=False)
    largest = np.where(values[:, :1] > 0, values[:, :1], 1)
    values = values / largest
    weights = values / (values**2 + damping[:, None] ** 2) / largest
    return np.einsum("pkm,pk->pm", right, weights * np.einsum("pnk,pn->pk", left, residual))
