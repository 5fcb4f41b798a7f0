"""Sparse M-matrices M = diag(slack + Q1) − Q, with rates Q ≥ 0 and slack ≥ 0.

Each function tries the systems of `sparse_elimination.reductions` in turn. What is left of one is
eliminated whole if it is small, and solved by iteration otherwise.
"""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse import csr_array

from .aggregation import AGREEMENT, iterated_null_vector
from .gth_elimination import dense_null_vector, factorised
from .sparse_elimination import reductions


class NotConverged(ArithmeticError):
    """Iteration stalls on this matrix, and elimination would fill in too much."""


def assembled(rates: csr_array, slack: np.ndarray) -> csr_array:
    """M itself."""
    return csr_array(scipy.sparse.diags_array(slack + rates.sum(axis=1)) - rates)


def product(rates: csr_array, slack: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """M·vector, from differences of its entries, which stays accurate when the slack is small."""
    row, column = rates.tocoo().coords
    differences = rates.data * (vector[row] - vector[column])
    return slack * vector + np.bincount(row, differences, slack.size)


def solve(rates: csr_array, slack: np.ndarray, rhs: np.ndarray, trans: bool = False) -> np.ndarray:
    """M⁻¹·rhs, or M⁻ᵀ·rhs if `trans`."""
    for rounds, rest, rest_slack, dense, _ in reductions(rates, slack):
        sides = [rhs]
        for step in rounds:
            sides.append(step.fold(sides[-1], trans))
        if dense:
            solution = factorised(rest.toarray(), rest_slack)(sides.pop(), trans)
        else:
            solution = _refine(rest, rest_slack, sides.pop(), trans)
        if solution is not None:
            for step in reversed(rounds):
                solution = step.expand(solution, sides.pop(), trans)
            return solution
    raise NotConverged


def null_vector(rates: csr_array) -> tuple[np.ndarray, float]:
    """A positive x with xᵀM = 0, for an irreducible M without slack, and its relative rounding."""
    for rounds, rest, _, dense, last in reductions(rates, np.zeros(len(rates.indptr) - 1)):
        vector = dense_null_vector(rest.toarray()) if dense else iterated_null_vector(rest, last)
        if vector is not None:
            for step in reversed(rounds):
                vector = step.expand(vector / vector.max(), np.zeros(step.gone.size), trans=True)
            return vector, 2e-14 if dense else 10 * AGREEMENT
    raise NotConverged


def _refine(rates: csr_array, slack: np.ndarray, rhs: np.ndarray, trans: bool) -> np.ndarray | None:
    """BiCGSTAB, repeated on the residual until the correction is negligible. None if it stalls."""
    matrix = assembled(rates, slack)
    matrix = csr_array(matrix.T) if trans else matrix
    jacobi = scipy.sparse.diags_array(1 / matrix.diagonal())
    # A random first guess keeps BiCGSTAB from breaking down on a right side with few entries.
    guess = np.random.default_rng(0).standard_normal(slack.size) / slack.size
    solution = np.zeros(slack.size)
    for _ in range(8):
        residual = rhs - (matrix @ solution if trans else product(rates, slack, solution))
        if not (scale := np.abs(residual).max()):
            return solution
        with np.errstate(all="ignore"):
            correction, failed = scipy.sparse.linalg.bicgstab(
                matrix, residual / scale, guess, rtol=1e-6, maxiter=300, M=jacobi
            )
        if failed:
            return None
        solution += scale * correction
        if scale * np.abs(correction).max() <= 1e-11 * np.abs(solution).max():
            return solution
    return None
