"""Right inverses of underdetermined linear differential operators: the paper's Proposition 5.2."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.tree_util import Partial
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._jax.frozen import Frozen
from .._jax.lapack import map_rows
from .._linalg.singular_values import singular_values
from ..analysis.claims import Assumption, Claim
from ..base.checks import complaining, count, real_array

Coefficient = Callable[[Float[Array, " n"]], ArrayLike]

_NAME = "Proposition 5.2"


def classify_operator(unknowns: int, equations: int, variables: int) -> Claim:
    """Proposition 5.2, for L(y) = Ay + ΣBᵢ∂y/∂θᵢ with q unknowns, m equations and n variables.

    It applies if q > n(m + 1) + m: then a generic L has a universal right inverse. The PDE for T
    has q = m = n, so it has none, though a particular right side may still be solvable.

    Facts: `kind` ("underdetermined", "determined" or "overdetermined") and `universal_inverse`
    ("yes", "no" if q ≤ m, or "undecided" between the two cases).
    """
    q, m, n = (
        count("unknowns", unknowns),
        count("equations", equations),
        count("variables", variables),
    )
    enough = Assumption("there are enough unknowns: q > n(m + 1) + m", q, ">", n * (m + 1) + m)
    kind = "underdetermined" if q > m else "determined" if q == m else "overdetermined"
    answer = "yes" if enough.met else "no" if q <= m else "undecided"
    return Claim(_NAME, [enough], facts={"kind": kind, "universal_inverse": answer})


def right_inverse(a: Coefficient, b: Coefficient, g: Coefficient, points: ArrayLike) -> Claim:
    """Solve L(y) = Ay + ΣBᵢ∂y/∂θᵢ = g by (44) and (45): Bᵢy = 0 and (A − Σ∂Bᵢ/∂θᵢ)y = g.

    y(θ) is the shortest solution of that algebraic system, which must have full rank.

    Args:
        a, b, g: JAX functions of θ [n], which give A [m, q], the Bᵢ [n, m, q] and g [m].
        points: [point, n], where the rank is checked and y is substituted into L.

    Results: `solution` (y, a differentiable JAX function of θ) and `residual`
    (‖L(y) − g‖ / ‖g‖ over the points). Facts: as in `classify_operator`.
    """
    points = real_array("points", points)
    if points.ndim != 2 or not points.size:
        raise ValueError(f"points has shape {points.shape}, but must be [point, n] and not empty.")
    n, one = points.shape[1], jax.ShapeDtypeStruct(points.shape[1:], points.dtype)
    complaint = f"a, b and g must be JAX functions of a vector of length {n}"
    with complaining(complaint):
        equation = _Equation(*(Frozen.lifted(function, one) for function in (a, b, g)))
    shapes = [function.shape for function in equation]
    if len(shapes[0]) != 2 or shapes[1:] != [(n, *shapes[0]), shapes[0][:1]]:
        raise ValueError(
            f"a, b and g give shapes {shapes}, but must give [m, q], [{n}, m, q], [m]."
        )
    m, q = shapes[0]
    kind = classify_operator(q, m, n)
    if not kind.applies:
        return kind
    errors, target, smallest = map(np.asarray, _substituted(equation, points))
    generic = Assumption("L is generic: (44) has full rank", smallest.min(), ">", 1e-8, True)
    residual = np.linalg.norm(errors) / (np.linalg.norm(target) or 1)
    results = {"solution": Partial(_solution, equation), "residual": float(residual)}
    return Claim(_NAME, [*kind.assumptions, generic], results=results, facts=kind.facts)


class _Equation(NamedTuple):
    a: Frozen
    b: Frozen
    g: Frozen

    def system(self, theta: Array) -> Float[Array, "rows q"]:
        """The matrix of (44)."""
        divergence = jnp.einsum("imqi->mq", jax.jacfwd(self.b)(theta))
        return jnp.vstack([self.a(theta) - divergence, *self.b(theta)])


@jax.jit
def _solution(equation: _Equation, theta: ArrayLike) -> Float[Array, " q"]:
    theta = jnp.asarray(theta, float)
    orthogonal, triangular = jnp.linalg.qr(equation.system(theta).T)
    side = jnp.pad(equation.g(theta), (0, len(triangular) - equation.g.shape[0]))
    return orthogonal @ solve_triangular(triangular, side, trans="T")


@jax.jit
def _substituted(equation: _Equation, points: Array) -> tuple[Array, Array, Array]:
    """L(y) − g, g, and the least singular value of (44) with rows of unit length."""
    (a, b, g), solution = equation, Partial(_solution, equation)

    def one(theta: Array) -> tuple[Array, Array, Array]:
        slopes = jnp.einsum("imq,qi->m", b(theta), jax.jacfwd(solution)(theta))
        rows = equation.system(theta)
        rows /= jnp.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
        return (
            a(theta) @ solution(theta) + slopes - g(theta),
            g(theta),
            singular_values(rows)[-1],
        )

    return map_rows(one, points, 1)
