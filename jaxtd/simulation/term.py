"""A flow as a diffrax term, with the approximate Jacobian that suits its size."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ..dynamics.flow import Flow
from ..dynamics.td import TD
from ..solvers.gauss_newton import GaussNewtonTerm
from ..solvers.low_rank import LowRank, LowRankTerm
from ..values.linearisation import lineariser
from ..values.value import Value

_RENEWAL = 64  # the most fields that the kernel's columns should cost


def ode_term(td: TD, flow: str = "td") -> LowRankTerm:
    """The flow `"td"` or `"gradient"` as a term for `diffrax.diffeqsolve` with `LowRankBDF`."""
    return flow_term(td.flow(flow))


def flow_term(flow: Flow) -> LowRankTerm:
    """`flow` with its exact Jacobian if θ is short, and else in Gauss-Newton form."""
    value, field = flow.value, Partial(_field, flow)
    if has_exact_jacobian(value):
        return LowRankTerm(field, Partial(_exact, flow))
    linear, n, m = lineariser(value), value.state_count, value.size
    # The landmarks' share of the work is in proportion to rank²/m.
    rank = min(m, max(48, round(min(2.5 * m**0.5, _RENEWAL / linear.column_cost))))
    rank = n if n <= 1.3 * rank else rank
    cost = 2 + rank * linear.column_cost + rank**2 * (3 + rank / n) / (6 * m)
    magnitudes = eqx.tree_at(lambda each: each.entries, flow.operator, replace_fn=jnp.abs)
    matrix, weights = flow.operator.__matmul__, magnitudes @ jnp.ones(n)
    jacobian = Partial(_gauss_newton, flow)
    return GaussNewtonTerm(
        field, jacobian, linear.at, matrix, flow.true_values, weights, rank, cost
    )


def has_exact_jacobian(value: Value) -> bool:
    """Whether θ is short enough for BDF to factor an m×m matrix."""
    return value.size <= max(32, min(value.state_count, 128))


def _field(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> Float[Array, " m"]:
    return flow(theta)


def _exact(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    return LowRank(jnp.eye(theta.size), jax.jacfwd(flow)(theta), max(4, theta.size / 4))


def _gauss_newton(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    """−∇VᵀM∇V, which holds the stiffness. The rest shrinks with the TD error."""
    n = flow.value.state_count
    matrix = jax.vmap(flow.operator.__matmul__, out_axes=1)(jnp.eye(n))
    return LowRank(flow.value.jacobian(theta), -matrix, max(4, n / 8))
