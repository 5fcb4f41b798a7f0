"""Built-in Markov chains: Garnet, ring and random walk."""

import numpy as np
from jaxtyping import PRNGKeyArray
from scipy.sparse import csr_array

from ..base.checks import count, real_numpy
from ..base.randomness import generator
from .inputs import fraction
from .mrp import MRP


def garnet(n: int, branching: int, *, key: PRNGKeyArray, discount: float = 0.9) -> MRP:
    """A random chain. Each state leads to the next on a ring and to `branching` − 1 others.

    The others are distinct, and may include the state itself. Probabilities are Dirichlet(1) and
    rewards standard normal.
    """
    n, branching = count("n", n), count("branching", branching)
    if branching > n:
        raise ValueError(f"branching must be at most n = {n}, not {branching}.")
    rng = generator(key)
    # Floyd's sampling without replacement, for all states at once. Offset 0 is the next state.
    offsets = np.zeros((n, branching), int)
    for column, top in enumerate(range(n - branching + 1, n), start=1):
        draw = rng.integers(1, top, n, endpoint=True)
        offsets[:, column] = np.where((offsets[:, :column] == draw[:, None]).any(axis=1), top, draw)
    targets = (np.arange(n)[:, None] + 1 + offsets) % n
    transitions = _from_successors(targets, rng.dirichlet(np.ones(branching), n))
    return MRP(transitions, rng.standard_normal(n), discount)


def ring(
    n: int,
    forward: float = 0.5,
    backward: float = 0.0,
    *,
    rewards: object = None,
    discount: float = 0.9,
) -> MRP:
    """A ring that steps `forward` or `backward` with those probabilities, and otherwise stays.

    μ is uniform, and h = γ|forward − backward|·maxₖ sin(2πk/n)/n. By default only state 0 pays, 1.
    """
    n = count("n", n)
    forward, backward = fraction("forward", forward), fraction("backward", backward)
    if forward + backward > 1:
        raise ValueError(f"forward + backward must be at most 1, not {forward + backward}.")
    targets = (np.arange(n)[:, None] + [1, -1, 0]) % n
    transitions = _from_successors(targets, [forward, backward, 1 - (forward + backward)])
    return MRP(transitions, np.arange(n) == 0 if rewards is None else rewards, discount)


def random_walk(
    n: int, right: float = 0.5, *, payoffs: tuple[float, float] = (0.0, 1.0), discount: float = 1.0
) -> MRP:
    """Sutton and Barto's walk over states 1 to n, between the terminal states 0 and n + 1.

    It starts in the middle and steps `right` with that probability, or else left. Only leaving
    pays: `payoffs[0]` on the left and `payoffs[1]` on the right.
    """
    n, right = count("n", n), fraction("right", right)
    paid = real_numpy("payoffs", payoffs)
    if paid.shape != (2,):
        raise ValueError(f"payoffs must be two numbers, left and right, not {payoffs!r}.")
    states = np.arange(n + 2)
    transitions = _from_successors((states[:, None] + [-1, 1]) % (n + 2), [1 - right, right])
    rewards = csr_array((paid, ([1, n], [0, n + 1])), shape=transitions.shape)
    return MRP(transitions, rewards, discount, terminal=[0, n + 1], start=states == (n + 1) // 2)


def _from_successors(targets: np.ndarray, probabilities: np.ndarray | list[float]) -> csr_array:
    size, width = targets.shape
    entries = np.broadcast_to(probabilities, targets.shape).ravel()
    return csr_array((entries, (np.arange(size).repeat(width), targets.ravel())), (size, size))
