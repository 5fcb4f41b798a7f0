"""The closed form of linear flows, by the matrix exponential."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ..dynamics.flow import Flow, LinearForm
from ..solvers.loop import HUGE
from ..solvers.outcome import Outcome
from .blocks import Layout, one_blas_thread
from .exponential import flow_maps
from .stepping import Job, Member, Solved, step_block

_MAX_BYTES = 2**28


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


def _propagators(form: LinearForm, ts: np.ndarray) -> Float[np.ndarray, "time m m+1"]:
    features = None if form.features is None else np.asarray(form.features)
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(flow_maps(form.matrix(), features, np.asarray(form.target), ts))
