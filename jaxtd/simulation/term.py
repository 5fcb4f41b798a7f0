"""A flow as a diffrax term, with the approximate Jacobian that suits its size."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ..dynamics.flow import Flow
from ..dynamics.td import TD
from ..solvers.low_rank import LowRank, LowRankTerm
from ..values.value import Value

_MAX_STATES = 384  # above this, factoring an n×n matrix at each step costs more than it saves
_KRYLOV_RANK = 48


def ode_term(td: TD, flow: str = "td") -> LowRankTerm:
    """The flow `"td"` or `"gradient"` as a term for `diffrax.diffeqsolve` with `LowRankBDF`."""
    return flow_term(td.flow(flow))


def flow_term(flow: Flow) -> LowRankTerm:
    """`flow` with its exact Jacobian if θ is short, else the Gauss-Newton or a Krylov one."""
    jacobian, _ = _approximation(flow.value)
    return LowRankTerm(Partial(_field, flow), Partial(jacobian, flow))


def jacobian_rank(value: Value) -> int:
    """The rank of the Jacobian that `flow_term` offers."""
    return _approximation(value)[1]


def _approximation(value: Value) -> tuple[Callable[..., LowRank], int]:
    n, m = value.state_count, value.size
    if m <= max(32, min(n, 128)):
        return _exact, m
    return (_gauss_newton, n) if n <= _MAX_STATES else (_krylov, _KRYLOV_RANK)


def _field(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> Float[Array, " m"]:
    return flow(theta)


def _exact(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    return LowRank(jnp.eye(theta.size), jax.jacfwd(flow)(theta), max(4, theta.size / 4))


def _gauss_newton(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    """−∇VᵀM∇V, which holds the stiffness. The rest shrinks with the TD error."""
    n = flow.value.state_count
    matrix = jax.vmap(flow.operator.__matmul__, out_axes=1)(jnp.eye(n))
    return LowRank(flow.value.jacobian(theta), -matrix, max(4, n / 8))


def _krylov(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    """The Jacobian on a Krylov subspace, by Arnoldi's method, which finds the fastest modes first.

    Each row costs one Jacobian-vector product, and ∇V is never formed.
    """
    rank = jacobian_rank(flow.value)
    _, derivative = jax.linearize(flow, theta)
    probe = np.random.default_rng(0).normal(size=theta.size)

    def extend(state: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        basis, vector = state
        length = jnp.linalg.norm(vector)
        for _ in range(2):  # Once leaves rounding that grows from row to row.
            vector = vector - (basis @ vector) @ basis
        # Once the subspace holds the Jacobian's whole range, the remaining rows stay 0.
        left = jnp.linalg.norm(vector)
        vector = jnp.where(left > 1e-12 * length, vector / left, 0)
        image = derivative(vector)
        return (basis.at[row].set(vector), image), image

    start = jnp.zeros((rank, theta.size)), derivative(probe)
    (basis, _), images = jax.lax.scan(extend, start, jnp.arange(rank))
    return LowRank(basis, basis @ images.T, rank / 2)
