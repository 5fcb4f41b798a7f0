"""The small examples and counterexamples of the literature on TD learning."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike
from scipy.sparse import csr_array

from ..base.checks import real_array, real_numpy
from ..processes import chains
from ..processes.mdp import MDP
from ..processes.moves import Moves
from ..processes.mrp import MRP
from ..processes.raw import RawProcess
from ..rules.td import TD
from ..values.formula import Formula
from ..values.linear import Linear
from .problem import ControlProblem, Problem

_SPIRAL_RATE = 3**0.5 / 2  # P − Pᵀ turns the vectors that sum to 0 at this rate.


def example_4_1(h: float = 0.1) -> Problem:
    """The paper's Example 4.1: A = [[2, 1 + h], [1 − h, 1]], V = (θ₁ + θ₂)² + θ and V* = 0.

    T = h[[−1, 1], [1, −1]]θ solves its PDE.
    """
    size = _number("h", h)
    process = RawProcess([[2, 1 + size], [1 - size, 1]], [0, 0])
    transform = Partial(jnp.matmul, real_array("h", size * np.array([[-1, 1], [1, -1]])))
    return Problem(TD(process, Formula(_example_values, 2)), np.array([-1.0, 3.0]), transform)


def spiral(
    values: Sequence[float] | ArrayLike = (10, -7, -3), epsilon: float = 0.05, discount: float = 0.9
) -> Problem:
    """Tsitsiklis and Van Roy's three states, on which on-policy TD blows up in finite time.

    V(θ) = exp(θ(P − Pᵀ + εI))·`values`, which must sum to 0, and V* = 0. From θ₀, with speed θ̇₀,
    θ(t) = θ₀ − log(1 − 2εθ̇₀t)/(2ε).
    """
    first = real_numpy("values", values)
    if first.shape != (3,) or abs(first.sum()) > 1e-12 * np.abs(first).sum():
        raise ValueError(f"values must be three numbers that sum to 0, not {values!r}.")
    chain = chains.ring(3, 0.0, 0.5, rewards=np.zeros(3), discount=discount)
    turned = (chain.transitions - chain.transitions.T) @ first / _SPIRAL_RATE
    plane, growth = real_array("values", [first, turned]), _number("epsilon", epsilon)
    function = Partial(_spiral_values, plane, real_array("epsilon", growth))
    return Problem(TD(chain, Formula(function, 1)), np.zeros(1))


def baird(discount: float = 0.99) -> ControlProblem:
    """Baird's counterexample: linear off-policy TD that diverges, though it can represent V* = 0.

    In its `mdp`, action 0 (dashed) leads to one of the first six states at random, and action 1
    (solid) to the seventh. `policy` always takes solid. `behaviour` takes it once in seven steps,
    so all states are updated equally often.
    """
    dashed, solid = np.r_[np.full(6, 1 / 6), 0], np.eye(7)[6]
    mdp = MDP(np.tile([dashed, solid], (7, 1, 1)), np.zeros((7, 2)), discount)
    policy, behaviour = np.tile([0.0, 1], (7, 1)), np.tile([6 / 7, 1 / 7], (7, 1))
    features = np.column_stack([np.diag([2.0, 2, 2, 2, 2, 2, 1]), [1, 1, 1, 1, 1, 1, 2]])
    # The last state is absorbing and unpaid but no end, which a matrix alone can't say.
    moves = Moves.from_matrix(np.tile(solid, (7, 1)))
    chain = MRP(moves, np.zeros(len(moves.source)), discount)
    start = np.array([1.0, 1, 1, 1, 1, 1, 10, 1])
    td = TD(chain, Linear(features), weights=np.ones(7))
    return ControlProblem.of(td, start, mdp, features, policy, behaviour)


def boyan() -> Problem:
    """Boyan's 13 states, whose values −24, −22, …, 0 are fitted exactly by four hat features.

    Episodes start in state 0, go one or two states on, and end after state 12. γ is 1.
    """
    states = np.arange(13, dtype=np.int32)
    source = states.repeat(2)
    target = np.minimum(source + np.tile(np.array([1, 2], np.int32), 13), 12)
    moves = Moves(source, target, np.full(26, 0.5), source == 12, 13)
    chain = MRP(moves, np.r_[np.full(11, -3), -2, 0][source], 1, start=states == 0)
    features = np.maximum(1 - np.abs(states[:, None] / 4 - np.arange(4)), 0)
    return Problem(TD(chain, Linear(features)), np.zeros(4))


def random_walk_5() -> Problem:
    """Sutton and Barto's walk over states 1 to 5, which pays 1 on the right. θ is their values."""
    return Problem(TD(chains.random_walk(5), _groups(5, 1)), np.full(5, 0.5))


def random_walk_19() -> Problem:
    """Their walk over states 1 to 19, which pays −1 on the left and 1 on the right."""
    return Problem(TD(chains.random_walk(19, payoffs=(-1, 1)), _groups(19, 1)), np.zeros(19))


def random_walk_1000() -> Problem:
    """Their walk over states 1 to 1000, by jumps of up to 100, with one feature for each hundred.

    It starts in state 500. Passing the left end pays −1, and the right end 1.
    """
    source = np.arange(1002).repeat(200)
    target = np.clip(source + np.tile(np.r_[-100:0, 1:101], 1002), 0, 1001)
    jumps = csr_array((np.ones(source.size), (source, target)))
    rewards = np.zeros((1002, 1002))
    rewards[:, [0, -1]] = -1, 1
    chain = MRP(jumps / 200, rewards, 1, terminal=[0, 1001], start=np.arange(1002) == 500)
    return Problem(TD(chain, _groups(10, 100)), np.zeros(10))


def _groups(count: int, width: int) -> Linear:
    """One feature for each `width` neighbours, and none for the two terminal states."""
    return Linear(np.pad(np.eye(count).repeat(width, axis=0), ((1, 1), (0, 0))))


def _number(name: str, value: object) -> float:
    number = real_numpy(name, value)
    if number.ndim:
        raise ValueError(f"{name} must be one number, not {value!r}.")
    return float(number)


def _example_values(theta: Array) -> Array:
    return theta.sum() ** 2 + theta


def _spiral_values(plane: Array, epsilon: Array, theta: Array) -> Array:
    angle = _SPIRAL_RATE * theta
    return jnp.exp(epsilon * theta) * (jnp.cos(angle) * plane[0] + jnp.sin(angle) * plane[1])
