"""GTH elimination: Gaussian elimination without subtraction (Grassmann, Taksar and Heyman, 1985).

Every system here is an M-matrix, M = diag(slack + Q1) − Q, with rates Q ≥ 0 off the diagonal and
slack ≥ 0. Each pivot is found as the sum of its row's rates and slack, so nothing cancels, and
every entry of the factors is accurate relatively. LAPACK and SuperLU find pivots by subtraction,
which loses the weak links.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg

Solver = Callable[[np.ndarray, bool], np.ndarray]

_BLOCK = 32
_SMALLEST_PIVOT = 1e-290


class PivotUnderflow(ArithmeticError):
    """A row's pivot, the sum of its rates to the rows after it, is too small for float64."""

    def __init__(self, row: int) -> None:
        super().__init__(f"The pivot of row {row} underflows.")
        self.row = row


def factorised(rates: np.ndarray, slack: np.ndarray) -> Solver:
    """The function from `rhs` and `trans` to M⁻¹·rhs, or to M⁻ᵀ·rhs if `trans`."""
    factors, order = -rates, np.arange(slack.size)
    _factor(factors, slack, 0, -1)
    return lambda rhs, trans: scipy.linalg.lu_solve(
        (factors, order), rhs, int(trans), check_finite=False
    )


def dense_null_vector(rates: np.ndarray) -> np.ndarray:
    """The x with xᵀM = 0 and largest entry near 1, for an irreducible M without slack."""
    size = len(rates)
    order, moved = np.arange(size), set()
    while True:
        factors = -rates[np.ix_(order, order)]
        try:
            _factor(factors, np.zeros(size), 0, size - 1)
            return _left_null_vector(factors)[np.argsort(order)]
        except PivotUnderflow as error:
            # A row whose rates all but vanish belongs last, where it needs no pivot.
            row = order[error.row]
            if row in moved or len(moved) == 8:
                raise
            moved.add(row)
            order = np.append(np.delete(order, error.row), row)


def _factor(block: np.ndarray, slack: np.ndarray, offset: int, root: int) -> None:
    """Overwrite −Q with the LU factors of M. The pivot of row `root` may be 0."""
    size = slack.size
    if size <= _BLOCK:
        slack = slack.copy()
        for k in range(size):
            rest = slice(k + 1, None)
            block[k, k] = slack[k] - block[k, rest].sum()
            if block[k, k] < _SMALLEST_PIVOT and offset + k != root:
                raise PivotUnderflow(offset + k)
            block[rest, k] /= block[k, k]
            block[rest, rest] -= np.outer(block[rest, k], block[k, rest])
            slack[rest] -= block[rest, k] * slack[k]
        return
    half = size // 2
    head, right = block[:half, :half], block[:half, half:]
    below, tail = block[half:, :half], block[half:, half:]
    _factor(head, slack[:half] - right.sum(axis=1), offset, root)
    solved = scipy.linalg.solve_triangular(
        head, np.column_stack([right, slack[:half]]), lower=True, unit_diagonal=True
    )
    right[:] = solved[:, :-1]
    below[:] = scipy.linalg.solve_triangular(head, below.T, trans=1).T
    tail -= below @ right
    _factor(tail, slack[half:] - below @ solved[:, -1], offset + half, root)


def _left_null_vector(factors: np.ndarray) -> np.ndarray:
    """Solve xᵀL = eₙᵀ, keeping exponents apart, since x can span more than float64's range."""
    size = len(factors)
    mantissa, exponent = np.ones(size), np.zeros(size, int)
    for k in reversed(range(size - 1)):
        terms, powers = np.frexp(-factors[k + 1 :, k] * mantissa[k + 1 :])
        powers = powers + exponent[k + 1 :]
        top = powers.max(where=terms > 0, initial=powers.min())
        mantissa[k], shift = np.frexp(np.ldexp(terms, powers - top).sum())
        exponent[k] = top + shift
    return np.ldexp(mantissa, exponent - exponent[mantissa > 0].max())
