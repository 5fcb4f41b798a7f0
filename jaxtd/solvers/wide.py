"""A `Loop` for a wide batch of tiny systems, in which no member waits at the saved times.

Under `vmap` every member waits for the slowest at each saved time. Here each steps on to the end,
and saves y whenever it passes one of them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from .._jax.components import by_components, joined, split
from .loop import RUNNING, Loop, Progress
from .stepper import choose


def run_wide(
    loop_of: Callable[[Any], Loop],
    members: PyTree,
    states: Progress,
    ts: Float[Array, " time"],
    budget: Int[Array, ""] | None,
) -> tuple[Float[Array, "member time m"], Progress]:
    """`loop_of(member).run(state, budget)` for each member, up to `Loop.ended`.

    The solver must be explicit. Of the states returned, only `at` and `slope` have a meaning.
    """
    members, rows = split(members), jnp.arange(len(states.at.t))
    upcoming = jnp.append(ts, jnp.inf)

    def step(member: PyTree, state: Progress) -> Progress:
        after = loop_of(member).step(state)
        return after._replace(at=choose(state.at.outcome == RUNNING, after.at, state.at))

    def going(carry: tuple[Array, Progress, Any]) -> Array:
        taken, states, _ = carry
        return (states.at.outcome == RUNNING).any() & (True if budget is None else taken < budget)

    def advance(carry: tuple[Array, Progress, Any]) -> tuple[Array, Progress, Any]:
        taken, states, saved = carry
        states = by_components(step, members, states)

        def save(saved: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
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
