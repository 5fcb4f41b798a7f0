"""The splitting A = S + hΩ into symmetric and skew-symmetric parts, with ‖Ω‖₂ = 1."""

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float, PyTree
from scipy.sparse import csr_array

from .._linalg.lanczos import skew_norm
from ..base.checks import is_traced
from .inputs import size_of
from .operator import Dense, Operator, Sparse

Split = tuple[Operator, Operator, Float[Array, ""]]

DENSE_SIZE = 512  # Up to here sparse input is stored whole, which XLA multiplies faster.
SCALE_FREE_SIZE = 4096
NEGLIGIBLE = 1e-300  # Below this, underflow has taken a number's last digits.


def on_device(tree: PyTree) -> PyTree:
    """`tree` with JAX arrays for leaves. Compiles nothing, and keeps them concrete under `jit`."""
    with jax.ensure_compile_time_eval():
        return jax.tree.map(lambda leaf: leaf if is_traced(leaf) else jax.device_put(leaf), tree)


def split_matrix(matrix: csr_array, noise: float, dense: bool) -> Split:
    """S, Ω and h, taking A[i, j] and A[j, i] as equal if they differ relatively by `noise`.

    Each pair is judged alone, since a real h can lie far below the rounding of larger entries.
    """
    size = size_of(matrix)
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
    if dense or size <= DENSE_SIZE:
        parts = [Dense(on_device(patterned(part).toarray())) for part in (symmetric, skew)]
    else:
        # Up to 3% of zeros give chains of one kind the same shapes, so they share compiled code.
        extra = 0, -both.nnz % 2 ** max(both.nnz.bit_length() - 6, 0)
        rows, columns = on_device(
            [np.pad(index.astype(np.int32), extra, "edge") for index in both.tocoo().coords]
        )
        parts = [
            Sparse(on_device(np.pad(x, extra)), rows, columns, size) for x in (symmetric, skew)
        ]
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
