"""Derivatives of a solve, in forward and reverse mode, from diffrax's differentiable loops."""

import functools
from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.lapack import map_rows
from ..base.paired import paired
from ..dynamics.flow import Flow
from ..solvers.explicit import UnrolledTsit5
from ..solvers.outcome import Outcome
from .stepping import Job, Member, Solved

_MAX_STEPS, _CHECKPOINTS = 2**20, 128


def differentiable(solve: Callable[[Job, Member], Solved], job: Job, members: Member) -> Solved:
    """`solve(job, members)`, with derivatives of θ in the starts, the problems and the times."""
    solved = solve(*jax.lax.stop_gradient((job, members)))
    finished = solved.outcome == Outcome.FINISHED
    return solved._replace(theta=_with_derivative(solved.theta, job, members, finished))


@eqx.filter_custom_jvp
def _with_derivative(theta: Array, job: Job, members: Member, finished: Array) -> Array:
    return theta


@_with_derivative.def_jvp
def _jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    if primals[1].problems.shared.value.smoothness == 0:
        raise ValueError(
            "simulate can't be differentiated for a value function with kinks, such as ReLU's: the "
            "field jumps there, and derivatives would miss the jumps. Use a smooth activation."
        )

    fixed, structure = jax.tree.flatten(primals[1:])
    changes = structure.flatten_up_to(tangents[1:])
    moving = [i for i, change in enumerate(changes) if change is not None]

    def solve(adjoint: Any, fixed: Any, *some: Array) -> Array:
        given = dict(zip(moving, some, strict=True))
        job, *rows = structure.unflatten(given.get(i, x) for i, x in enumerate(fixed))
        return map_rows(lambda row: _solve_again(job, adjoint, *row), rows)

    # `DirectAdjoint` serves both modes, as a second derivative needs, but is far slower.
    def forward(again: bool, fixed: Any, vectors: Any) -> list[Array]:
        loop = diffrax.DirectAdjoint() if again else diffrax.ForwardMode()
        at = [fixed[i] for i in moving]
        return [jax.jvp(functools.partial(solve, loop, fixed), at, list(vectors))[1]]

    def backward(again: bool, fixed: Any, vectors: Any) -> Any:
        loop = (
            diffrax.DirectAdjoint() if again else diffrax.RecursiveCheckpointAdjoint(_CHECKPOINTS)
        )
        at = [fixed[i] for i in moving]
        return jax.vjp(functools.partial(solve, loop, fixed), *at)[1](*vectors)

    (change,) = paired(forward, backward, fixed, [changes[i] for i in moving], primals[:1])
    # Returning the decorated function's value keeps higher derivatives right.
    return _with_derivative(*primals), change


def _solve_again(job: Job, adjoint: Any, member: Member, finished: Array) -> Float[Array, "time m"]:
    """A failed start stays at one harmless point, so it adds nothing to any derivative."""
    problem = jax.tree.map(
        lambda x: jnp.where(finished, x, jax.lax.stop_gradient(x)), job.problems[member.problem]
    )
    start = jnp.where(finished, member.start, 0)
    ts = jnp.where(finished, job.ts, 0)
    atol = job.atol * problem.unit(start, ts[-1])
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(_with_probe),
        UnrolledTsit5(),
        0.0,
        ts[-1],
        None,
        jnp.stack([start, np.random.default_rng(0).normal(size=start.shape)]),
        problem.td_flow(),
        saveat=diffrax.SaveAt(ts=ts),
        stepsize_controller=diffrax.PIDController(*jax.lax.stop_gradient((job.rtol, atol))),
        adjoint=adjoint,
        max_steps=_MAX_STEPS,
        throw=False,
    )
    assert solution.ys is not None
    return solution.ys[:, 0] * jnp.where(solution.result == diffrax.RESULTS.successful, 1, jnp.nan)


def _with_probe(t: Any, state: Any, flow: Any) -> Float[Array, "2 m"]:
    """θ and a small change of it. Alone, θ at rest would allow steps too long for a derivative."""
    assert isinstance(flow, Flow)
    fixed, (theta, probe) = jax.lax.stop_gradient((flow, state))
    return jnp.stack([flow(state[0]), jax.jvp(fixed, (theta,), (probe,))[1]])
