"""The splitting A = S + hΩ into symmetric and skew-symmetric parts, with ‖Ω‖₂ = 1."""

import numpy as np
import scipy.linalg
from jaxtyping import Array, Float
from scipy.sparse import csr_array

from .._jax.tracing import on_device
from .._linalg.lanczos import skew_norm
from .operator import Operator, operators_of

Split = tuple[Operator, Operator, Float[Array, ""]]

SCALE_FREE_SIZE = 4096
NEGLIGIBLE = 1e-300  # Below this, underflow has taken a number's last digits.


def split_matrix(matrix: csr_array, noise: float, dense: bool) -> Split:
    """S, Ω and h, taking A[i, j] and A[j, i] as equal if they differ relatively by `noise`.

    Each pair is judged alone, since a real h can lie far below the rounding of larger entries.
    """
    # One complex matrix holds A and Aᵀ on the union of their patterns.
    both = csr_array(matrix + 1j * matrix.T)
    both.sort_indices()
    forward, backward = np.real(both.data) / 2, np.imag(both.data) / 2
    symmetric, skew = forward + backward, forward - backward
    skew[np.abs(skew) <= noise * np.abs(symmetric) + NEGLIGIBLE] = 0

    def patterned(entries: np.ndarray) -> csr_array:
        return csr_array((entries, both.indices, both.indptr), shape=both.shape)

    h = np.abs(skew).max(initial=0.0)
    if h:
        h *= skew_norm(patterned(skew / h))
        skew /= h
    parts = operators_of(both, [symmetric, skew], dense)
    return parts[0], parts[1], on_device(np.float64(h))


def scale_free_norm(symmetric: np.ndarray | csr_array, skew: np.ndarray | csr_array) -> float:
    """‖S^(−½)KS^(−½)‖₂ = ‖L⁻¹KL⁻ᵀ‖₂ with S = LLᵀ, over the states that S or K touches."""
    support = np.flatnonzero((abs(symmetric) + abs(skew)).sum(axis=1) > NEGLIGIBLE)
    if support.size > SCALE_FREE_SIZE:
        raise ValueError(
            f"scale_free_irreversibility factors S whole, so it takes up to {SCALE_FREE_SIZE} "
            f"states, not {support.size}. Use irreversibility, which has no such limit."
        )
    definite, scaled = (
        csr_array(part)[support][:, support].toarray() for part in (symmetric, skew)
    )
    try:
        lower = scipy.linalg.cholesky(definite, lower=True)
    except np.linalg.LinAlgError:
        raise ValueError(
            "scale_free_irreversibility needs S^(−½), but S = ½(A + Aᵀ) is not positive definite "
            "on its support. Use irreversibility, which is defined for any A."
        ) from None
    for _ in range(2):
        scaled = scipy.linalg.solve_triangular(lower, scaled, lower=True).T
    largest = np.linalg.norm(np.ravel(scaled), np.inf)
    return float(largest * skew_norm(csr_array((scaled - scaled.T) / (2 * largest))))
