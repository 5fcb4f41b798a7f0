"""True values: the solution of (I − γP)V* = R."""

from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse import csr_array

from .._linalg.gth_elimination import factorised
from .._linalg.sparse_elimination import reductions, suits_dense
from ..base.checks import is_traced
from .moves import Moves

System = tuple[csr_array, np.ndarray]  # Q and slack, for the matrix diag(slack + Q1) − Q


def bellman_system(moves: Moves, discount: float, terminal: np.ndarray) -> System:
    """Q and slack with I − γP = diag(slack + Q1) − Q. Neither is found by cancellation."""
    rates, ending = moves.rates()
    return discount * rates, np.where(terminal, 1, (1 - discount) + discount * ending)


def bellman_matrix(rates: csr_array, slack: np.ndarray) -> csr_array:
    """I − γP."""
    return csr_array(scipy.sparse.diags_array(slack + rates.sum(axis=1)) - rates)


def rewards_for(rates: csr_array, slack: np.ndarray, values: Any) -> Any:
    """(I − γP)·values, from differences of values, which stays accurate for γ near 1."""
    source, target = rates.tocoo().coords
    drops = rates.data * (values[source] - values[target])
    if is_traced(values):
        return slack * values + jax.ops.segment_sum(drops, source, slack.size)
    return slack * values + np.bincount(source, drops, slack.size)


def values_for(rates: csr_array, slack: np.ndarray, rewards: Any) -> Any:
    """(I − γP)⁻¹·rewards. Traced rewards give values that can be differentiated."""
    if not is_traced(rewards):
        return _solve(rates, slack, False, rewards)
    if suits_dense(rates):
        return factorised(rates.toarray(), slack)(np.eye(slack.size), False) @ rewards

    def on_host(trans: bool, _: Any, rhs: jax.Array) -> jax.Array:
        solve = partial(_solve, rates, slack, trans)
        return jax.pure_callback(solve, rhs, rhs, vmap_method="sequential")

    product = partial(rewards_for, rates, slack)
    return jax.lax.custom_linear_solve(
        product, rewards, partial(on_host, False), partial(on_host, True)
    )


def _solve(rates: csr_array, slack: np.ndarray, trans: bool, rhs: Any) -> np.ndarray:
    for rounds, rest, rest_slack, dense, _ in reductions(rates, slack):
        sides = [np.asarray(rhs, np.float64)]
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
    raise ValueError(
        f"transitions: the values of these {slack.size} states can't be found reliably. The chain "
        "mixes too slowly for iteration and fills in too much for sparse elimination. Lower the "
        "discount, or merge states."
    )


def _refine(rates: csr_array, slack: np.ndarray, rhs: np.ndarray, trans: bool) -> np.ndarray | None:
    """BiCGSTAB, repeated on the residual until the correction is negligible. None if it stalls."""
    matrix = bellman_matrix(rates, slack)
    matrix = csr_array(matrix.T) if trans else matrix
    jacobi = scipy.sparse.diags_array(1 / matrix.diagonal())
    # A random first guess keeps BiCGSTAB from breaking down on rewards at only a few states.
    guess = np.random.default_rng(0).standard_normal(slack.size) / slack.size
    solution = np.zeros(slack.size)
    for _ in range(8):
        residual = rhs - (matrix @ solution if trans else rewards_for(rates, slack, solution))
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
