"""Sensitivity analysis: derivatives of a solve, in forward and reverse mode.

A stiff start takes its first derivatives from `sensitivities`. Other starts, and all higher
derivatives, come from a second solve with Tsit5 in diffrax's differentiable loops.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from .._jax.lapack import map_rows
from .._jax.paired import paired
from .._jax.wrapped import Structure
from ..dynamics.flow import Flow
from ..solvers.explicit import UnrolledTsit5
from ..solvers.outcome import Outcome
from ..solvers.stepper import Scalar, Tree
from .costs import is_rolled
from .sensitivities import Solve, pulled_back, pushed_forward
from .stepping import Job, Member, Solved

_MAX_STEPS, _CHECKPOINTS = 2**20, 128
_MAX_STIFF_STEPS = 8192  # A solve that took more was mostly Tsit5's, or is too long to keep.
_ACCELERATOR_WIDTH = 256  # Each keeps a segment of its trajectory.

_Cotangents = tuple[Array, ...]  # of the starts, and then of each moving leaf


class _Batch(NamedTuple):
    """Solves to differentiate. A start that is not `finished` adds nothing to any derivative.

    `stiff` is None if the method is Tsit5 alone.
    """

    job: Job
    members: Member
    finished: Bool[Array, " member"]
    stiff: Bool[Array, " member"] | None


def differentiable(solve: Callable[[Job, Member], Solved], job: Job, members: Member) -> Solved:
    """`solve(job, members)`, with derivatives of θ in the starts, the flows and the times."""
    fixed = jax.lax.stop_gradient(job)._replace(method=job.method)  # The method stays a number.
    solved = solve(fixed, jax.lax.stop_gradient(members))
    finished = solved.outcome == Outcome.FINISHED
    stiff = finished & solved.stiff & (solved.steps <= _MAX_STIFF_STEPS)
    batch = _Batch(job, members, finished, stiff if job.may_switch else None)
    return solved._replace(theta=_with_derivative(solved.theta, batch))


@eqx.filter_custom_jvp
def _with_derivative(theta: Array, batch: _Batch) -> Array:
    return theta


@_with_derivative.def_jvp
def _jvp(primals: tuple[Array, _Batch], tangents: PyTree) -> tuple[Array, Array]:
    batch, changes = primals[1], tangents[1]
    if batch.job.flows.shared.smoothness == 0:
        raise ValueError(
            "simulate can't be differentiated for a flow with kinks, such as ReLU's or a "
            "max: derivatives would miss the jumps there. Use a smooth activation, or mean_path."
        )
    # Using the decorated function's value keeps higher derivatives right.
    theta = _with_derivative(*primals)
    fixed, structure = jax.tree.flatten(batch)
    flows = structure.children()[0].children()[0].flatten_up_to(changes.job.flows)
    moving = tuple(i for i, change in enumerate(flows) if change is not None)
    starts = changes.members.start
    vectors = [jnp.zeros_like(batch.members.start) if starts is None else starts]
    maps = _Maps(structure, moving)
    (change,) = paired(
        maps.forward, maps.backward, fixed, vectors + [flows[i] for i in moving], [theta]
    )
    if changes.job.ts is not None:
        slopes = map_rows(
            functools.partial(_slopes, batch.job), (batch.members, batch.finished, theta)
        )
        change += slopes * changes.job.ts[:, None]
    return theta, change


class _Maps(NamedTuple):
    """From changes of the starts and of the flows' `moving` leaves to those of θ, and back.

    The batch comes as the leaves `fixed`, of which the flows' are the first. `again` says that
    the map is itself being differentiated, which only diffrax's slow `DirectAdjoint` allows.
    """

    structure: Structure
    moving: tuple[int, ...]

    def forward(self, again: bool, fixed: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
        def by_tsit5(members: Array, loop: diffrax.AbstractAdjoint) -> Array:
            solve = functools.partial(self._solve_again, fixed, members, loop)
            return jax.jvp(solve, self._point(fixed), tuple(vectors))[1]

        def one(solve: Solve, start: Array) -> Array:
            return pushed_forward(solve, start, list(vectors[1:]))

        batch = self.structure.unflatten(fixed)
        if again:
            return [by_tsit5(batch.finished, diffrax.DirectAdjoint())]
        if batch.stiff is None:
            return [by_tsit5(batch.finished, diffrax.ForwardMode())]
        mild = _if_any(batch.finished & ~batch.stiff, by_tsit5, diffrax.ForwardMode())
        return [mild + _if_any(batch.stiff, self._each_stiff, fixed, one, vectors[0])]

    def backward(
        self, again: bool, fixed: Sequence[Array], vectors: Sequence[Array]
    ) -> _Cotangents:
        def by_tsit5(members: Array, loop: diffrax.AbstractAdjoint) -> _Cotangents:
            solve = functools.partial(self._solve_again, fixed, members, loop)
            return jax.vjp(solve, *self._point(fixed))[1](*vectors)

        def by_adjoint(members: Array) -> _Cotangents:
            starts, parameters = self._each_stiff(members, fixed, pulled_back, vectors[0])
            return starts, *(each.sum(axis=0) for each in parameters)

        batch = self.structure.unflatten(fixed)
        if again:
            return by_tsit5(batch.finished, diffrax.DirectAdjoint())
        loop = diffrax.RecursiveCheckpointAdjoint(_CHECKPOINTS)
        if batch.stiff is None:
            return by_tsit5(batch.finished, loop)
        mild = _if_any(batch.finished & ~batch.stiff, by_tsit5, loop)
        return jax.tree.map(jnp.add, mild, _if_any(batch.stiff, by_adjoint))

    def _point(self, fixed: Sequence[Array]) -> tuple[Array, ...]:
        return self.structure.unflatten(fixed).members.start, *(fixed[i] for i in self.moving)

    def _batch(self, fixed: Sequence[Array], parameters: Sequence[Array]) -> _Batch:
        given = dict(zip(self.moving, parameters, strict=True))
        return self.structure.unflatten(given.get(i, x) for i, x in enumerate(fixed))

    def _solve_again(
        self,
        fixed: Sequence[Array],
        chosen: Array,
        loop: diffrax.AbstractAdjoint,
        starts: Array,
        *parameters: Array,
    ) -> Float[Array, "member time m"]:
        job, members, *_ = self._batch(fixed, parameters)
        rows = members._replace(start=starts), chosen
        return map_rows(lambda row: _by_tsit5(job, loop, *row), rows)

    def _each_stiff(
        self,
        chosen: Array,
        fixed: Sequence[Array],
        function: Callable[[Solve, Array], Tree],
        vectors: Array,
    ) -> Tree:
        """`function(solve, vector)` for each chosen member, and 0 for the others."""
        job, members, *_ = self.structure.unflatten(fixed)

        def one(row: tuple[Member, Array, Array]) -> Tree:
            member, chosen, vector = row
            solve = Solve(
                lambda parameters: self._batch(fixed, parameters).job.flows[member.flow],
                list(self._point(fixed)[1:]),
                member.start,
                jnp.where(chosen, job.ts, 0),
                job.rtol,
                job.atol,
            )
            return jax.tree.map(lambda x: jnp.where(chosen, x, 0), function(solve, vector))

        width = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_WIDTH
        return map_rows(one, (members, chosen, vectors), width)


def _if_any(
    chosen: Bool[Array, " member"], function: Callable[..., Tree], *arguments: object
) -> Tree:
    """`function(chosen, *arguments)`, or zeros without the work if no member is chosen."""
    call = jax.jit(lambda: function(chosen, *arguments))  # So that it is traced once.
    zeros = jax.tree.map(jnp.zeros_like, call.eval_shape())
    return jax.lax.cond(chosen.any(), call, lambda: zeros)


def _slopes(job: Job, row: tuple[Member, Array, Array]) -> Float[Array, "time m"]:
    member, finished, theta = row
    slopes = map_rows(job.flows[member.flow].prepared(), jnp.where(finished, theta, 0))
    return jnp.where(finished, slopes, 0)


def _by_tsit5(
    job: Job, adjoint: diffrax.AbstractAdjoint, member: Member, chosen: Array
) -> Float[Array, "time m"]:
    """A start that is not chosen stays at one harmless point, so its derivatives are 0."""
    flow = jax.tree.map(
        lambda x: jnp.where(chosen, x, jax.lax.stop_gradient(x)), job.flows[member.flow]
    )
    start = jnp.where(chosen, member.start, 0)
    ts = jnp.where(chosen, job.ts, 0)
    atol = job.atol * flow.tolerance_scale(start, ts[-1])
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(_with_probe),
        UnrolledTsit5(is_rolled(flow)),
        0.0,
        ts[-1],
        None,
        jnp.stack([start, np.random.default_rng(0).normal(size=start.shape)]),
        flow.prepared(),
        saveat=diffrax.SaveAt(ts=ts),
        stepsize_controller=diffrax.PIDController(*jax.lax.stop_gradient((job.rtol, atol))),
        adjoint=adjoint,
        max_steps=_MAX_STEPS,
        throw=False,
    )
    assert solution.ys is not None
    return solution.ys[:, 0] * jnp.where(solution.result == diffrax.RESULTS.successful, 1, jnp.nan)


def _with_probe(t: Scalar, state: Array, flow: Flow) -> Float[Array, "2 m"]:
    """θ and a small change of it. Alone, θ at rest would allow steps too long for a derivative."""
    fixed, (theta, probe) = jax.lax.stop_gradient((flow, state))
    return jnp.stack([flow(state[0]), jax.jvp(fixed, (theta,), (probe,))[1]])
