"""ODE terms that offer an approximate Jacobian of low rank."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
from jaxtyping import Array, Float


class LowRank(eqx.Module):
    """The m×m matrix basisᵀ·core·basis. The rows of `basis` need not be independent.

    `cost` says how many evaluations of the vector field it takes to find. A costly one is
    replaced less often.
    """

    basis: Float[Array, "rank m"]
    core: Float[Array, "rank rank"]
    cost: float = eqx.field(default=4, static=True)


class LowRankTerm(diffrax.ODETerm):
    """dy/dt = vector_field(t, y, args), whose stiff part has the Jacobian `jacobian(t, y, args)`.

    The approximation sets how long the steps of `LowRankBDF` can be, not how accurate they are.
    Any other diffrax solver takes this as an ordinary `ODETerm`.
    """

    jacobian: Callable[[Any, Array, Any], LowRank]
