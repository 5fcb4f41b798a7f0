"""Policy evaluation on Four Rooms, Taxi and Mountain Car, under the ε-greedy optimal policy."""

import equinox as eqx
import numpy as np
from jaxtyping import Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from .._jax.tracing import on_device
from ..base.checks import count
from ..processes.decisions import DecisionTable
from ..processes.mdp import MDP
from ..processes.moves import Moves
from ..processes.mrp import MRP
from ..rules.td import TD
from ..values.linear import Linear
from . import environments
from .grid import Grid
from .problem import ControlProblem

MAX_BINS = 400


def four_rooms(discount: float = 0.95, epsilon: float = 0.3) -> ControlProblem:
    """Sutton, Precup and Singh's Four Rooms: 103 states, under the ε-greedy optimal policy.

    The actions are up, down, left and right, and the first of several best ones is the greedy one.
    Episodes start anywhere, and end with the only reward on entering the bottom right corner.
    Rewards are scaled so that V* has standard deviation 1 under μ. The features are the row and
    the column, each in [−1, 1], and `td` is linear in them.

    >>> four_rooms().features.shape
    (103, 2)
    """
    return _evaluation(
        *environments.four_rooms(), discount, epsilon, environments.four_rooms_grid()
    )


def taxi(discount: float = 0.9, epsilon: float = 0.3) -> ControlProblem:
    """Gymnasium's Taxi under the ε-greedy optimal policy, on the 400 states that it visits.

    `process.states` holds Gymnasium's state numbers. Ties and the scale of the rewards are as in
    `four_rooms`. The 19 features are the row, column, passenger and destination, each one-hot.
    """
    return _evaluation(*environments.taxi(), discount, epsilon)


def mountain_car(discount: float = 0.99, epsilon: float = 0.1, bins: int = 40) -> ControlProblem:
    """Mountain Car on a `bins` × `bins` grid, under the ε-greedy optimal policy.

    The grid spans positions −1.2 to 0.5 and speeds −0.07 to 0.07, and each successor is shared
    bilinearly among the corners of its cell. Episodes start anywhere, and every step costs the same
    until the car reaches 0.5. The actions are reverse, coast and forward. Ties and the scale of the
    rewards are as in `four_rooms`. The features are the position and the speed, each in [−1, 1].
    """
    if (bins := count("bins", bins, 2)) > MAX_BINS:
        raise ValueError(f"bins must be at most {MAX_BINS}, not {bins}.")
    grid = environments.mountain_car_grid(bins)
    return _evaluation(*environments.mountain_car(bins), discount, epsilon, grid)


def _evaluation(
    table: DecisionTable,
    features: np.ndarray,
    discount: float,
    epsilon: float,
    grid: Grid | None = None,
) -> ControlProblem:
    table, reachable = _on_visited_states(table, np.ones(table.shape))
    mdp = MDP(table, table.reward, discount, start=table.start, states=_labels(reachable))
    policy = mdp.greedy_policy(epsilon)
    table, visited = _on_visited_states(table, policy)
    moves, rewards = _merged(table.under(policy[visited]), table.reward)
    chain = MRP(moves, rewards, discount, start=table.start, states=_labels(reachable[visited]))
    value = Linear(features[reachable[visited]])
    td, start = TD(_standardised(chain), value), np.zeros(value.size)
    problem = ControlProblem.of(td, start, mdp, features[reachable], policy, behaviour=policy)
    problem.grid = grid
    return problem


def _on_visited_states(
    table: DecisionTable, policy: np.ndarray
) -> tuple[DecisionTable, np.ndarray]:
    """The outcomes that can occur under `policy`, and the old numbers of their states."""
    moves = table.under(policy)
    start = np.ones(moves.size) if table.start is None else table.start
    distances = dijkstra(moves.matrix(~moves.ends), indices=np.flatnonzero(start), min_only=True)
    visited = np.isfinite(distances)
    number, kept = np.cumsum(visited) - 1, visited[table.source] & (moves.probability > 0)
    # The target of a transition that ends is never used, and may be a state that is left out.
    source, target = number[table.source], number[np.where(table.ends, table.source, table.target)]
    columns = source, table.action, target, table.probability, table.reward, table.ends
    source, action, target, probability, reward, ends = (column[kept] for column in columns)
    shape = int(visited.sum()), table.shape[1]
    table = DecisionTable(source, action, target, probability, reward, ends, shape, start[visited])
    return table, np.flatnonzero(visited)


def _labels(numbers: np.ndarray) -> np.ndarray | None:
    """The old numbers of the states, or None if they are also the new ones."""
    return None if numbers[-1] == len(numbers) - 1 else numbers


def _merged(moves: Moves, paid: np.ndarray) -> tuple[Moves, np.ndarray]:
    """The transitions and their rewards, with an outcome that several actions share stored once."""
    rewards, reward = np.unique(paid, return_inverse=True)
    where = moves.source, moves.target, moves.ends.astype(int), reward
    merged = coo_array((moves.probability, where), (moves.size, moves.size, 2, len(rewards)))
    merged.sum_duplicates()
    source, target, ends, reward = np.array(merged.coords, np.int32)
    return Moves(source, target, merged.data, ends == 1, moves.size), rewards[reward]


def _standardised(chain: MRP) -> MRP:
    """The chain with its rewards divided by the standard deviation of V* under μ."""
    values, stationary = np.asarray(chain.true_values), np.asarray(chain.stationary)
    spread = np.sqrt(stationary @ (values - stationary @ values) ** 2)
    if spread <= 1e-9 * np.abs(values).max():
        raise ValueError(
            f"With discount {float(chain.discount):g} every visited state has the same value, so "
            "no scale of the rewards gives V* a standard deviation of 1. Change the discount."
        )

    def rewarded(mrp: MRP) -> tuple[Array, Array, Array]:
        return mrp.true_values, mrp.rewards, mrp.move_rewards

    scaled = tuple(np.asarray(part) / spread for part in rewarded(chain))
    return eqx.tree_at(rewarded, chain, on_device(scaled))
