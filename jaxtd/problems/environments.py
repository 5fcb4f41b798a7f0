"""Four Rooms, Taxi and Mountain Car as decision processes, each with a row of features a state."""

import numpy as np
from jaxtyping import Float

from ..processes.decisions import DecisionTable
from .grid import Coordinate, Grid

Environment = tuple[DecisionTable, Float[np.ndarray, "n features"]]

# Sutton, Precup and Singh (1999), "Between MDPs and semi-MDPs".
_ROOMS = """
#############
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#.....#.....#
##.####.....#
#.....###.###
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#############
"""
_UP_DOWN_LEFT_RIGHT = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])

# Sutton and Barto, Example 10.1.
_LEFT_WALL, _GOAL, _TOP_SPEED = -1.2, 0.5, 0.07
_THRUST, _GRAVITY = 0.001, 0.0025


def four_rooms() -> Environment:
    """The 104 cells row by row. The last is the goal, where no episode starts."""
    free = np.array([list(row) for row in _ROOMS.split()]) == "."
    cells = np.argwhere(free)
    size, goal = len(cells), len(cells) - 1
    number = np.cumsum(free).reshape(free.shape) - 1
    source, action = np.indices((size, 4)).reshape(2, -1)
    row, column = (cells[source] + _UP_DOWN_LEFT_RIGHT[action]).T
    target = np.where(free[row, column] & (source != goal), number[row, column], source)
    ends = target == goal
    reward, start = 1.0 * (ends & (source != goal)), 1.0 * (np.arange(size) != goal)
    sure = np.ones(source.size)
    table = DecisionTable(source, action, target, sure, reward, ends, (size, 4), start)
    return table, (cells - 6) / 5


def four_rooms_grid() -> Grid:
    """The map, and the cells of all states but the goal."""
    grid = Grid.from_map(_ROOMS.split())
    grid.letters[tuple(grid.cells[-1])] = "G"
    return grid._replace(cells=grid.cells[:-1])


def taxi() -> Environment:
    """Gymnasium's 500 states."""
    # Imported here, since the other problems need not wait for Gymnasium to load.
    from gymnasium.envs.toy_text.taxi import TaxiEnv

    from ..processes.gym_table import decision_table

    sizes = 5, 5, 5, 4  # row, column, passenger and destination, as Gymnasium numbers its states
    parts = np.unravel_index(np.arange(500), sizes)
    features = np.hstack([np.eye(size)[part] for size, part in zip(sizes, parts, strict=True)])
    return decision_table(TaxiEnv()), features


def mountain_car(bins: int) -> Environment:
    """The points of a `bins` × `bins` grid, numbered by position and then by speed."""
    shape = bins * bins, 3
    features = 2 * np.indices((bins, bins)).reshape(2, -1).T / (bins - 1) - 1
    source, action = np.indices(shape).reshape(2, -1)
    position = np.linspace(_LEFT_WALL, _GOAL, bins)[source // bins]
    speed = _TOP_SPEED * features[source, 1]

    speed += _THRUST * (action - 1) - _GRAVITY * np.cos(3 * position)
    speed = speed.clip(-_TOP_SPEED, _TOP_SPEED)
    position = (position + speed).clip(_LEFT_WALL, _GOAL)
    speed[position == _LEFT_WALL] = 0

    rows, row_shares = _neighbours(position, _LEFT_WALL, _GOAL, bins)
    columns, column_shares = _neighbours(speed, -_TOP_SPEED, _TOP_SPEED, bins)
    target = (bins * rows[:, :, None] + columns[:, None, :]).ravel()
    shares = (row_shares[:, :, None] * column_shares[:, None, :]).ravel()
    reward, ends = np.full(target.size, -1.0), (position == _GOAL).repeat(4)
    table = DecisionTable(source.repeat(4), action.repeat(4), target, shares, reward, ends, shape)
    return table, features


def mountain_car_grid(bins: int) -> Grid:
    """Position from left to right, and speed from bottom to top."""
    position, speed = np.indices((bins, bins)).reshape(2, -1)
    return Grid(
        np.column_stack([bins - 1 - speed, position]),
        np.full((bins, bins), "."),
        Coordinate("position", _LEFT_WALL, _GOAL),
        Coordinate("speed", _TOP_SPEED, -_TOP_SPEED),
    )


def _neighbours(x: np.ndarray, low: float, high: float, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The grid points on either side of each x, and their weights in linear interpolation."""
    place = (x - low) / (high - low) * (bins - 1)
    below = np.minimum(place.astype(int), bins - 2)
    return below[:, None] + [0, 1], np.column_stack([below + 1 - place, place - below])
