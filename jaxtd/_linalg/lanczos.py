"""Lanczos' method, for the ends of the spectrum of a large symmetric or skew-symmetric matrix."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import threadpool_limits

DENSE_SIZE, _DENSE_SKEW_SIZE = 1024, 512  # Up to these sizes LAPACK takes the whole matrix.
_TOLERANCE = 1e-4  # Lanczos needs about 1/√ of this many steps on the clustered spectrum of a ring.


def largest_eigenvalue(matrix: np.ndarray | csr_array) -> float:
    """For a symmetric matrix. Above 1,024 rows the result is rounded up in its fifth digit."""
    size, unit = len(matrix.diagonal()), abs(matrix).max()
    if size <= DENSE_SIZE or not unit:
        return float(unit and np.linalg.eigvalsh(csr_array(matrix).toarray())[-1])
    guess = np.random.default_rng(0).normal(size=size)
    with threadpool_limits(1):  # BLAS threads would wait on each other in every small product.
        (value,), _ = eigsh(matrix / unit, 1, which="LA", v0=guess, ncv=40, tol=_TOLERANCE)  # pyright: ignore[reportArgumentType]
    return float(unit * (value + _TOLERANCE * abs(value)))


def extreme_singular_values(
    normal_product: Callable[[np.ndarray], np.ndarray], size: int
) -> Float[np.ndarray, " 2"]:
    """Estimates of the least and largest singular values of J, from the products v ↦ JᵀJv.

    They are NaN if the products are not finite.
    """

    def product(vector: np.ndarray) -> np.ndarray:
        # The added identity keeps the relative tolerance within reach at a singular value of 0.
        return normal_product(vector) + vector

    guess = np.random.default_rng(0).normal(size=size)
    if not np.isfinite(product(guess)).all():
        return np.full(2, np.nan)
    shifted = LinearOperator(shape=(size, size), matvec=product, dtype=float)  # pyright: ignore[reportCallIssue]
    ends = eigsh(shifted, 2, which="BE", v0=guess, ncv=48, tol=3e-3, return_eigenvectors=False)  # pyright: ignore[reportArgumentType]
    return np.sqrt(np.maximum(np.sort(ends) - 1, 0))


def skew_norm(skew: csr_array) -> float:
    """‖K‖₂ of a skew-symmetric matrix, by the recurrence Kvⱼ = βⱼvⱼ₊₁ − βⱼ₋₁vⱼ₋₁ if it is large.

    SciPy's `svds` waits for a singular vector, which takes many times longer in a clustered
    spectrum. The value converges sooner: after k steps it is low by about 1/k² at worst.
    """
    size = len(skew.indptr) - 1
    if size <= _DENSE_SKEW_SIZE:
        return float(np.linalg.norm(skew.toarray(), 2))
    vector = np.random.default_rng(0).standard_normal(size)
    vector, previous = vector / np.linalg.norm(vector), np.zeros(size)
    betas, norm, check = [0.0], 0.0, 16
    limit = min(2 * size, max(300, 300_000_000 // skew.nnz))
    for step in range(1, limit + 1):
        following = skew @ vector + betas[-1] * previous
        betas.append(float(np.linalg.norm(following)))
        finished = betas[-1] < 1e-14 or step == limit
        if finished or step == check:
            ritz = scipy.linalg.eigvalsh_tridiagonal(
                np.zeros(step + 1), betas[1:], select="i", select_range=(step, step)
            )[0]
            rise, norm, check = ritz - norm, float(ritz), check + check // 3
            if finished or rise <= 1e-14 * norm:
                break
        vector, previous = following / betas[-1], vector
    return norm
