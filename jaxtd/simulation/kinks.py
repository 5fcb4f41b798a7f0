"""Global error estimation for a flow with kinks, such as ReLU's or a max, and its solver."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..solvers.outcome import Outcome
from .blocks import Layout
from .refinement import distance, refined_block
from .stepping import METHODS, Job, Member, Solved, step_block

# A formula of a few parameters often crosses a few kinks, or none, and slides along none. Tsit5
# then gives more digits than short steps do, in less time.
_FEW_PARAMETERS, _TRIAL_STEPS = 16, 1000


def kinked_block(layout: Layout, method: str, job: Job, members: Member) -> Solved:
    """Solve one block, and fill in `error`."""
    numpy = layout.numpy
    if method != "auto":
        return _checked(layout, job, members, 3, 10)[0]
    if job.flows.shared.is_continuous:  # No path slides along a kink, so Tsit5 and BDF step across.
        trial = job
    elif members.start.shape[1] <= _FEW_PARAMETERS:
        limit = numpy.minimum(job.max_steps, np.int32(_TRIAL_STEPS))
        trial = job._replace(max_steps=limit, method=METHODS.index("explicit"))
    else:
        return refined_block(layout, job, members, numpy.zeros(len(members.start), bool))
    quick, finished = _checked(layout, trial, members, 0.01)
    good = finished & (numpy.asarray(quick.error) <= 0.1 * numpy.sqrt(job.rtol))
    if not layout.traced and good.all():
        return quick

    def either(first: Array, second: Array) -> Array:
        return numpy.where(good.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return jax.tree.map(either, quick, refined_block(layout, job, members, good))


def _checked(
    layout: Layout, job: Job, members: Member, *factors: float
) -> tuple[Solved, Bool[Array, " member"]]:
    """A solve checked against others at `factors` times its tolerances, and whether all ended."""
    numpy = layout.numpy
    jobs = (
        job._replace(rtol=numpy.maximum(x * job.rtol, 1e-14), atol=x * job.atol) for x in factors
    )
    solves = [step_block(layout, each, members) for each in (job, *jobs)]
    error = layout.apply(_furthest, None, [solved.theta for solved in solves])
    outcomes = numpy.stack([solved.outcome for solved in solves])
    return solves[0]._replace(error=error), (outcomes == Outcome.FINISHED).all(axis=0)


def _furthest(_: None, thetas: list[Array]) -> Float[Array, ""]:
    return jnp.stack([distance(thetas[0], other) for other in thetas[1:]]).max()
