"""Random bits that can be read at any position, and discrete draws from them.

The bits are SplitMix64 (Steele, Lea and Flood, 2014), seeded by a JAX key. They cost two
multiplications and fuse with the step that uses them, where `jax.random` would take longer than
the whole update. A run's draws depend only on the key, its number and the step.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32, UInt64

from ..base.checks import is_traced
from ..processes.splitting import on_device

Bits = UInt64[Array, ""]

_UNROLLED = 4  # Longer searches stay loops, which compile faster.


def bits_at(seed: Bits, position: Any) -> Bits:
    """The 64 bits at one position of the stream `seed`."""
    bits = seed + (jnp.asarray(position) + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def seeds_of(words: UInt32[Array, " words"], run: Int[Array, ""]) -> tuple[Bits, Bits]:
    """Two streams for one run, from the words of a key."""
    seed = jnp.uint64(0)
    for word in words:
        seed = bits_at(seed, word.astype(np.int64))
    return bits_at(seed, 2 * run), bits_at(seed, 2 * run + 1)


class Table(eqx.Module):
    """One discrete distribution for each row, with every probability kept to within 2⁻⁶⁴.

    Each outcome owns a range of the 64-bit integers, from `lower` up. The ranges are whole
    numbers, so rounding neither swallows a rare outcome nor leaves a gap for an impossible one.
    The likeliest outcome of a row comes last and takes what is left.

    Attributes:
        order: the given outcome that is at each position.
        first, last: the positions of each row's possible outcomes.
        depth: the halvings that the longest row needs.
    """

    order: Int[Array, " outcomes"]
    lower: UInt64[Array, " outcomes"]
    first: Int[Array, " rows"]
    last: Int[Array, " rows"]
    depth: int = eqx.field(static=True)

    def __init__(self, probability: Any, row: Any = None, rows: int = 1) -> None:
        traced = is_traced((probability, row))
        numpy: Any = jnp if traced else np
        probability = numpy.asarray(probability)
        row = numpy.zeros(probability.size, int) if row is None else numpy.asarray(row)
        order = numpy.lexsort((probability, row))
        probability, row = probability[order], row[order]
        sizes = numpy.rint(numpy.minimum(probability, 0.5) * 2.0**64).astype(np.uint64)
        # The running total wraps around, which leaves the differences within a row exact.
        before = numpy.cumsum(sizes) - sizes
        lower = before - before[numpy.searchsorted(row, row)]
        keys, wanted = 2 * row.astype(int) + (sizes > 0), 2 * numpy.arange(rows) + 1
        last = numpy.searchsorted(keys, wanted, side="right") - 1
        first = numpy.minimum(numpy.searchsorted(keys, wanted), last)
        self.depth = (probability.size - 1 if traced else int((last - first).max())).bit_length()
        self.order, self.first, self.last = on_device(
            [numpy.maximum(index, 0).astype(np.int32) for index in (order, first, last)]
        )
        self.lower = on_device(lower)

    def position(self, bits: Bits, row: Any = 0) -> Int[Array, ""]:
        """The position of the outcome that `bits` picks in `row`."""
        last = entry(self.last, row)

        def halve(level: Any, position: Array) -> Array:
            ahead = jnp.minimum(position + jnp.int32(1 << (self.depth - 1 - level)), last)
            return jnp.where(entry(self.lower, ahead) <= bits, ahead, position)

        first = entry(self.first, row)
        return jax.lax.fori_loop(0, self.depth, halve, first, unroll=self.depth <= _UNROLLED)

    def draw(self, bits: Bits) -> Int[Array, ""]:
        """The outcome that `bits` picks from a table of one row."""
        return entry(self.order, self.position(bits))


def entry(array: Array, index: Any) -> Array:
    """array[index], for an index known to be in range."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
