"""A flow, or its linearisation along a path, as a diffrax term with the Jacobian for its size."""

from collections.abc import Callable
from operator import matmul
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ..dynamics.flow import Flow
from ..dynamics.td import TD
from ..processes.operator import Operator
from ..solvers.gauss_newton import GaussNewtonTerm
from ..solvers.low_rank import LowRank, LowRankTerm
from ..values.linearisation import Linearisation, column_cost, linearise
from ..values.value import Value

_RENEWAL = 64  # the most fields that the kernel's columns should cost
_ALL_STATES = 192  # up to which every state is a landmark

OfTime = Callable[[Float[Array, ""]], Float[Array, " m"]]


def ode_term(td: TD, flow: str = "td") -> LowRankTerm:
    """The flow `"td"` or `"gradient"` as a term for `diffrax.diffeqsolve` with `LowRankBDF`."""
    return flow_term(td.flow(flow))


def has_exact_jacobian(value: Value) -> bool:
    """Whether θ is short enough for BDF to factor an m×m matrix."""
    return value.size <= max(32, min(value.state_count, 128))


def flow_term(flow: Flow) -> LowRankTerm:
    """`flow` with its exact Jacobian if θ is short, and else in Gauss-Newton form."""
    field = Partial(_field, flow)
    if has_exact_jacobian(flow.value):
        return LowRankTerm(field, Partial(_exact, field))
    return _gauss_newton_term(flow, field, Partial(_linearised, flow.value))


def variational_term(flow: Flow, operator: Operator, path: OfTime, forcing: OfTime) -> LowRankTerm:
    """ẇ = (H − ∇VᵀM∇V)w + forcing(t) at θ = path(t), where H holds V's second derivatives.

    With the flow's own M this carries a change of θ forwards. With Mᵀ it is the adjoint equation.
    """
    value = flow.value

    def parts(t: Array, change: Array) -> tuple[Array, Array]:
        signal = flow.operator @ (flow.true_values - value(path(t)))

        def both(theta: Array) -> tuple[Array, Array]:
            values, pull_back = jax.vjp(value, theta)
            return values, pull_back(signal)[0]

        values, curvature = jax.jvp(both, (path(t),), (change,))[1]
        return values, curvature + forcing(t)

    def field(t: Any, change: Array, args: None) -> Array:
        values, rest = parts(t, change)
        return rest - jax.vjp(value, path(t))[1](operator @ values)[0]

    def linearised(t: Array, change: Array) -> tuple[Linearisation, Array]:
        values, rest = parts(t, change)
        return linearise(value, path(t))._replace(values=values), rest

    if has_exact_jacobian(value):
        return LowRankTerm(field, Partial(_exact, Partial(field)))
    homogeneous = Flow(value, operator, jnp.zeros_like(flow.true_values))
    return _gauss_newton_term(homogeneous, field, linearised)


def _gauss_newton_term(flow: Flow, field: Any, linearised: Any) -> GaussNewtonTerm:
    cost, n, m = column_cost(flow.value), flow.value.state_count, flow.value.size
    # The landmarks' share of the work is in proportion to rank²/m.
    rank = min(m, max(48, round(min(2.5 * m**0.5, _RENEWAL / cost))))
    rank = n if n <= max(1.3 * rank, _ALL_STATES) else rank
    magnitudes = eqx.tree_at(lambda each: each.entries, flow.operator, replace_fn=jnp.abs)
    return GaussNewtonTerm(
        field,
        Partial(_gauss_newton, flow),
        linearised=linearised,
        matrix=Partial(matmul, flow.operator),
        target=flow.true_values,
        weights=magnitudes @ jnp.ones(n),
        rank=rank,
        cost=2 + rank * cost + rank**2 * (3 + rank / n) / (6 * m),
    )


def _field(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> Float[Array, " m"]:
    return flow(theta)


def _linearised(value: Value, t: Array, theta: Float[Array, " m"]) -> tuple[Linearisation, float]:
    return linearise(value, theta), 0.0


def _exact(field: Any, t: Array, y: Float[Array, " m"], args: None) -> LowRank:
    return LowRank(jnp.eye(y.size), jax.jacfwd(field, 1)(t, y, args), max(4, y.size / 4))


def _gauss_newton(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    """−∇VᵀM∇V, which holds the stiffness. The rest shrinks with the TD error."""
    n = flow.value.state_count
    matrix = jax.vmap(flow.operator.__matmul__, out_axes=1)(jnp.eye(n))
    return LowRank(flow.value.jacobian(theta), -matrix, max(4, n / 8))
