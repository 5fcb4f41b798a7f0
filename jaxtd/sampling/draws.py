"""Counter-based random numbers, and discrete draws from them by inverse transform sampling.

The bits are SplitMix64 (Steele, Lea and Flood, 2014), seeded by a JAX key. They cost two
multiplications and fuse with the step that uses them, where `jax.random` would take longer than
the whole update. A run's draws depend only on the key, its number and the step.
"""

from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32, UInt64

from .._jax.indexing import entry
from .._jax.tracing import on_device

Bits = UInt64[Array, ""]
Seeds = tuple[Bits, Bits]

_SCANNED = 3  # Rows that need at most this many halvings are faster to read whole.
_UNROLLED = 4  # Longer searches stay loops, which compile faster.
_SMALL_BYTES = 2**16


def bits_at(seed: Bits, position: Array | int) -> Bits:
    """The 64 bits at one position of the stream `seed`."""
    bits = seed + (jnp.asarray(position) + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def seeds_of(words: UInt32[Array | np.ndarray, " words"], run: Int[Array, ""]) -> Seeds:
    """Two streams for one run, from the words of a key."""
    seed = jnp.uint64(0)
    for word in words:
        seed = bits_at(seed, word.astype(np.int64))
    return bits_at(seed, 2 * run), bits_at(seed, 2 * run + 1)


def substream(seed: Bits, number: Array | int) -> Bits:
    """The seed of another stream, read from the positions before the start of this one."""
    return bits_at(seed, -2 - number)


class Table(eqx.Module):
    """One discrete distribution for each row, with every probability kept to within 2⁻⁶⁴.

    Each outcome owns a range of the 64-bit integers, from `lower` up. The ranges are whole
    numbers, so rounding neither swallows a rare outcome nor leaves a gap for an impossible one.
    The likeliest outcome of a row comes last and takes what is left.

    Attributes:
        order: the given outcome that is at each position.
        first, last: the positions of each row's possible outcomes.
        tops: where all rows are short, the ends of their ranges, to compare with all at once.
        depth: the halvings that the longest row needs.
    """

    order: UInt32[Array, " outcomes"]
    lower: UInt64[Array, " outcomes"]
    first: UInt32[Array, " rows"]
    last: UInt32[Array, " rows"]
    tops: UInt64[Array, "rows width"] | None
    depth: int = eqx.field(static=True)

    def __init__(
        self,
        numpy: ModuleType,
        probability: Float[Array | np.ndarray, " outcomes"],
        row: Int[Array | np.ndarray, " outcomes"] | None = None,
        rows: int = 1,
    ) -> None:
        """`numpy` is `jax.numpy` if the probabilities are traced."""
        probability = numpy.asarray(probability)
        owner = numpy.zeros(probability.size, int) if row is None else numpy.asarray(row)
        order = numpy.lexsort((probability, owner))
        probability, owner = probability[order], owner[order]
        sizes = numpy.rint(numpy.minimum(probability, 0.5) * 2.0**64).astype(np.uint64)
        # The running total wraps around, which leaves the differences within a row exact.
        before = numpy.cumsum(sizes) - sizes
        lower = before - before[numpy.searchsorted(owner, owner)]
        keys, wanted = 2 * owner.astype(int) + (sizes > 0), 2 * numpy.arange(rows) + 1
        last = numpy.searchsorted(keys, wanted, side="right") - 1
        first = numpy.minimum(numpy.searchsorted(keys, wanted), last)
        longest = int((last - first).max()) if numpy is np else probability.size - 1
        self.depth = longest.bit_length()
        self.order, self.first, self.last = placed(
            [numpy.maximum(index, 0).astype(np.uint32) for index in (order, first, last)]
        )
        self.lower = placed(lower)
        self.tops = None
        if self.depth <= _SCANNED:
            ahead = first[:, None] + numpy.arange(1, max(2, 2**self.depth))
            tops = lower[numpy.minimum(ahead, last[:, None])] - np.uint64(1)
            self.tops = placed(numpy.where(ahead <= last[:, None], tops, np.uint64(2**64 - 1)))

    def position(self, bits: Bits, row: Array | int = 0) -> UInt32[Array, ""]:
        """The position of the outcome that `bits` picks in `row`."""
        first = entry(self.first, row)
        if self.tops is not None:
            return first + jnp.sum(entry(self.tops, row) < bits, dtype=np.uint32)
        last = entry(self.last, row)

        def halve(level: Array, position: Array) -> Array:
            power = jnp.uint32(self.depth - 1 - level)
            ahead = position + (np.uint32(1) << power)
            # A choice would compile to a branch, which random bits make the CPU mispredict.
            passed = (ahead <= last) & (entry(self.lower, ahead) <= bits)
            return position + (passed.astype(np.uint32) << power)

        return jax.lax.fori_loop(0, self.depth, halve, first, unroll=self.depth <= _UNROLLED)

    def draw(self, bits: Bits) -> UInt32[Array, ""]:
        """The outcome that `bits` picks from a table of one row."""
        return entry(self.order, self.position(bits))


def placed(tables: PyTree) -> PyTree:
    """Large arrays go to the device once. For small ones that costs more than each call's copy."""
    return jax.tree.map(lambda x: x if x.nbytes <= _SMALL_BYTES else on_device(x), tables)
