"""A flow, or its linearisation along a path, as a diffrax term with the Jacobian for its size."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ..dynamics.flow import Flow, State
from ..dynamics.stiff_part import StiffPart
from ..solvers.gauss_newton import GaussNewtonTerm, Local
from ..solvers.low_rank import LowRank, LowRankTerm

_RENEWAL = 64  # the most fields that the kernel's columns should cost
_ALL_STATES = 192  # up to which every state is a landmark
_DENSE = 2048  # the longest state whose whole Jacobian is formed, where there is no stiff part

Time = Float[Array, ""]
OfTime = Callable[[Time], State]
VectorField = Callable[..., State]  # of the time, the state and diffrax's `args`


def ode_term(td: Flow, flow: str = "td") -> LowRankTerm:
    """The flow `"td"` or `"gradient"` as a term for `diffrax.diffeqsolve` with `LowRankBDF`."""
    return flow_term(td.flow(flow))


def has_exact_jacobian(flow: Flow) -> bool:
    """Whether the state is short enough for BDF to factor its whole Jacobian."""
    if type(flow).stiff_part is Flow.stiff_part:
        return flow.size <= _DENSE
    return flow.size <= max(32, min(flow.output_count, 128))


def flow_term(flow: Flow) -> LowRankTerm:
    """`flow` with its exact Jacobian if its state is short, and else in Gauss-Newton form."""
    return _term(flow, Partial(_field, flow), Partial(_local, flow), transposed=False)


def variational_term(flow: Flow, path: OfTime, forcing: OfTime, transposed: bool) -> LowRankTerm:
    """ẇ = Df·w + forcing(t), where Df is the flow's Jacobian at path(t).

    This carries a change of the state forwards. With Df `transposed` it is the adjoint equation.
    """

    def field(t: Time, change: State, args: None) -> State:
        return _derivative(flow, path(t), transposed)(change) + forcing(t)

    def local(t: Time, change: State) -> Local:
        state, part = path(t), _stiff_part(flow)
        outputs, velocity = part.outputs(state)
        signal = part.signal(outputs)
        # With u held fixed, what is left of Df is due to the outputs' second derivatives.
        curvature = _derivative(lambda x: part.outputs(x)[1](signal), state, transposed)(change)
        if transposed:
            values = jax.linear_transpose(velocity, signal)(change)[0]
        else:
            values = jax.jvp(lambda x: part.outputs(x)[0], (state,), (change,))[1]
        products = part.linearised(state, transposed)._replace(values=values)
        return Local(
            products, _derivative(part.signal, outputs, transposed), curvature + forcing(t)
        )

    return _term(flow, Partial(field), local, transposed)


def _term(
    flow: Flow, field: VectorField, local: Callable[[Time, State], Local], transposed: bool
) -> LowRankTerm:
    if has_exact_jacobian(flow):
        return LowRankTerm(field, Partial(_exact, field))
    if (part := flow.stiff_part()) is None:
        return LowRankTerm(field, Partial(_no_jacobian))
    cost, n, m = part.column_cost, len(part.weights), flow.size // part.vectors
    # The landmarks' share of the work is in proportion to rank²/m.
    rank = min(m, max(48, round(min(2.5 * m**0.5, _RENEWAL / cost))))
    rank = n if n <= max(1.3 * rank, _ALL_STATES) else rank
    observed, driven = (part.driven, part.vectors) if transposed else (part.vectors, part.driven)
    return GaussNewtonTerm(
        field,
        Partial(_gauss_newton, flow),
        local=local,
        coupling=part.coupling_matrix.T if transposed else part.coupling_matrix,
        weights=part.weights,
        observed=observed,
        driven=driven,
        rank=rank,
        cost=2 + rank * cost + (driven * rank) ** 2 * (3 + rank / n) / (6 * m),
    )


def _stiff_part(flow: Flow) -> StiffPart:
    part = flow.stiff_part()
    assert part is not None
    return part


def _derivative(
    function: Callable[[Array], Array], point: Array, transposed: bool
) -> Callable[[Array], Array]:
    if transposed:
        return lambda vector: jax.vjp(function, point)[1](vector)[0]
    return lambda vector: jax.jvp(function, (point,), (vector,))[1]


def _field(flow: Flow, t: Time, state: State, args: None) -> State:
    return flow(state)


def _local(flow: Flow, t: Time, state: State) -> Local:
    part = _stiff_part(flow)
    return Local(part.linearised(state, False), part.signal, 0.0)


def _exact(field: VectorField, t: Time, y: State, args: None) -> LowRank:
    return LowRank(jnp.eye(y.size), jax.jacfwd(field, 1)(t, y, args), max(4, y.size / 4))


def _no_jacobian(t: Time, y: State, args: None) -> LowRank:
    """Newton's method is then plain iteration, which needs short steps but little memory."""
    return LowRank(jnp.zeros((1, y.size)), jnp.zeros((1, 1)))


def _gauss_newton(flow: Flow, t: Time, state: State, args: None) -> LowRank:
    """Jᵀu′J, which holds the stiffness. The rest shrinks with the signal."""
    part = _stiff_part(flow)
    basis = jax.jacrev(lambda x: part.outputs(x)[0])(state)
    core = jax.jacfwd(part.signal)(part.outputs(state)[0])
    return LowRank(
        basis, jnp.pad(core, [(0, len(basis) - len(core)), (0, 0)]), max(4, len(basis) / 8)
    )
