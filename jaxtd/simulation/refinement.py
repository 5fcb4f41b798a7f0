"""Solving across kinks: again and again with half the steps' length, until the solves agree."""

from typing import Any, NamedTuple

import diffrax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..solvers.loop import RUNNING, Loop, Position, Progress
from ..solvers.midpoint import BINS, SUBSTEPS, AveragedMidpoint, SwerveController
from ..solvers.outcome import Outcome
from ..solvers.stepper import choose
from .blocks import Layout
from .costs import Costs
from .stepping import Job, Member, Solved

_FIRST_TOLERANCE = 1.4  # times the error aimed at
_LOOSEST = 4e-3  # Longer swerves throw a solve off its path, which only adds solves.
_MOST_SOLVES = 7
_SHORTER = 0.55  # Where stability sets the steps, a tighter tolerance alone would change nothing.
_WAY = 0.1  # of the way that θ can be expected to go, which is the scale of a start near 0


class _Ladder(NamedTuple):
    """One start's solves so far.

    Attributes:
        solves: how many have ended.
        best, previous: the last of them, and the θ of the one before.
        scale: errors are relative to ‖θ‖, or to this if it is larger.
        longest: the limits on the steps of the solve under way, which has saved `theta`.
    """

    member: Member
    done: Bool[Array, ""]
    solves: Int[Array, ""]
    best: Solved
    previous: Float[Array, "time m"]
    scale: Float[Array, ""]
    longest: Float[Array, " bin"]
    theta: Float[Array, "time m"]


def refined_block(layout: Layout, job: Job, members: Member, skipped: Any) -> Solved:
    """Solve one block to an error of √rtol, and estimate it. Starts can be `skipped`."""
    state = layout.apply(_begin, job, (members, skipped))
    # A step of Tsit5 is six evaluations.
    budget = layout.budget(1 + 6 * Costs.of(job.problems.shared).explicit_budget // SUBSTEPS)
    state = layout.repeat(
        lambda state: ~layout.numpy.asarray(state[0].done),
        lambda state: layout.apply(_advance, (job, budget), state),
        state,
    )
    return state[0].best


def distance(theta: Array, other: Array, scale: Any = 1.0) -> Float[Array, ""]:
    """The worst ‖θ − other‖ / max(‖θ‖, scale) over the times that both solves reached."""
    sizes = jnp.maximum(jnp.linalg.norm(theta, axis=-1), scale)
    return jnp.nanmax(jnp.linalg.norm(theta - other, axis=-1) / sizes, initial=0)


def _begin(job: Job, given: tuple[Member, Array]) -> tuple[_Ladder, Progress]:
    member, skipped = given
    unit = job.problems[member.problem].tolerance_scale(member.start, job.ts[-1], _WAY)
    scale = jnp.clip(jnp.linalg.norm(member.start), unit, 1)
    theta, zero = jnp.full((len(job.ts), member.start.size), jnp.nan, float), jnp.int32(0)
    best = Solved(theta, jnp.zeros(()), zero, zero, jnp.bool(False), jnp.zeros(()))
    ladder = _Ladder(
        member, skipped, zero, best, theta, scale, jnp.full(BINS, jnp.inf, float), theta
    )
    return ladder, _restarted(job, ladder)


def _advance(shared: tuple[Job, Any], state: tuple[_Ladder, Progress]) -> tuple[_Ladder, Progress]:
    """Take up to a budget of steps. If that ends a solve, judge it and begin the next."""
    (job, budget), (ladder, before) = shared, state
    later, after = _loop(job, ladder).run(before, budget)
    ladder = ladder._replace(theta=jnp.where((job.ts < before.at.t)[:, None], ladder.theta, later))
    judged = _judged(job, ladder, after)
    ended = (after.at.outcome != RUNNING) & ~ladder.done
    return choose(ended, (judged, _restarted(job, judged)), (ladder, after))


def _judged(job: Job, ladder: _Ladder, progress: Progress) -> _Ladder:
    """The ladder with the solve that has just ended."""
    at, theta, last, solves = progress.at, ladder.theta, ladder.best, ladder.solves + 1
    finished, was_finished = (x == Outcome.FINISHED for x in (at.outcome, last.outcome))

    def estimate(scale: Any) -> Float[Array, ""]:
        near, far = (distance(theta, other, scale) for other in (last.theta, ladder.previous))
        far = jnp.where(solves > 2, far, jnp.inf)
        # At first order these are 1 and 3 times the error. The first can be small by chance, and
        # the second large, where the coarsest solve took another side of a kink.
        error = jnp.where(solves > 1, jnp.clip(far / 2, 1.25 * near, 2 * near), jnp.nan)
        return jnp.where(finished & ~was_finished, jnp.inf, error)

    # Two solves are enough if far closer than needed, as where stability sets the steps.
    agreed = estimate(ladder.scale) <= jnp.where(solves > 2, 0.7, 0.3) * jnp.sqrt(job.rtol)
    # A failure is believed when it repeats, and shorter steps can't mend a lack of steps.
    lacks_steps = at.outcome == Outcome.STEP_LIMIT
    failed = lacks_steps | (~finished & (at.outcome == last.outcome))
    new = ladder._replace(
        done=(finished & agreed) | failed | (solves == _MOST_SOLVES),
        solves=solves,
        best=Solved(theta, at.t, at.steps, at.outcome, last.stiff, estimate(1.0)),
        previous=last.theta,
        longest=jnp.where(finished, _SHORTER * progress.controller, jnp.inf),
    )
    return choose(lacks_steps & was_finished & (solves > 2), ladder._replace(done=new.done), new)


def _restarted(job: Job, ladder: _Ladder) -> Progress:
    outcome = jnp.where(ladder.done, np.int32(Outcome.FINISHED), np.int32(RUNNING))
    start = Position(jnp.zeros(()), ladder.member.start, jnp.int32(0), outcome)
    return _loop(job, ladder).begin(start)


def _loop(job: Job, ladder: _Ladder) -> Loop:
    flow = job.problems[ladder.member.problem].prepared()
    tolerance = jnp.minimum(_FIRST_TOLERANCE * jnp.sqrt(job.rtol), _LOOSEST) / 2.0**ladder.solves
    controller = SwerveController(tolerance, ladder.scale, ladder.longest, job.ts[-1])
    term = diffrax.ODETerm(lambda t, theta, args: flow(theta))
    return Loop(term, AveragedMidpoint(), controller, job.ts, job.max_steps)
