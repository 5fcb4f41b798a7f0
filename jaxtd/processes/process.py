"""What TD needs to know of any process."""

import equinox as eqx
from jaxtyping import Array, Float

from .operator import Operator


class Process(eqx.Module):
    """A source of A = S + hΩ and V*. `MRP` and `RawProcess` are the two kinds."""

    true_values: eqx.AbstractVar[Float[Array, " n"]]

    def split(self) -> tuple[Operator, Operator, Float[Array, ""]]:
        """S, Ω and h. The operators share one form and pattern. Ω = 0 where h = 0."""
        raise NotImplementedError
