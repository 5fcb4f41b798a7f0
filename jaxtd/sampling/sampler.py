"""Which transition each step of a run learns from."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .draws import Bits, bits_at
from .sources import Row, Source, Transition

Seeds = tuple[Bits, Bits]


class Sampler(eqx.Module):
    """Transitions, and how to learn from them. What is None is left out of the compiled step.

    Attributes:
        lookahead, trace: n and λ.
        scale: a factor on the updates of each state.
    """

    source: Source
    independent: bool = eqx.field(static=True)
    lookahead: Int[Array, ""] | None
    trace: Float[Array, ""] | None
    scale: Float[Array, " n"] | None

    def begin(self, seeds: Seeds, step: Any) -> Row:
        """A row that owes nothing to earlier steps."""
        return self.source.begin(*self._bits(seeds, step, 0))

    def after(self, seeds: Seeds, step: Array, row: Row) -> Row:
        """The row of the next step."""
        if self.independent:
            return self.begin(seeds, step + 1)
        return self.source.after(row, *self._bits(seeds, step, 1))

    def transition(self, seeds: Seeds, step: Array, row: Row) -> Transition:
        """The transition of one step. For n-step TD it spans n moves."""

        def extend(ahead: Array, carry: tuple[Transition, Row]) -> tuple[Transition, Row]:
            so_far, row = carry[0], self.source.after(carry[1], *self._bits(seeds, step, ahead))
            more = self.source[row]
            longer = more._replace(
                state=so_far.state,
                reward=so_far.reward + so_far.discount * more.reward,
                discount=so_far.discount * more.discount,
            )
            return jax.tree.map(lambda *x: jnp.where(so_far.linked, *x), longer, so_far), row

        if self.lookahead is None:
            return self.source[row]
        return jax.lax.fori_loop(1, self.lookahead, extend, (self.source[row], row))[0]

    def _bits(self, seeds: Seeds, step: Any, ahead: Any) -> list[Bits]:
        """On one trajectory, later steps read the bits that were looked ahead to: no buffer."""
        stride = self.lookahead if self.independent and self.lookahead is not None else 1
        return [bits_at(seed, step * stride + ahead) for seed in seeds]
