"""The Bellman equation (I − γP)V* = R, solved as an M-matrix system so that nothing cancels."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.sparse import csr_array

from .._linalg import m_matrix
from .._linalg.gth_elimination import PivotUnderflow, factorised
from .._linalg.sparse_elimination import suits_dense
from .moves import Moves

System = tuple[csr_array, np.ndarray]  # Q and slack, for the matrix diag(slack + Q1) − Q

OUT_OF_RANGE = (
    "transitions has a group of states so hard to leave (a chance under about 1e-250) that "
    "float64 can't solve the chain. Model each such group as a chain of its own."
)


def bellman_system(moves: Moves, discount: float, terminal: np.ndarray) -> System:
    """Q and slack with I − γP = diag(slack + Q1) − Q. Neither is found by cancellation."""
    rates, ending = moves.rates()
    return discount * rates, np.where(terminal, 1, (1 - discount) + discount * ending)


def values_for(
    rates: csr_array, slack: np.ndarray, rewards: Float[ArrayLike, " n"], trans: bool = False
) -> Float[np.ndarray, " n"]:
    """(I − γP)⁻¹·rewards, or with the transposed matrix if `trans`."""
    with explaining_failure(
        f"transitions: the values of these {slack.size} states can't be found reliably. The chain "
        "mixes too slowly for iteration and fills in too much for sparse elimination. Lower the "
        "discount, or merge states."
    ):
        return m_matrix.solve(rates, slack, np.asarray(rewards, np.float64), trans)


def traced_rewards_for(
    rates: csr_array, slack: np.ndarray, values: Float[Array, " n"]
) -> Float[Array, " n"]:
    """(I − γP)·values, as `m_matrix.product` finds it, for traced values."""
    source, target = rates.tocoo().coords
    drops = rates.data * (values[source] - values[target])
    return values * slack + jax.ops.segment_sum(drops, source, slack.size)


def traced_values_for(
    rates: csr_array, slack: np.ndarray, rewards: Float[ArrayLike, " n"]
) -> Float[Array, " n"]:
    """(I − γP)⁻¹·rewards for traced rewards, which can be differentiated."""
    if suits_dense(rates):
        with explaining_failure(OUT_OF_RANGE):
            inverse = factorised(rates.toarray(), slack)(np.eye(slack.size), False)
        return jnp.matmul(inverse, rewards)

    def on_host(trans: bool, _: object, rhs: Array) -> Array:
        solve = partial(values_for, rates, slack, trans=trans)
        return jax.pure_callback(solve, rhs, rhs, vmap_method="sequential")

    product = partial(traced_rewards_for, rates, slack)
    return jax.lax.custom_linear_solve(
        product, rewards, partial(on_host, False), partial(on_host, True)
    )


@contextmanager
def explaining_failure(not_converged: str) -> Iterator[None]:
    """Turn the failures of the linear algebra into errors about the chain."""
    try:
        yield
    except PivotUnderflow:
        raise ValueError(OUT_OF_RANGE) from None
    except m_matrix.NotConverged:
        raise ValueError(not_converged) from None
