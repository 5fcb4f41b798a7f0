"""A flow as a diffrax term, with the approximate Jacobian that suits its size."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ..dynamics.flow import Flow
from ..dynamics.td import TD
from ..solvers.low_rank import LowRank, LowRankTerm

_MAX_STATES = 384  # above this, factoring an n×n matrix at each step costs more than a sketch
_SKETCH_RANK = 64


def ode_term(td: TD, flow: str = "td") -> LowRankTerm:
    """The flow `"td"` or `"gradient"` as a term for `diffrax.diffeqsolve` with `LowRankBDF`."""
    return flow_term(td.flow(flow))


def flow_term(flow: Flow) -> LowRankTerm:
    """`flow` with its exact Jacobian if θ is short, else the Gauss-Newton one or a sketch of it."""
    n, m = flow.value.state_count, flow.value.size
    if m <= max(32, min(n, 2 * _SKETCH_RANK)):
        jacobian = _exact
    else:
        jacobian = _gauss_newton if n <= _MAX_STATES else _sketched
    return LowRankTerm(Partial(_field, flow), Partial(jacobian, flow))


def _field(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> Float[Array, " m"]:
    return flow(theta)


def _exact(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    return LowRank(jnp.eye(theta.size), jax.jacfwd(flow)(theta), max(4, theta.size / 4))


def _gauss_newton(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    """−∇VᵀM∇V, which holds the stiffness. The rest shrinks with the TD error."""
    n = flow.value.state_count
    matrix = jax.vmap(flow.operator.__matmul__, out_axes=1)(jnp.eye(n))
    return LowRank(flow.value.jacobian(theta), -matrix, max(4, n / 8))


def _sketched(flow: Flow, t: Array, theta: Float[Array, " m"], args: None) -> LowRank:
    """−∇VᵀM∇V on its leading subspace, found from random probes without forming ∇V."""
    _, push = jax.linearize(flow.value, theta)
    pull = jax.linear_transpose(push, theta)
    probes = np.random.default_rng(0).normal(size=(_SKETCH_RANK, theta.size))
    images = jax.lax.map(lambda probe: pull(flow.operator @ push(probe))[0], probes)
    basis = jnp.linalg.qr(images.T)[0].T
    values = jax.lax.map(push, basis)
    core = values @ jax.lax.map(flow.operator.__matmul__, values).T
    return LowRank(basis, -core, 1.5 * _SKETCH_RANK)
