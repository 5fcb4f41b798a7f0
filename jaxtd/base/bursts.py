"""Strip mining: a loop of unknown length as an outer loop over bursts of a fixed length.

On an accelerator, XLA copies a `while` loop's condition to the host in every iteration, and waits
for it, unless the number of iterations was known when compiling (`while_thunk.cc`).
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

BURST = 16  # iterations between two waits

State = TypeVar("State")


def fori_in_bursts(
    first: Array, last: Array, step: Callable[[Array, State], State], state: State
) -> State:
    """`jax.lax.fori_loop`, for which an accelerator's host waits only once in each burst."""
    if jax.default_backend() == "cpu":
        return jax.lax.fori_loop(first, last, step, state)

    def burst(index: Array, state: State) -> State:
        return jax.lax.fori_loop(0, BURST, lambda i, x: step(first + BURST * index + i, x), state)

    bursts = jnp.maximum(last - first, 0) // BURST
    state = jax.lax.fori_loop(0, bursts, burst, state)
    return jax.lax.fori_loop(first + BURST * bursts, last, step, state)
