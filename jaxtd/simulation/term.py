"""A flow as a diffrax term, with the approximate Jacobian that suits its size."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from ..dynamics.flow import Flow
from ..dynamics.td import TD
from ..processes.operator import Operator
from ..solvers.gauss_newton import GaussNewtonTerm
from ..solvers.low_rank import LowRank, LowRankTerm
from ..values.linearisation import lineariser
from ..values.network import Network
from ..values.value import Value


def ode_term(td: TD, flow: str = "td") -> LowRankTerm:
    """The flow `"td"` or `"gradient"` as a term for `diffrax.diffeqsolve` with `LowRankBDF`."""
    return flow_term(td.flow(flow))


def flow_term(flow: Flow) -> LowRankTerm:
    """`flow` with its exact Jacobian if θ is short, and else in Gauss-Newton form."""
    value, field = flow.value, Partial(_field, flow)
    if has_exact_jacobian(value):
        return LowRankTerm(field, Partial(_exact, flow))
    linear, rank = lineariser(value), _rank(value)
    n, m = value.state_count, value.size
    algebra = rank**2 * (3 + rank / n) / (6 * m)
    return GaussNewtonTerm(
        field,
        Partial(_gauss_newton, flow),
        linear.at,
        flow.operator.__matmul__,
        flow.true_values,
        _landmarks(flow.operator, n, rank),
        2 + rank * linear.column_cost + algebra,
    )


def _rank(value: Value) -> int:
    """The number of landmarks. Their share of the work is in proportion to rank²/m."""
    n, m = value.state_count, value.size
    rank = min(m, max(48, round(2.5 * m**0.5)))
    # The kernel's eigenvalues fall the faster, the fewer inputs a network has.
    if isinstance(value, Network) and jnp.issubdtype(value.features.dtype, jnp.floating):
        rank = min(rank, 48 * value.features.size // n)
    return n if n <= 1.3 * rank else rank


def has_exact_jacobian(value: Value) -> bool:
    """Whether θ is short enough for BDF to factor an m×m matrix."""
    return value.size <= max(32, min(value.state_count, 128))


def _landmarks(operator: Operator, n: int, rank: int) -> Int[Array, " rank"]:
    """States drawn without replacement, in proportion to the root of their weight in M."""
    if rank == n:
        return jnp.arange(n)
    weights = eqx.tree_at(lambda each: each.entries, operator, replace_fn=jnp.abs) @ jnp.ones(n)
    return jax.lax.top_k(jnp.log(weights) / 2 + np.random.default_rng(0).gumbel(size=n), rank)[1]


def _field(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> Float[Array, " m"]:
    return flow(theta)


def _exact(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    return LowRank(jnp.eye(theta.size), jax.jacfwd(flow)(theta), max(4, theta.size / 4))


def _gauss_newton(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    """−∇VᵀM∇V, which holds the stiffness. The rest shrinks with the TD error."""
    n = flow.value.state_count
    matrix = jax.vmap(flow.operator.__matmul__, out_axes=1)(jnp.eye(n))
    return LowRank(flow.value.jacobian(theta), -matrix, max(4, n / 8))
