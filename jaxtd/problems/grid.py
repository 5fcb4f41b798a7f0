"""The layout of a grid environment's states, for drawing their values."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int, Shaped

WALL, ENDS = "#", ("G", "H")


class Coordinate(NamedTuple):
    """The name of one axis of a grid, and its value at the first and last cell."""

    name: str
    first: float
    last: float


class Grid(NamedTuple):
    """Where each state lies in a picture.

    Attributes:
        cells: the row and column of each state. Row 0 is at the top.
        letters: the map. `#` is a wall, and episodes end at `G`, a goal, and at `H`, a hole.
        across, down: the coordinates, if they are not just the column and the row.
        origin: the numbers that the axes give the top row and the left column.
    """

    cells: Int[np.ndarray, "n 2"]
    letters: Shaped[np.ndarray, "rows columns"]
    across: Coordinate | None = None
    down: Coordinate | None = None
    origin: tuple[int, int] = (0, 0)

    @classmethod
    def from_map(cls, rows: Iterable[Iterable[str]]) -> Self:
        """The grid whose states are the cells that are not walls, row by row."""
        letters = [list(row) for row in rows]
        if len(lengths := {len(row) for row in letters}) != 1:
            raise ValueError(f"The rows of a map must have one length, not {sorted(lengths)}.")
        return cls(np.argwhere(np.array(letters) != WALL), np.array(letters))
