"""Explicit time stepping for a wide batch of small systems.

Under `vmap` of `Loop.run` every member waits for the slowest at each saved time. Here each
steps on to the end, and saves y whenever it passes one of them.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from .._jax.components import by_components, joined, split
from ..base.bursts import BURST
from .driver import RUNNING, Budget, Loop, Position, Progress
from .stepper import choose

_MOST_PAUSES = 64  # iterations in which a member only saves, however many times are saved

# The saved y, and the index and the time of the next save.
_Saved = tuple[Array, Array, Array]


def run_by_components(
    loop_of: Callable[[PyTree], Loop],
    members: PyTree,
    states: Progress,
    ts: Float[Array, " time"],
    budget: Budget,
) -> tuple[Float[Array, "member time m"], Progress]:
    """`loop_of(member).run(state, budget)` for each member, up to `Loop.ended`.

    Each entry of y is an array over the batch, which suits a CPU's vector instructions. Of the
    states returned, only `at` and `slope` have a meaning.
    """
    members, rows = split(members), jnp.arange(len(states.at.t))
    upcoming = jnp.append(ts, jnp.inf)

    def step(member: PyTree, state: Progress) -> Progress:
        after = loop_of(member).step(state)
        return after._replace(at=choose(state.at.outcome == RUNNING, after.at, state.at))

    def going(carry: tuple[Array, Progress, _Saved]) -> Array:
        taken, states, _ = carry
        return (states.at.outcome == RUNNING).any() & (True if budget is None else taken < budget)

    def advance(carry: tuple[Array, Progress, _Saved]) -> tuple[Array, Progress, _Saved]:
        taken, states, saved = carry
        states = by_components(step, members, states)

        def save(saved: _Saved) -> _Saved:
            ys, index, t = saved
            y = by_components(lambda x, *rest: loop_of(x).saved(*rest), members, states, t)
            ys = ys.at[rows, index].set(joined(y), mode="drop", unique_indices=True)
            index += t <= states.at.t
            return ys, index, upcoming.at[index].get(mode="promise_in_bounds")

        saved = jax.lax.while_loop(lambda saved: (saved[2] <= states.at.t).any(), save, saved)
        return taken + 1, states, saved

    ys, index = _saved_at_start(ts, states.at)
    saved = ys, index, upcoming[index]
    _, states, (ys, *_) = jax.lax.while_loop(going, advance, (jnp.int32(0), split(states), saved))
    return ys, joined(states)


def run_in_bursts(
    loop: Loop, state: Progress, budget: Budget
) -> tuple[Float[Array, "time m"], Progress]:
    """`loop.run(state, budget)` with one loop condition for every `BURST` steps.

    An accelerator's host waits for each such condition. The solver must have no Jacobian to renew.
    """
    first, window = state.at.steps, jnp.arange(-(-len(loop.ts) // _MOST_PAUSES))

    def times(rows: Array) -> Array:
        return jnp.asarray(loop.ts).at[rows].get(mode="fill", fill_value=jnp.inf)

    def stepping(state: Progress) -> Array:
        return (state.at.outcome == RUNNING) & (budget is None or state.at.steps - first < budget)

    def going(carry: tuple[Progress, Array, Array]) -> Array:
        state, _, index = carry
        return stepping(state) | (times(index) <= state.at.t)

    # A step that passes more saved times than the window holds is followed by pauses to save them.
    def advance(_: Array, carry: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
        state, ys, index = carry
        state = choose(stepping(state) & (times(index) > state.at.t), loop.step(state), state)
        ts = times(index + window)
        saved = jax.vmap(loop.saved, (None, 0))(state, ts)
        ys = ys.at[index + window].set(saved, mode="drop", unique_indices=True)
        return state, ys, index + jnp.sum(ts <= state.at.t)

    carry = state, *_saved_at_start(loop.ts, state.at)
    state, ys, _ = jax.lax.while_loop(
        going, lambda x: jax.lax.fori_loop(0, BURST, advance, x), carry
    )
    return ys, loop.ended(state)


def _saved_at_start(ts: Array, at: Position) -> tuple[Array, Array]:
    """The start's y at the times passed already and NaN at the others, and how many are passed."""
    passed = ts <= at.t[..., None]
    return jnp.where(passed[..., None], at.y[..., None, :], jnp.nan), passed.sum(axis=-1)
