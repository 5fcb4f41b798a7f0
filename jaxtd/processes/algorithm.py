"""n-step TD, TD(λ) and off-policy weights, each of which changes only the matrix A."""

import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from .._jax.tracing import known, on_device
from .._linalg import m_matrix
from .._linalg.gth_elimination import factorised
from .._linalg.sparse_elimination import off_diagonal
from ..base.checks import count, is_traced
from . import inputs
from .bellman import System, bellman_system
from .experience import Experience
from .mrp import MRP
from .process import Process
from .splitting import Split, split_matrix

FULL_SIZE = 4096  # The most states for which a matrix that fills in is formed.
_NOISE = 4e-14

Matrix = csr_array | np.ndarray


class Algorithm(Process):
    """The matrix A of n-step TD, TD(λ) or off-policy TD on an `MRP`. `TD` makes one when asked to.

    n-step TD has A = D(I − (γP)ⁿ) and TD(λ) has A = D(I − γλP)⁻¹(I − γP), where D holds `weights`,
    or else μ. V* is the chain's.

    Attributes:
        steps, trace: n and λ.
        weights: the share of updates that each state gets, or None if it is that of the visits.
    """

    _source: Process
    steps: Int[Array, ""]
    trace: Float[Array, ""]
    weights: Float[Array, " n"] | None
    true_values: Float[Array, " n"]
    _split: Split

    def __init__(
        self, chain: Process, steps: int = 1, trace: float = 0.0, weights: ArrayLike | None = None
    ) -> None:
        steps, trace = count("steps", steps), inputs.fraction("trace", trace)
        if not isinstance(chain, Process) or isinstance(chain, Algorithm) or chain.chain is None:
            raise TypeError(
                f"steps, trace and weights need a Markov chain, so the process must be an MRP, "
                f"not {type(chain).__name__}."
            )
        if (experience := chain.experience()) is None:
            raise TypeError(
                f"steps, trace and weights build A from the transitions, and would discard the A "
                f"that {type(chain).__name__} defines for itself. Pass a plain MRP."
            )
        if steps > 1 and trace:
            raise ValueError(
                f"steps={steps} asks for n-step TD and trace={trace:g} for TD(λ): give only one."
            )
        self._source, experience, chain = chain, experience.weighted(weights), experience.target
        terminal, shares = np.asarray(chain.terminal), np.asarray(experience.shares)
        rates, slack = bellman_system(chain.host_moves(), float(chain.discount), terminal)
        if trace:
            rates, slack = _with_trace(chain, rates, slack, trace)
        elif steps > 1:
            rates, slack = _with_steps(chain, slack, steps)
        # Any function of a reversible P is reversible, whatever the rounding says.
        reversible = experience.on_policy and not float(chain.irreversibility)
        filled = (trace > 0 or steps > 1) and 10 * rates.nnz > terminal.size**2
        self._split = split_matrix(
            csr_array(m_matrix.assembled(rates, slack) * shares[:, None]),
            1.0 if reversible else _NOISE,
            dense=filled or isinstance(chain.continuing, np.ndarray),
        )
        self.true_values = chain.true_values
        self.steps, self.trace, self.weights = on_device(
            (np.int64(steps), np.float64(trace), experience.weights)
        )

    @property
    def chain(self) -> MRP:
        """The `MRP` that it runs on."""
        assert self._source.chain is not None
        return self._source.chain

    def experience(self) -> Experience | None:
        source = self._source.experience()
        if source is None or type(self).split is not Algorithm.split:
            return None
        steps = None if known(self.steps) == 1 else self.steps
        trace = None if known(self.trace) == 0 else self.trace
        return source._replace(weights=self.weights, steps=steps, trace=trace)

    def split(self) -> Split:
        return self._split

    def __repr__(self) -> str:
        if is_traced(self):
            return "Algorithm(traced)"
        name = f"{int(self.steps)}-step TD" if self.steps != 1 else f"TD({float(self.trace):g})"
        policy = "off-policy " * (self.weights is not None or self._source is not self.chain)
        return f"{policy}{name} on {self.chain!r}, with h={float(self.irreversibility):.3g}"


def _with_trace(chain: MRP, rates: csr_array, slack: np.ndarray, trace: float) -> System:
    """I − γ(1 − λ)(I − γλP)⁻¹P, from the system I − γP."""
    if slack.size > FULL_SIZE:
        raise ValueError(
            f"trace={trace:g} makes A a full matrix, so it takes up to {FULL_SIZE} states, not "
            f"{slack.size}. Use steps=, which stays sparse, or merge states."
        )
    sides = np.column_stack([(1 - trace) * _step(chain).toarray(), slack])
    solved = factorised(trace * rates.toarray(), 1 - trace + trace * slack)(sides, False)
    return off_diagonal(csr_array(solved[:, :-1])), solved[:, -1]


def _with_steps(chain: MRP, slack: np.ndarray, steps: int) -> System:
    """I − (γP)ⁿ by squaring. Each power stays sparse for as long as that is cheaper."""
    size = slack.size

    def product(left: Matrix, right: Matrix) -> Matrix:
        if isinstance(left, csr_array) and isinstance(right, csr_array):
            terms = np.diff(right.indptr)[left.indices].sum()
            if size <= FULL_SIZE and terms > size**2:
                return left.toarray() @ right.toarray()
            if terms > FULL_SIZE**2:
                raise ValueError(
                    f"steps={steps} fills A in: forming it takes {terms:,} terms or more, and "
                    f"above {FULL_SIZE} states the limit is {FULL_SIZE**2:,}. Use fewer steps."
                )
        elif isinstance(right, csr_array) and 50 * right.nnz > size**2:
            right = right.toarray()
        return left @ right

    step = _step(chain)
    power, lost = step, slack
    for digit in f"{steps:b}"[1:]:
        power, lost = product(power, power), lost + power @ lost
        if digit == "1":
            power, lost = product(power, step), lost + power @ slack
    return off_diagonal(csr_array(power)), lost


def _step(chain: MRP) -> csr_array:
    """γP."""
    moves = chain.host_moves()
    return float(chain.discount) * moves.matrix(~moves.ends)
