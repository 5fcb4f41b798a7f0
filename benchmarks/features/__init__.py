"""The cases of `timings.py`. Each makes its input from a size and a seed, and returns the call."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    """`sizes` are a small, a usual and a ten times larger number of `unit`."""

    make: Callable
    unit: str = ""
    sizes: tuple[int, ...] = (0,)


def scaled(unit, small, usual, cases):
    """`cases`, which are makers by name, at those two sizes and at ten times the usual one."""
    return {name: Case(make, unit, (small, usual, 10 * usual)) for name, make in cases.items()}
