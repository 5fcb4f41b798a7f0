"""A rough model of what a step costs, which picks the solver and the width of the vector lanes."""

from typing import NamedTuple, Self

from ..values.value import Value
from .term import jacobian_rank


class Costs(NamedTuple):
    """They depend on the problem's size alone, so no start's steps depend on its batch.

    Attributes:
        explicit_lanes, implicit_lanes: how many starts a CPU advances together in Tsit5 and BDF.
        implicit_step: how many steps of Tsit5 cost as much as one of BDF.
    """

    explicit_lanes: int
    implicit_lanes: int
    implicit_step: float

    @classmethod
    def of(cls, value: Value) -> Self:
        """Small problems share vector lanes. Larger ones fill the vectors by themselves."""
        n, m, rank = value.state_count, value.size, jacobian_rank(value)
        if n * (n + m) <= 64:
            return cls(256, 32, 3.0)
        if n * (n + m) <= 4096:
            return cls(32, 16, 1.4 + rank**2 / 1000)
        field = 6 * n * m + 50_000
        linear_algebra = rank**3 if rank == m else 0
        return cls(1, 1, (3 * field + linear_algebra) / (6 * field))


def member_bytes(value: Value, times: int, entries: int) -> int:
    """The working memory of one solve, whose operator holds `entries` numbers."""
    n, m = value.state_count, value.size
    activations = 16 * n * round(m**0.5)
    return 8 * (m * (3 * times + 3 * jacobian_rank(value) + 40) + 2 * entries + activations)
