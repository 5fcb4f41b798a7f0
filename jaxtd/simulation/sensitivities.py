"""The forward sensitivity and adjoint equations, which give a stiff solve's first derivatives.

Both are linear equations along θ(t), as stiff as the flow, and BDF solves them with their own error
control. θ(t) is solved again and kept for one segment of a few hundred steps at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..dynamics.flow import Flow
from ..solvers.driver import RUNNING, Loop, Position, Progress
from ..solvers.history import MAX_ORDER, History, lagrange
from ..solvers.low_rank import LowRankTerm
from ..solvers.outcome import Outcome
from ..solvers.stepper import Scalar, choose
from .stepping import bdf_loop
from .term import flow_term, variational_term

_STEPS, _SEGMENTS = 512, 64  # in one segment, and in one solve
_RANGE = 1e9  # of a segment's first steps. Counted from a later end, its first times would blur.
_MAX_STEPS = np.int32(2**16)  # of a linear equation in one segment
# The derivative in a parameter sums step × eigenvalue × the adjoint's error in stiff directions.
_STRICTNESS = 30.0

_Integral = tuple[Float[Array, " parameter"], History]  # its value so far, and its last increments


class Solve(NamedTuple):
    """One start's solve. `flow` makes the flow from the arrays `parameters`."""

    flow: Callable[[PyTree], Flow]
    parameters: PyTree
    start: Float[Array, " m"]
    ts: Float[Array, " time"]
    rtol: Scalar
    atol: Scalar

    def field(self, theta: Array, parameters: PyTree) -> Array:
        return self.flow(parameters)(theta)


class _Segment(NamedTuple):
    """θ after each of its `steps`, timed from the segment's start. Later times are infinite."""

    times: Float[Array, " step"]
    thetas: Float[Array, "step m"]
    steps: Int[Array, ""]

    def at(self, t: Float[Array, ""]) -> Float[Array, " m"]:
        """θ by the polynomial that BDF's step over t would use at its highest order."""
        step = jnp.clip(jnp.sum(self.times < t), MAX_ORDER, None).clip(0, self.steps)
        rows = jnp.maximum(step - np.arange(MAX_ORDER + 1), 0)
        weights = lagrange(t - self.times[rows], jnp.minimum(step, MAX_ORDER)[None])[0]
        return self.thetas[step] + weights @ (self.thetas[rows] - self.thetas[step])

    def step_before(self, t: Float[Array, ""]) -> Float[Array, ""]:
        """How far before t the solve stood one step earlier."""
        rows = jnp.minimum(np.arange(len(self.times)), self.steps)
        lengths = jnp.diff(self.times[rows], prepend=-self.times[1])
        return jnp.interp(t, self.times[rows], lengths[rows])


def pushed_forward(solve: Solve, start: Array, parameters: PyTree) -> Float[Array, "time m"]:
    """The change of θ at each saved time, for these changes of the start and the parameters."""
    scale, (start, parameters) = _normalised((start, parameters))
    flow, forced = solve.flow(solve.parameters).prepared(), _largest(parameters)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        t, theta, change, saved, count = state
        segment, later = _recorded(solve, t, theta, solve.ts[-1])

        def forcing(t: Array) -> Array:
            primals, tangents = (solve.parameters,), (parameters,)
            return jax.jvp(lambda x: solve.field(segment.at(t), x), primals, tangents)[1]

        term = variational_term(flow, segment.at, forcing, transposed=False)
        ts = jnp.clip(solve.ts - t, 0, segment.times[segment.steps])
        loop = _linear_loop(solve, term, jnp.maximum(_largest(change), 1e-4 * forced), ts)
        changes, _ = loop.run(loop.begin(_origin(change)))
        saved = jnp.where((solve.ts > t)[:, None], changes, saved)
        return later, segment.thetas[segment.steps], changes[-1], saved, count + 1

    def going(state: tuple[Array, ...]) -> Bool[Array, ""]:
        return (state[0] < solve.ts[-1]) & (state[-1] < _SEGMENTS)

    first = jnp.zeros(()), solve.start, start, jnp.tile(start, (len(solve.ts), 1)), jnp.int32(0)
    t, _, _, saved, _ = jax.lax.while_loop(going, advance, first)
    return jnp.where(t >= solve.ts[-1], scale * saved, jnp.nan)


def pulled_back(solve: Solve, cotangents: Float[Array, "time m"]) -> tuple[Array, PyTree]:
    """The derivatives of Σ cotangents·θ in the start and the parameters."""
    flat, unravel = ravel_pytree(solve.parameters)
    scale, cotangents = _normalised(cotangents)
    jumps = jnp.where((cotangents != 0).any(axis=1), solve.ts, 0)

    # The starts of the segments that lie before `t` are kept on a stack.
    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        times, thetas, top, t, *sums = state
        segment, reached = _recorded(solve, times[top], thetas[top], t)
        whole = reached >= t

        def back(state: tuple[Array, ...]) -> tuple[Array, ...]:
            t, adjoint, integral = state
            adjoint += jnp.where(solve.ts == t, 1.0, 0) @ cotangents
            earlier = jnp.maximum(jnp.where(jumps < t, jumps, 0).max(), times[top])
            adjoint, more = _adjoint(solve, segment, t - times[top], t - earlier, adjoint)
            return earlier, adjoint, integral + more

        t, *sums = jax.lax.while_loop(lambda s: whole & (s[0] > times[top]), back, (t, *sums))
        times = times.at[top + 1].set(reached)
        thetas = thetas.at[top + 1].set(segment.thetas[segment.steps])
        top = jnp.where(jnp.isnan(reached), _SEGMENTS, top + jnp.where(whole, -1, 1))
        return times, thetas, top, t, *sums

    stack = jnp.zeros(_SEGMENTS + 1), jnp.tile(solve.start, (_SEGMENTS + 1, 1)), jnp.int32(0)
    first = *stack, jumps.max(), jnp.zeros_like(solve.start), jnp.zeros(flat.shape)
    end = jax.lax.while_loop(lambda s: (s[3] > 0) & (s[2] < _SEGMENTS), advance, first)
    adjoint, integral = (jnp.where(end[3] > 0, jnp.nan, x) for x in end[4:])
    adjoint += jnp.where(solve.ts == 0, 1.0, 0) @ cotangents
    return scale * adjoint, unravel((scale * integral).astype(flat.dtype))


def _recorded(solve: Solve, t: Array, theta: Array, end: Array) -> tuple[_Segment, Array]:
    """The segment from (t, θ) towards `end`, and the time that it reaches, NaN if it fails."""
    flow = solve.flow(solve.parameters)
    atol = solve.atol * flow.tolerance_scale(solve.start, solve.ts[-1])
    loop = bdf_loop(flow_term(flow.prepared()), solve.rtol, atol, (end - t)[None], _MAX_STEPS)
    first = loop.begin(_origin(theta))

    def record(before: Progress, segment: _Segment) -> tuple[Progress, _Segment]:
        after, row = loop.step(before), segment.steps + 1
        count = jnp.where(after.at.t > segment.times[segment.steps], row, segment.steps)
        times = segment.times.at[count].set(after.at.t)
        return after, _Segment(times, segment.thetas.at[count].set(after.at.y), count)

    def has_room(_: Progress, segment: _Segment) -> Bool[Array, ""]:
        return (segment.steps < _STEPS) & (segment.times[segment.steps] < _RANGE * first.at.dt)

    times = jnp.full(_STEPS + 1, jnp.inf).at[0].set(0)
    empty = _Segment(times, jnp.tile(theta, (_STEPS + 1, 1)), jnp.int32(0))
    (last, *_), segment = loop.fold(record, first, empty, has_room)
    reached = jnp.where(last.outcome == RUNNING, t + last.t, jnp.nan)
    return segment, jnp.where(last.outcome == Outcome.FINISHED, end, reached)


def _adjoint(
    solve: Solve, segment: _Segment, t: Array, span: Array, adjoint: Array
) -> tuple[Array, Array]:
    """The adjoint a at `span` before time t of the segment, and ∫aᵀ∂f/∂parameters on the way."""
    flow = solve.flow(solve.parameters).prepared()
    term = variational_term(flow, lambda s: segment.at(t - s), _no_forcing, transposed=True)

    def integrand(at: Position) -> Array:
        theta = segment.at(t - at.t)
        return _flat(jax.grad(lambda x: at.y @ solve.field(theta, x))(solve.parameters))

    # BDF's own formula gives the integral, since between steps a is less accurate in Ja.
    def integrate(before: Progress, sums: _Integral) -> tuple[Progress, _Integral]:
        at, (total, history) = before.at, sums
        if integrates:  # The integrand changes as fast as θ, even where a does not.
            at = at._replace(dt=jnp.minimum(at.dt, segment.step_before(t - at.t)))
        after = loop.step(before._replace(at=at))
        base, weight = history.formula(after.at.t, before.solver.order)
        increment = base + weight * integrand(after.at)
        more = total + increment, history.extended(after.at.t, increment)
        return after, choose(after.at.t > at.t, more, sums)

    integrates = bool(jax.tree.leaves(solve.parameters))
    strictness = _STRICTNESS if integrates else 1.0
    loop = _linear_loop(solve, term, _largest(adjoint), span[None], strictness)
    first = loop.begin(_origin(adjoint))
    slope = integrand(first.at)
    history = History.along(first.at.t, first.at.dt, slope, first.solver.history.origin)
    sums = jnp.zeros_like(slope), history
    (last, *_), (total, _) = loop.fold(integrate, first, sums)
    return jnp.where(last.outcome == Outcome.FINISHED, last.y, jnp.nan), total


def _linear_loop(
    solve: Solve, term: LowRankTerm, size: Array, ts: Array, strictness: float = 1.0
) -> Loop:
    """A linear equation has no scale of its own, so its atol is a share of `size`."""
    atol = solve.atol * jnp.where(size > 0, size, 1)
    return bdf_loop(term, solve.rtol, atol, ts, _MAX_STEPS, strictness)


def _origin(y: Array) -> Position:
    return Position(jnp.zeros(()), y, jnp.int32(0), jnp.int32(RUNNING))


def _normalised(tree: PyTree) -> tuple[Float[Array, ""], PyTree]:
    """A size, and the tree divided by it, which keeps BDF's float32 products in range."""
    scale = jnp.where((largest := _largest(tree)) > 0, largest, 1)
    return scale, jax.tree.map(lambda x: (x / scale).astype(x.dtype), tree)


def _flat(tree: PyTree) -> Float[Array, " entry"]:
    return jnp.float64(ravel_pytree(tree)[0])  # An empty tree would give float32.


def _largest(tree: PyTree) -> Float[Array, ""]:
    return jnp.abs(_flat(tree)).max(initial=0.0)


def _no_forcing(t: Array) -> Array:
    return jnp.zeros(())
