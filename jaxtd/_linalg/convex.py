"""Small convex programs, each handed to one of SciPy's solvers."""

import numpy as np
import scipy.optimize
from jaxtyping import Float


def subspace_meets_box(
    basis: Float[np.ndarray, "m k"], low: Float[np.ndarray, " m"], high: Float[np.ndarray, " m"]
) -> bool:
    """Whether some combination of the columns of `basis` lies between `low` and `high`."""
    if (inside := bool(np.all((low <= 0) & (high >= 0)))) or not basis.size:
        return inside
    within = scipy.optimize.LinearConstraint(basis, low, high)  # pyright: ignore[reportArgumentType]
    anywhere = scipy.optimize.Bounds()
    return scipy.optimize.milp(
        np.zeros(basis.shape[1]), bounds=anywhere, constraints=within
    ).success


def hull_contains_origin(points: Float[np.ndarray, "point m"]) -> bool:
    """Whether 0 is in the convex hull of `points`, by non-negative least squares."""
    directions = points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-300)
    system = np.vstack([directions.T, np.ones(len(points))])
    return bool(scipy.optimize.nnls(system, np.eye(len(system))[-1])[1] <= 1e-9)


def largest_on_ball(matrix: np.ndarray, vector: np.ndarray) -> float:
    """max ‖matrix·x + vector‖ over ‖x‖ ≤ 1, by its dual, each value of which is an upper bound."""
    left, values, _ = np.linalg.svd(matrix)
    scale = values[0] + np.linalg.norm(vector)
    if not scale:
        return 0.0
    squares, along = (values / scale) ** 2, (vector @ left / scale) ** 2

    def dual(log_excess: float) -> float:
        excess = np.exp(log_excess)
        return (squares[0] + excess) * (1 + np.sum(along / (squares[0] - squares + excess)))

    best = scipy.optimize.minimize_scalar(dual, bounds=(-36, 0), method="bounded")
    return float(scale * np.sqrt(best.fun))  # pyright: ignore[reportAttributeAccessIssue]
