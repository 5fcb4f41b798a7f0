"""Where transitions come from: a chain that is walked, or a log that is read."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from .._jax.indexing import entry
from ..base.checks import is_traced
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
        """The row that follows `row`."""


class Walk(Source):
    """A chain's moves. The state is first drawn from `origin`, and after an end from `restart`."""

    rows: Rows
    moves: Table
    origin: Table
    restart: Table | None

    def __init__(self, chain: MRP, origin: Array | np.ndarray | None, ratios: Array | None) -> None:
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
        ratio = None if ratios is None else numpy.pad(numpy.asarray(ratios), extra)[order]
        self.rows = placed(Rows(state, reward, discount, target, numpy.logical_not(ends), ratio))
        restarts = origin is None and (is_traced(episodic) or episodic)
        self.restart = Table(chain.start) if restarts else None
        if origin is None:
            origin = numpy.where(episodic, chain.start, chain.stationary)
        self.origin = Table(origin)

    def begin(self, bits: Bits, spare: Bits, member: Array | int) -> Row:
        return self.moves.position(bits, self.origin.draw(spare))

    def beside(self, row: Row, bits: Bits) -> Row:
        return self.moves.position(bits, self[row].state)

    def after(self, row: Row, bits: Bits, spare: Bits) -> Row:
        state = self[row].next_state
        if self.restart is not None:
            state = jnp.where(self[row].linked, state, self.restart.draw(spare))
        return self.moves.position(bits, state)


class Replay(Source):
    """Logged transitions. Each update takes the next `batch`, or if `shuffled` any at random."""

    rows: Rows
    shuffled: bool = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def begin(self, bits: Bits, spare: Bits, member: Array | int) -> Row:
        return jnp.uint32(bits % len(self.rows.state) if self.shuffled else member)

    def after(self, row: Row, bits: Bits, spare: Bits) -> Row:
        return jnp.minimum(row + self.batch, len(self.rows.state) - 1)
