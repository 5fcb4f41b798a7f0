"""A rough model of what a step costs, which picks the solver and the width of the vector lanes."""

import math
from typing import NamedTuple, Self

from ..values.value import Value
from .term import has_exact_jacobian

_OPERATIONS = 8e9  # in one compiled call


class Costs(NamedTuple):
    """They depend on the problem's size alone, so no start's steps depend on its batch.

    Attributes:
        explicit_lanes, implicit_lanes: how many starts a CPU advances together in Tsit5 and BDF.
        implicit_step: how many steps of Tsit5 cost as much as one of BDF.
        explicit_budget: how many steps of Tsit5 take a few tenths of a second.
    """

    explicit_lanes: int
    implicit_lanes: int
    implicit_step: float
    explicit_budget: int

    @classmethod
    def of(cls, value: Value) -> Self:
        """Small problems share vector lanes. Larger ones fill the vectors by themselves."""
        n, m, exact = value.state_count, value.size, has_exact_jacobian(value)
        if n * (n + m) <= 64:
            return cls(256, 32, 3.0, 4096)
        if n * (n + m) <= 4096:
            return cls(32, 16, 1.4 + (m if exact else n) ** 2 / 1000, 1024)
        field = 6 * n * m + 50_000
        implicit_step = (3 * field + exact * m**3) / (6 * field)
        return cls(1, 1, implicit_step, math.ceil(_OPERATIONS / (6 * field)))

    @property
    def implicit_budget(self) -> int:
        """How many steps of BDF take as long as `explicit_budget` of Tsit5."""
        return math.ceil(self.explicit_budget / self.implicit_step)


def member_bytes(value: Value, times: int, entries: int) -> int:
    """The working memory of one solve, whose operator holds `entries` numbers."""
    n, m = value.state_count, value.size
    jacobian = 4 * m * m if has_exact_jacobian(value) else 32 * n * round(m**0.5)
    return 8 * (m * (3 * times + 60) + 2 * entries + jacobian + 16 * n * round(m**0.5))
