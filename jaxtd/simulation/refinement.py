"""Step halving: solving across kinks with ever shorter steps, until the solves agree."""

from typing import NamedTuple

import diffrax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..solvers.driver import RUNNING, Budget, Loop, Position, Progress
from ..solvers.midpoint import BINS, SUBSTEPS, AveragedMidpoint, DeviationController
from ..solvers.outcome import Outcome
from ..solvers.stepper import choose
from .blocks import Layout
from .costs import Costs
from .stepping import Job, Member, Solved

_FIRST_TOLERANCE = 1.4  # times the error aimed at
_LOOSEST = 4e-3  # Larger deviations throw a solve off its path, which only adds solves.
_MOST_SOLVES = 7
_SHORTER = 0.55  # Where stability sets the steps, a tighter tolerance alone would change nothing.
_WAY = 0.1  # of the way that θ can be expected to go, which is the scale of a start near 0


class _Refinement(NamedTuple):
    """One start's solves so far.

    Attributes:
        ended: how many have ended.
        best, previous: the last of them, and the θ of the one before.
        scale: errors are relative to ‖θ‖, or to this if it is larger.
        longest: the limits on the steps of the solve under way, which has saved `theta`.
    """

    member: Member
    done: Bool[Array, ""]
    ended: Int[Array, ""]
    best: Solved
    previous: Float[Array, "time m"]
    scale: Float[Array, ""]
    longest: Float[Array, " bin"]
    theta: Float[Array, "time m"]


def refined_block(
    layout: Layout, job: Job, members: Member, skipped: Bool[Array, " member"]
) -> Solved:
    """Solve one block to an error of √rtol, and estimate it. Starts can be `skipped`."""
    state = layout.apply(_begin, job, (members, skipped))
    # A step of Tsit5 is six evaluations.
    budget = layout.budget(1 + 6 * Costs.of(job.flows.shared).explicit_budget // SUBSTEPS)
    state = layout.repeat(
        lambda state: ~layout.numpy.asarray(state[0].done),
        lambda state: layout.apply(_advance, (job, budget), state),
        state,
    )
    return state[0].best


def distance(theta: Array, other: Array, scale: Array | float = 1.0) -> Float[Array, ""]:
    """The worst ‖θ − other‖ / max(‖θ‖, scale) over the times that both solves reached."""
    sizes = jnp.maximum(jnp.linalg.norm(theta, axis=-1), scale)
    return jnp.nanmax(jnp.linalg.norm(theta - other, axis=-1) / sizes, initial=0)


def _begin(job: Job, given: tuple[Member, Array]) -> tuple[_Refinement, Progress]:
    member, skipped = given
    least = job.flows[member.flow].tolerance_scale(member.start, job.ts[-1], _WAY)
    scale = jnp.clip(jnp.linalg.norm(member.start), least, 1)
    theta, zero = jnp.full((len(job.ts), member.start.size), jnp.nan, float), jnp.int32(0)
    best = Solved(theta, jnp.zeros(()), zero, zero, jnp.bool(False), jnp.zeros(()))
    solves = _Refinement(
        member, skipped, zero, best, theta, scale, jnp.full(BINS, jnp.inf, float), theta
    )
    return solves, _restarted(job, solves)


def _advance(
    shared: tuple[Job, Budget], state: tuple[_Refinement, Progress]
) -> tuple[_Refinement, Progress]:
    """Take up to a budget of steps. If that ends a solve, judge it and begin the next."""
    (job, budget), (solves, before) = shared, state
    later, after = _loop(job, solves).run(before, budget)
    solves = solves._replace(theta=jnp.where((job.ts < before.at.t)[:, None], solves.theta, later))
    judged = _judged(job, solves, after)
    ended = (after.at.outcome != RUNNING) & ~solves.done
    return choose(ended, (judged, _restarted(job, judged)), (solves, after))


def _judged(job: Job, solves: _Refinement, progress: Progress) -> _Refinement:
    """The solves, with the one that has just ended."""
    at, theta, last, count = progress.at, solves.theta, solves.best, solves.ended + 1
    finished, was_finished = (x == Outcome.FINISHED for x in (at.outcome, last.outcome))

    def estimate(scale: Array | float) -> Float[Array, ""]:
        near, far = (distance(theta, other, scale) for other in (last.theta, solves.previous))
        far = jnp.where(count > 2, far, jnp.inf)
        # At first order these are 1 and 3 times the error. The first can be small by chance, and
        # the second large, where the coarsest solve took another side of a kink.
        error = jnp.where(count > 1, jnp.clip(far / 2, 1.25 * near, 2 * near), jnp.nan)
        return jnp.where(finished & ~was_finished, jnp.inf, error)

    # Two solves are enough if far closer than needed, as where stability sets the steps.
    agreed = estimate(solves.scale) <= jnp.where(count > 2, 0.7, 0.3) * jnp.sqrt(job.rtol)
    # A failure is believed when it repeats, and shorter steps can't mend a lack of steps.
    lacks_steps = at.outcome == Outcome.STEP_LIMIT
    failed = lacks_steps | (~finished & (at.outcome == last.outcome))
    new = solves._replace(
        done=(finished & agreed) | failed | (count == _MOST_SOLVES),
        ended=count,
        best=Solved(theta, at.t, at.steps, at.outcome, last.stiff, estimate(1.0)),
        previous=last.theta,
        longest=jnp.where(finished, _SHORTER * progress.controller, jnp.inf),
    )
    return choose(lacks_steps & was_finished & (count > 2), solves._replace(done=new.done), new)


def _restarted(job: Job, solves: _Refinement) -> Progress:
    outcome = jnp.where(solves.done, np.int32(Outcome.FINISHED), np.int32(RUNNING))
    start = Position(jnp.zeros(()), solves.member.start, jnp.int32(0), outcome)
    return _loop(job, solves).begin(start)


def _loop(job: Job, solves: _Refinement) -> Loop:
    flow = job.flows[solves.member.flow].prepared()
    tolerance = jnp.minimum(_FIRST_TOLERANCE * jnp.sqrt(job.rtol), _LOOSEST) / 2.0**solves.ended
    controller = DeviationController(tolerance, solves.scale, solves.longest, job.ts[-1])
    term = diffrax.ODETerm(lambda t, theta, args: flow(theta))
    return Loop(term, AveragedMidpoint(), controller, job.ts, job.max_steps)
