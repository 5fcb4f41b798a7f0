"""Step sizes, the steps that are saved, and the time that they stand for in the flow."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._jax.frozen import Frozen
from .._jax.tracing import is_tracing
from ..base import checks
from .chunks import Pace

_MOST_STEPS = 10**15
_FIRST_SUMS = 2**14


class Schedule(eqx.Module):
    """α at each step, from one number or a function of the step's count, which starts at 0."""

    rule: Frozen | Float[Array | np.ndarray, ""]

    def __init__(self, step_size: Any) -> None:
        if callable(step_size):
            with checks.complaining("step_size must be a JAX function of the step's count"):
                self.rule = Frozen.lifted(lambda k: jnp.asarray(step_size(k), float), np.int64(0))
        elif checks.is_traced(step_size):
            self.rule = checks.real_array("step_size", step_size)
        else:
            self.rule = np.asarray(checks.positive_number("step_size", step_size))
        if shape := self.rule.shape:
            raise ValueError(f"step_size must give one number for a step, not shape {shape}.")

    def __call__(self, count: Int[Array, ""]) -> Any:
        return self.rule(count) if isinstance(self.rule, Frozen) else self.rule

    def times(self, saves: Int[np.ndarray, " time"]) -> Float[Array, " time"]:
        """α₀ + … + αₖ₋₁ for each k in `saves`. Refuses an α that is negative or not finite."""
        if not isinstance(self.rule, Frozen):
            return jax.device_put(saves * self.rule)
        times, bad = self._sums(saves)
        if not checks.is_traced(bad) and int(bad) >= 0:
            raise ValueError(
                f"step_size({int(bad)}) is {float(self(bad))}, but every step size must be finite "
                "and not negative. The count starts at 0."
            )
        return times

    def _sums(self, saves: Int[np.ndarray, " time"]) -> tuple[Array, Array]:
        """The times, and the first step whose α is refused, or −1."""
        sums, steps = (np.zeros(len(saves)), np.int64(-1)), int(saves[-1])
        first, pace = 0, Pace(_FIRST_SUMS)
        traced = is_tracing(self)
        while not traced and (last := first + pace.steps) < steps and sums[1] < 0:
            with pace.timing(pace.steps):
                sums = jax.block_until_ready(_accumulate(self, saves, sums, first, last))
            first = last
        return _accumulate(self, saves, sums, first, steps if traced or sums[1] < 0 else first)


def saved_steps(steps: int, save: Any) -> Int[np.ndarray, " time"]:
    """The counts of steps after which θ is saved. They end with `steps`."""
    if steps > _MOST_STEPS:
        raise ValueError(f"steps must be at most {_MOST_STEPS:.0e}, not {steps}.")
    if np.ndim(save) == 0:
        parts = min(checks.count("save", save), steps)
        return np.linspace(0, steps, parts + 1).round().astype(np.int64)
    counts = checks.real_numpy("save", save)
    if counts.ndim > 1:
        raise ValueError(f"save has shape {counts.shape}, but must be a number or a list of steps.")
    wrong = (counts % 1 != 0) | (counts > steps) | (np.diff(counts, prepend=-1) <= 0)
    if wrong.any():
        raise ValueError(
            f"save[{wrong.argmax()}] is {counts[wrong.argmax()]:g}, but save must list whole "
            f"numbers in increasing order, from 0 to steps = {steps}."
        )
    return np.union1d(counts, steps).astype(np.int64)


@jax.jit
def _accumulate(
    schedule: Schedule, saves: Array, sums: tuple[Array, Array], first: Array, last: Array
) -> tuple[Array, Array]:
    """`sums` carried on from step `first` to `last`. Later saves hold the sum so far."""

    def add(count: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (time, bad), size = carry, schedule(count)
        return time + size, jnp.where((bad >= 0) | ((size >= 0) & (size < np.inf)), bad, count)

    def until_saved(carry: Any, span: tuple[Array, Array]) -> tuple[Any, Array]:
        carry = jax.lax.fori_loop(*span, add, carry)
        return carry, carry[0]

    (earlier, bad), ends = sums, jnp.clip(saves, first, last)
    spans = jnp.append(first, ends[:-1]), ends
    (_, bad), times = jax.lax.scan(until_saved, (earlier[-1], bad), spans)
    return jnp.where(saves <= first, earlier, times), bad
