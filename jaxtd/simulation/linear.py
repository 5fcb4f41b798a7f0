"""Flows whose value function is linear: their closed form, and their reduction to m×m."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.checks import is_traced
from ..processes.operator import Dense, Operator
from ..solvers.loop import HUGE
from ..solvers.outcome import Outcome
from ..values.linear import Linear, Tabular
from .blocks import Layout, one_blas_thread
from .exponential import flow_maps
from .problems import Problem
from .stepping import Job, Member, Solved, step_block

_MAX_BYTES = 2**28


def reduced(problem: Problem) -> Problem:
    """The same flow on m + 1 states, if there are many more and the features are linear.

    With Ψ = [Φ, V*], V − V* = Ψ(θ, −1). So ΨᵀMΨ stands for M, and the last unit vector for V*.
    V*'s size moves from Ψ to that vector, where the tolerance can see it.
    """
    value = problem.value
    if not isinstance(value, Linear) or value.state_count < 2 * value.size + 64:
        return problem
    numpy: Any = jnp if is_traced(problem.true_values) else np
    size = numpy.abs(numpy.asarray(problem.true_values)).max()
    size = numpy.where(size > 0, size, 1)
    symmetric, rotation = (
        _projected(operator, value.features, problem.true_values, size)
        for operator in (problem.symmetric, problem.rotation)
    )
    identity = np.eye(value.size + 1)
    return Problem(Linear(identity[:, :-1]), symmetric, rotation, problem.h, size * identity[-1])


def closed_form_pays(problem: Problem, problems: int, starts: int, times: int) -> bool:
    """Whether a matrix exponential for each time costs less than about 1,000 field evaluations."""
    value = problem.value
    if not isinstance(value, Linear | Tabular):
        return False
    m, entries = value.size, problem.symmetric.entries.size
    field = 2 * entries
    if isinstance(value, Linear):
        field = min(field + 4 * value.state_count * m, 6 * m * m + 64 * m)
    # Matrix products run several times faster than the products with vectors in a field.
    exponentials = times * 30 * m**3 / 8
    fits = 8 * problems * times * (m + 1) ** 2 <= _MAX_BYTES
    return fits and exponentials <= starts * 1000 * (field + 10_000)


def propagators(problems: Sequence[Problem], ts: Any) -> list[np.ndarray]:
    """For each problem and time, the matrix that takes (θ₀, 1) to θ(t)."""
    with one_blas_thread():
        return [_propagators(problem, np.asarray(ts)) for problem in problems]


def closed_form_block(layout: Layout, maps: list[np.ndarray], job: Job, members: Member) -> Solved:
    """Solve one block exactly, compiling nothing. Starts that overflow are stepped to find when."""
    count, m = members.start.shape
    points = np.column_stack([members.start, np.ones(count)])
    theta = np.empty((count, len(job.ts), m))
    with np.errstate(all="ignore"):
        for problem in np.unique(members.problem):
            own = members.problem == problem
            theta[own] = np.tensordot(points[own], maps[problem], (1, 2))
    ends = np.full(count, job.ts[-1])
    outcome = np.full(count, Outcome.FINISHED, np.int32)
    solved: Any = Solved(theta, ends, np.zeros(count, np.int32), outcome, np.zeros(count, bool))  # pyright: ignore[reportArgumentType]
    failed = np.flatnonzero(~(np.abs(theta).max(axis=(1, 2)) <= HUGE))
    narrow = layout.narrowed(1 if 16 * failed.size <= count else layout.lanes)
    for index, size in narrow.cuts(failed):
        stepped = step_block(narrow, job, Member(members.problem[index], members.start[index]))
        for whole, part in zip(*map(jax.tree.leaves, (solved, stepped)), strict=True):
            whole[index[:size]] = part[:size]
    return solved


@jax.jit
def _projected(
    operator: Operator, features: Float[Array, "n m"], values: Array, size: Any
) -> Dense:
    columns = jnp.vstack([features.T, values / size])
    return Dense(columns @ jax.lax.map(lambda column: operator @ column, columns).T)


def _propagators(problem: Problem, ts: np.ndarray) -> Float[np.ndarray, "time m m+1"]:
    matrix = problem.symmetric.matrix() + float(problem.h) * problem.rotation.matrix()
    features = np.asarray(problem.value.features) if isinstance(problem.value, Linear) else None
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(
            flow_maps(matrix, features, np.asarray(problem.true_values), ts)
        )
