"""The matrix exponential: θ̇ = −ΦᵀA(Φθ − V*) in closed form, accurate however long the time."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, PyTree
from scipy.sparse import csr_array

from .._linalg.graded import diagonal_scales
from .._linalg.scaling_and_squaring import affine_flow_maps
from ..dynamics.flow import Flow, LinearForm
from ..solvers.driver import HUGE
from ..solvers.outcome import Outcome
from .blocks import Layout, one_blas_thread
from .stepping import Job, Member, Solved, step_block

_MAX_BYTES = 2**28
_ILL_CONDITIONED = 1e4


def propagators(flows: Sequence[Flow], starts: int, ts: np.ndarray) -> list[np.ndarray] | None:
    """For each flow and time, the matrix that takes (θ₀, 1) to θ(t). None if stepping is better."""
    forms = [form for flow in flows if (form := flow.linear_form()) is not None]
    if len(forms) < len(flows) or not _pays(forms[0], len(flows), starts, len(ts)):
        return None
    with one_blas_thread():
        return [_propagators(form, np.asarray(ts)) for form in forms]


def _pays(form: LinearForm, flows: int, starts: int, times: int) -> bool:
    """Whether a matrix exponential for each time costs less than about 1,000 field evaluations."""
    n, field = len(form.target), 2 * form.entries
    m = n if form.features is None else form.features.shape[1]
    if form.features is not None:
        field = min(field + 4 * n * m, 6 * m * m + 64 * m)
    # Matrix products run several times faster than the products with vectors in a field.
    exponentials = times * 30 * m**3 / 8
    fits = 8 * flows * times * (m + 1) ** 2 <= _MAX_BYTES
    return fits and exponentials <= starts * 1000 * (field + 10_000)


def closed_form_block(layout: Layout, maps: list[np.ndarray], job: Job, members: Member) -> Solved:
    """Solve one block exactly, compiling nothing. Starts that overflow are stepped to find when."""
    count, m = members.start.shape
    points = np.column_stack([members.start, np.ones(count)])
    theta = np.empty((count, len(job.ts), m))
    with np.errstate(all="ignore"):
        for flow in np.unique(members.flow):
            own = members.flow == flow
            theta[own] = np.tensordot(points[own], maps[flow], (1, 2))
    ends = np.full(count, job.ts[-1])
    outcome = np.full(count, Outcome.FINISHED, np.int32)
    fields: PyTree[np.ndarray] = (
        theta,
        ends,
        np.zeros(count, np.int32),
        outcome,
        np.zeros(count, bool),
    )
    solved = Solved(*fields)
    failed = np.flatnonzero(~(np.abs(theta).max(axis=(1, 2)) <= HUGE))
    narrow = layout.narrowed(1 if 16 * failed.size <= count else layout.width)
    narrow = narrow._replace(total=failed.size)
    for index, size in narrow.blocks(failed):
        stepped = step_block(narrow, job, Member(members.flow[index], members.start[index]))
        for whole, part in zip(*map(jax.tree.leaves, (solved, stepped)), strict=True):
            whole[index[:size]] = part[:size]
    return solved


def _propagators(form: LinearForm, ts: np.ndarray) -> Float[np.ndarray, "time m m+1"]:
    features = None if form.features is None else np.asarray(form.features)
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(
            _flow_maps(form.matrix(), features, np.asarray(form.target), ts)
        )


def _flow_maps(
    matrix: np.ndarray | csr_array,
    features: Float[np.ndarray, "n m"] | None,
    target: Float[np.ndarray, " n"],
    ts: np.ndarray,
) -> Float[np.ndarray, "time m m+1"]:
    """The matrices that take (θ₀, 1) to θ(t). No fixed point has to exist. None stands for Φ = I.

    Rounding in ΦᵀAΦ would give a direction that never moves a rate near 1e-16, and so an error
    that grows with t. On the principal axes of Φ, such a direction has a row of exact zeros.
    """
    if features is None:
        return affine_flow_maps(-(matrix @ np.eye(len(target))), matrix @ target, ts)
    rates = -features.T @ (matrix @ features)
    scales = diagonal_scales(rates)  # Features of unlike sizes alone need no change of basis.
    balanced = rates / scales / scales[:, None]
    if not np.isfinite(balanced).all() or np.linalg.cond(balanced) < _ILL_CONDITIONED:
        return affine_flow_maps(rates, features.T @ (matrix @ target), ts)
    m, weights = len(rates), np.sqrt(abs(matrix) @ np.ones(len(target)))
    _, sizes, axes = np.linalg.svd(np.linalg.qr(weights[:, None] * features, mode="r"))
    rotated = features @ axes.T
    moving = rotated * (np.arange(m) < np.sum(sizes > 1e-14 * sizes[0]))
    maps = axes.T @ affine_flow_maps(
        -moving.T @ (matrix @ rotated), moving.T @ (matrix @ target), ts
    )
    maps[:, :, :m] = maps[:, :, :m] @ axes
    return np.where(ts[:, None, None] > 0, maps, np.eye(m, m + 1))
