"""Step-size schedules, the steps that are saved, and the flow's time at those steps."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from .._jax.frozen import Frozen
from .._jax.kernels import is_arithmetic
from ..base import checks
from ..base.bursts import fori_in_bursts
from .chunks import ChunkLength

StepSize = ArrayLike | Callable[[Array], ArrayLike]
Totals = tuple[Array, Array]  # the time so far, and the first step whose α is refused, or −1

_MOST_STEPS = 10**15
_FIRST_SUMS = 2**14


class Schedule(eqx.Module):
    """α at each step, from one number or a function of the step's count, which starts at 0."""

    rule: Frozen | Float[Array | np.ndarray, ""]

    def __init__(self, step_size: StepSize) -> None:
        if callable(step_size):
            with checks.complaining("step_size must be a JAX function of the step's count"):
                self.rule = Frozen.lifted(lambda k: jnp.asarray(step_size(k), float), np.int64(0))
        elif checks.is_traced(step_size):
            self.rule = checks.real_array("step_size", step_size)
        else:
            self.rule = np.asarray(checks.positive_number("step_size", step_size))
        if shape := self.rule.shape:
            raise ValueError(f"step_size must give one number for a step, not shape {shape}.")

    def __call__(self, count: Int[Array, ""]) -> Float[Array, ""]:
        return self.rule(count) if isinstance(self.rule, Frozen) else jnp.asarray(self.rule)

    @property
    def suits_kernel(self) -> bool:
        """Whether XLA can compile it into a loop's one kernel."""
        return not isinstance(self.rule, Frozen) or is_arithmetic(self.rule)

    def times(self, saves: Int[np.ndarray, " time"], traced: bool) -> Float[Array, " time"]:
        """α₀ + … + αₖ₋₁ for each k in `saves`. Unless `traced`, it refuses an α below 0 or NaN."""
        if not isinstance(self.rule, Frozen):
            return jax.device_put(saves * self.rule)
        sums, first, steps = (np.zeros(len(saves)), np.int64(-1)), 0, int(saves[-1])
        if traced:
            return _accumulate(self, saves, sums, first, steps)[0]
        length = ChunkLength(_FIRST_SUMS)
        while (last := first + length.steps) < steps and sums[1] < 0:
            with length.timing(length.steps):
                sums = jax.block_until_ready(_accumulate(self, saves, sums, first, last))
            first = last
        times, bad = _accumulate(self, saves, sums, first, steps if sums[1] < 0 else first)
        if int(bad) >= 0:
            raise ValueError(
                f"step_size({int(bad)}) is {float(self(bad))}, but every step size must be finite "
                "and not negative. The count starts at 0."
            )
        return times


def saved_steps(steps: int, save: ArrayLike) -> Int[np.ndarray, " time"]:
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
    schedule: Schedule, saves: Array, sums: Totals, first: Array, last: Array
) -> Totals:
    """`sums` carried on from step `first` to `last`. Later saves hold the sum so far."""

    def add(count: Array, carry: Totals) -> Totals:
        (time, bad), size = carry, schedule(count)
        return time + size, jnp.where((bad >= 0) | ((size >= 0) & (size < np.inf)), bad, count)

    def until_saved(carry: Totals, span: tuple[Array, Array]) -> tuple[Totals, Array]:
        carry = fori_in_bursts(*span, add, carry)
        return carry, carry[0]

    (earlier, bad), ends = sums, jnp.clip(saves, first, last)
    spans = jnp.append(first, ends[:-1]), ends
    (_, bad), times = jax.lax.scan(until_saved, (earlier[-1], bad), spans)
    return jnp.where(saves <= first, earlier, times), bad
