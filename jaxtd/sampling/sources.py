"""Where transitions come from: a chain that is walked, or a log that is read."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from ..base.checks import is_traced
from ..processes.mrp import MRP
from .draws import Bits, Table, entry, placed

Row = UInt32[Array, ""]

_PADDED = 1024


class Transition(NamedTuple):
    """The update of `state` towards reward + discount·V(target).

    `linked` says whether the next transition continues this one.
    """

    state: UInt32[Array, "..."]
    reward: Float[Array, "..."]
    discount: Float[Array, "..."]
    target: UInt32[Array, "..."]
    linked: Bool[Array, "..."]


class Source(eqx.Module):
    """A list of transitions, and the rule that picks each step's row from two random numbers.

    A column that is the same in every row may be one number, which is faster to read.
    """

    rows: eqx.AbstractVar[Transition]

    def __getitem__(self, row: Row) -> Transition:
        return Transition(*(entry(column, row) if column.ndim else column for column in self.rows))

    @abc.abstractmethod
    def begin(self, bits: Bits, spare: Bits) -> Row:
        """The row of a run's first step, and with independent sampling of every step."""

    @abc.abstractmethod
    def after(self, row: Row, bits: Bits, spare: Bits) -> Row:
        """The row that follows `row`."""


class Walk(Source):
    """A chain's moves. The state is first drawn from `origin`, and after an end from `restart`."""

    rows: Transition
    moves: Table
    origin: Table
    restart: Table | None

    def __init__(self, chain: MRP, origin: Any) -> None:
        """With no `origin`, an episodic chain begins an episode, and another starts from μ."""
        moves = chain.moves
        numpy: Any = jnp if is_traced(chain) else np
        # Impossible moves fill a short list to a power of two, so that chains share compiled code.
        count = len(moves.source)
        extra = 0, (1 << (count - 1).bit_length()) - count if count <= _PADDED else 0
        columns = moves.source, chain.move_rewards, moves.target, moves.ends, moves.probability
        columns = [numpy.pad(numpy.asarray(column), extra) for column in columns]
        self.moves = Table(columns[-1], columns[0], moves.size)
        order = numpy.asarray(self.moves.order)
        state, reward, target, ends, probability = (column[order] for column in columns)
        state, target = state.astype(np.uint32), target.astype(np.uint32)
        episodic = numpy.any(ends & (probability > 0))
        if not is_traced(episodic) and not episodic:
            ends = np.array(False)
        discount = numpy.where(ends, 0, chain.discount)
        self.rows = placed(Transition(state, reward, discount, target, numpy.logical_not(ends)))
        restarts = origin is None and (is_traced(episodic) or episodic)
        self.restart = Table(chain.start) if restarts else None
        if origin is None:
            origin = numpy.where(episodic, chain.start, chain.stationary)
        self.origin = Table(origin)

    def begin(self, bits: Bits, spare: Bits) -> Row:
        return self.moves.position(bits, self.origin.draw(spare))

    def after(self, row: Row, bits: Bits, spare: Bits) -> Row:
        state = self[row].target
        if self.restart is not None:
            state = jnp.where(self[row].linked, state, self.restart.draw(spare))
        return self.moves.position(bits, state)


class Replay(Source):
    """Logged transitions. They begin at the first, or if `shuffled` at any with equal chance."""

    rows: Transition
    shuffled: bool = eqx.field(static=True)

    def begin(self, bits: Bits, spare: Bits) -> Row:
        return (bits % len(self.rows.state)).astype(np.uint32) * self.shuffled

    def after(self, row: Row, bits: Bits, spare: Bits) -> Row:
        return jnp.minimum(row + 1, len(self.rows.state) - 1)
