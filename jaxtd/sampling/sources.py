"""Simulation of a Markov chain, and replay of a log: the two sources of transitions."""

import abc
from types import ModuleType
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from .._jax.indexing import entry
from ..processes.experience import Transition
from ..processes.mrp import MRP
from .draws import Bits, Table, placed

Row = UInt32[Array, ""]

_PADDED = 1024


class Rows(NamedTuple):
    """The columns of a list of transitions, as `Transition` describes them.

    A column that is the same in every row may be one number, which is faster to read.
    """

    state: UInt32[Array, " row"]
    reward: Float[Array, " row"]
    discount: Float[Array, "*row"]
    next_state: UInt32[Array, " row"]
    linked: Bool[Array, "*row"]
    ratio: Float[Array, " row"] | None = None


class Source(eqx.Module):
    """A list of transitions, and the rule that picks each step's row from two random numbers."""

    rows: eqx.AbstractVar[Rows]

    def __getitem__(self, row: Row) -> Transition:
        *columns, ratio = jax.tree.map(lambda x: entry(x, row) if x.ndim else x, self.rows)
        return Transition(*columns, ratio=1.0 if ratio is None else ratio)

    @abc.abstractmethod
    def begin(self, bits: Bits, spare: Bits, member: Array | int) -> Row:
        """The row of a run's first step, and with independent sampling of every step."""

    def beside(self, row: Row, bits: Bits) -> Row:
        """Another row out of the same state, drawn independently."""
        raise NotImplementedError

    @abc.abstractmethod
    def after(self, row: Row, bits: Bits, spare: Bits) -> Row:
        """The row that follows `row` in time."""

    def for_next_update(self, row: Row, bits: Bits, spare: Bits) -> Row:
        """The row that the next update learns from."""
        return self.after(row, bits, spare)


class Walk(Source):
    """A chain's transitions. `origin` gives the first state, and `restart` the one after an end."""

    rows: Rows
    transitions: Table
    origin: Table
    restart: Table | None

    def __init__(
        self, numpy: ModuleType, chain: MRP, origin: Array | np.ndarray | None, ratios: Array | None
    ) -> None:
        """With no `origin`, an episodic chain begins an episode, and another starts from μ."""
        listed = chain.moves
        # Impossible transitions fill a short list to a power of two, so that chains share code.
        count = len(listed.source)
        extra = 0, (1 << (count - 1).bit_length()) - count if count <= _PADDED else 0
        columns = listed.source, chain.move_rewards, listed.target, listed.ends, listed.probability
        columns = [numpy.pad(numpy.asarray(column), extra) for column in columns]
        self.transitions = Table(numpy, columns[-1], columns[0], listed.size)
        order = numpy.asarray(self.transitions.order)
        state, reward, target, ends, probability = (column[order] for column in columns)
        state, target = state.astype(np.uint32), target.astype(np.uint32)
        episodic = numpy.any(ends & (probability > 0))
        continuing = numpy is np and not episodic  # Under a trace, it may always have episodes.
        if continuing:
            ends = np.array(False)
        discount = numpy.where(ends, 0, chain.discount)
        ratio = None if ratios is None else numpy.pad(numpy.asarray(ratios), extra)[order]
        self.rows = placed(Rows(state, reward, discount, target, numpy.logical_not(ends), ratio))
        self.restart = Table(numpy, chain.start) if origin is None and not continuing else None
        first = numpy.where(episodic, chain.start, chain.stationary) if origin is None else origin
        self.origin = Table(numpy, first)

    def begin(self, bits: Bits, spare: Bits, member: Array | int) -> Row:
        return self.transitions.position(bits, self.origin.draw(spare))

    def beside(self, row: Row, bits: Bits) -> Row:
        return self.transitions.position(bits, self[row].state)

    def after(self, row: Row, bits: Bits, spare: Bits) -> Row:
        state = self[row].next_state
        if self.restart is not None:
            state = jnp.where(self[row].linked, state, self.restart.draw(spare))
        return self.transitions.position(bits, state)


class Replay(Source):
    """Logged transitions. Each update takes the next `batch`, or if `shuffled` any at random."""

    rows: Rows
    shuffled: bool = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def begin(self, bits: Bits, spare: Bits, member: Array | int) -> Row:
        return jnp.uint32(bits % len(self.rows.state) if self.shuffled else member)

    def after(self, row: Row, bits: Bits, spare: Bits) -> Row:
        return jnp.minimum(row + 1, len(self.rows.state) - 1)

    def for_next_update(self, row: Row, bits: Bits, spare: Bits) -> Row:
        return jnp.minimum(row + self.batch, len(self.rows.state) - 1)
