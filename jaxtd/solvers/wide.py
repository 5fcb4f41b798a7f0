"""Explicit time stepping for a wide batch of small systems.

Under `vmap` of `Loop.run` every member waits for the slowest at each saved time. Here each
steps on to the end, and saves y whenever it passes one of them.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from .._jax.components import by_components, joined, split
from .driver import RUNNING, Budget, Loop, Progress
from .stepper import choose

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

    passed = ts <= states.at.t[:, None]
    index = passed.sum(axis=1)
    saved = jnp.where(passed[..., None], states.at.y[:, None], jnp.nan), index, upcoming[index]
    _, states, (ys, *_) = jax.lax.while_loop(going, advance, (jnp.int32(0), split(states), saved))
    return ys, joined(states)
