"""A cost model of one step, which picks the solver and the batch width."""

import math
from typing import NamedTuple, Self

import jax

from ..dynamics.flow import Flow
from .term import has_exact_jacobian

_OPERATIONS = 8e9  # in one compiled call
# Arrays whose length is a power of two would compete for the same lines of the CPU's cache.
_COMPONENT_WIDTH = 520
_COMPONENT_STARTS = 1024  # above which the faster steps repay the longer compilation


class Costs(NamedTuple):
    """They depend on the flow's size alone, so no start's steps depend on its batch.

    Attributes:
        explicit_width, implicit_width: how many starts a CPU advances together in Tsit5 and BDF.
        implicit_step: how many steps of Tsit5 cost as much as one of BDF.
        explicit_budget: how many steps of Tsit5 take a few tenths of a second.
    """

    explicit_width: int
    implicit_width: int
    implicit_step: float
    explicit_budget: int

    @classmethod
    def of(cls, flow: Flow) -> Self:
        """Small flows are vectorised across starts. Larger ones fill the vector unit alone."""
        n, m, exact = flow.output_count, flow.size, has_exact_jacobian(flow)
        if n * (n + m) <= 64:
            return cls(_COMPONENT_WIDTH if has_few_components(flow) else 256, 32, 3.0, 4096)
        if n * (n + m) <= 4096:
            width = _COMPONENT_WIDTH if has_few_components(flow) else 32
            return cls(width, 16, 1.4 + (m if exact else n) ** 2 / 1000, 1024)
        field = 6 * n * m + 50_000
        implicit_step = (3 * field + exact * m**3) / (6 * field)
        return cls(1, 1, implicit_step, math.ceil(_OPERATIONS / (6 * field)))

    @property
    def implicit_budget(self) -> int:
        """How many steps of BDF take as long as `explicit_budget` of Tsit5."""
        return math.ceil(self.explicit_budget / self.implicit_step)


def is_rolled(flow: Flow) -> bool:
    """Whether a field costs so much that Tsit5 gains nothing by writing its stages out."""
    return flow.size > 32


def has_few_components(flow: Flow) -> bool:
    """Whether θ and V are so short that a CPU does best with an array for each of their entries."""
    return flow.size <= 4 and flow.output_count <= 20


def components_pay(flow: Flow, starts: int) -> bool:
    """Whether a batch of that many starts is solved with an array for each entry of θ."""
    suited = has_few_components(flow) and flow.smoothness > 0 and jax.default_backend() == "cpu"
    return suited and starts > _COMPONENT_STARTS


def bursts_pay(flow: Flow) -> bool:
    """Whether a step is so short that an accelerator should take several between two waits."""
    return jax.default_backend() != "cpu" and not is_rolled(flow)


def member_bytes(flow: Flow, times: int) -> int:
    """The working memory of one solve, which may hold its own copy of the flow's largest array."""
    entries = max((getattr(leaf, "size", 1) for leaf in jax.tree.leaves(flow)), default=0)
    n, m = flow.output_count, flow.size
    jacobian = 4 * m * m if has_exact_jacobian(flow) else 32 * n * round(m**0.5)
    return 8 * (m * (3 * times + 60) + 2 * entries + jacobian + 16 * n * round(m**0.5))
