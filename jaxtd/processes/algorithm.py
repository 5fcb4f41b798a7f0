"""n-step TD, TD(λ) and off-policy weights, each of which changes only the matrix A."""

from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array

from ..base.checks import count, is_traced
from . import inputs
from .bellman import bellman_matrix, bellman_system
from .elimination import dense_solve
from .mrp import MRP
from .process import Process
from .splitting import Split, on_device, split_matrix

FULL_SIZE = 4096  # The most states for which a matrix that fills in is formed.
_NOISE = 4e-14


class Algorithm(Process):
    """An `MRP` as another algorithm than on-policy TD(0) sees it. `TD` makes one when asked to.

    n-step TD has A = D(I − (γP)ⁿ) and TD(λ) has A = D(I − γλP)⁻¹(I − γP), where D holds `weights`,
    or else μ. V* is the chain's.

    Attributes:
        chain: the `MRP`.
        steps, trace: n and λ.
        weights: the share of updates that each state gets, or None if on-policy.
    """

    chain: MRP
    steps: Int[Array, ""]
    trace: Float[Array, ""]
    weights: Float[Array, " n"] | None
    true_values: Float[Array, " n"]
    _split: Split

    def __init__(
        self, chain: Process, steps: int = 1, trace: float = 0.0, weights: Any = None
    ) -> None:
        steps, trace = count("steps", steps), inputs.fraction("trace", trace)
        if not isinstance(chain, MRP):
            raise TypeError(
                f"steps, trace and weights need a Markov chain, so the process must be an MRP, "
                f"not {type(chain).__name__}."
            )
        if steps > 1 and trace:
            raise ValueError(
                f"steps={steps} asks for n-step TD and trace={trace:g} for TD(λ): give only one."
            )
        continuing = chain.continuing
        terminal, discount = np.asarray(chain.terminal), float(chain.discount)
        if weights is not None:
            weights = inputs.distribution("weights", weights, terminal, chain.states)
        masses = np.asarray(chain.stationary) if weights is None else weights
        if trace:
            matrix = _with_trace(chain, csr_array(continuing), trace)
        elif steps > 1:
            power = _power(csr_array(discount * continuing), steps)
            matrix = scipy.sparse.eye_array(terminal.size) - power
        else:
            matrix = bellman_matrix(*bellman_system(chain.host_moves(), discount, terminal))
        # Any function of a reversible P is reversible, whatever the rounding says.
        reversible = weights is None and not float(chain.irreversibility)
        filled = (trace > 0 or steps > 1) and terminal.size <= FULL_SIZE
        self._split = split_matrix(
            csr_array(csr_array(matrix) * masses[:, None]),
            1.0 if reversible else _NOISE,
            dense=filled or isinstance(continuing, np.ndarray),
        )
        self.chain, self.true_values = chain, chain.true_values
        self.steps, self.trace, self.weights = on_device(
            (np.int64(steps), np.float64(trace), weights)
        )

    def split(self) -> Split:
        return self._split

    def __repr__(self) -> str:
        if is_traced(self):
            return "Algorithm(traced)"
        name = f"{int(self.steps)}-step TD" if self.steps != 1 else f"TD({float(self.trace):g})"
        policy = "off-policy " * (self.weights is not None)
        return f"{policy}{name} on {self.chain!r}, with h={float(self.irreversibility):.3g}"


def _with_trace(chain: MRP, continuing: csr_array, trace: float) -> np.ndarray:
    """I − γ(1 − λ)(I − γλP)⁻¹P, a form in which nothing off the diagonal cancels."""
    size, discount = inputs.size_of(continuing), float(chain.discount)
    if size > FULL_SIZE:
        raise ValueError(
            f"trace={trace:g} makes A a full matrix, so it takes up to {FULL_SIZE} states, not "
            f"{size}. Use steps=, which stays sparse, or merge states."
        )
    rates, slack = bellman_system(chain.host_moves(), discount * trace, np.asarray(chain.terminal))
    ahead = dense_solve(rates.toarray(), slack, continuing.toarray(), trans=False)
    return np.eye(size) - discount * (1 - trace) * ahead


def _power(matrix: csr_array, steps: int) -> Any:
    """matrixⁿ. A large one stays sparse, and is refused before it outgrows a full small one."""
    if inputs.size_of(matrix) <= FULL_SIZE:
        return np.linalg.matrix_power(matrix.toarray(), steps)

    def product(left: csr_array, right: csr_array) -> csr_array:
        if (terms := np.diff(right.indptr)[left.indices].sum()) > FULL_SIZE**2:
            raise ValueError(
                f"steps={steps} fills A in: forming it takes {terms:,} terms or more, and above "
                f"{FULL_SIZE} states the limit is {FULL_SIZE**2:,}. Use fewer steps."
            )
        return csr_array(left @ right)

    power = matrix
    for digit in f"{steps:b}"[1:]:
        power = product(power, power)
        power = product(power, matrix) if digit == "1" else power
    return power
