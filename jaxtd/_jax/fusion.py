"""Loop fusion: computing several expressions in one pass over a batch, on a CPU.

XLA gives each result a loop of its own, which repeats what the results have in common. Only a
reduction of several operands makes one loop with several results. So the expressions are written
for two rows, of which the first is a dummy, and are reduced to the second. The compiler drops the
first row, and keeps every intermediate value in a vector register.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Self, cast

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array


@dataclasses.dataclass(eq=False)
class Expression:
    """One number for each member of a batch: `function(*operands)`, or `array` once computed.

    It is `costly` if it ends in an operation that XLA never repeats, such as a division.
    """

    function: Callable[..., Array]
    operands: Sequence["Scalar"]
    dtype: np.dtype
    costly: bool = False
    array: Array | None = None
    serial: int = dataclasses.field(default_factory=itertools.count().__next__)

    @classmethod
    def of(cls, array: Array) -> Self:
        """A vector over the batch, or a scalar that all its members share."""
        return cls(lambda: array, (), array.dtype, array=array)


Scalar = Expression | np.generic


def computed_together(results: Sequence[Scalar], size: int) -> list[Array]:
    """Each result as a vector of `size` numbers. Later expressions read it from memory."""
    wanted = [x for x in dict.fromkeys(results) if isinstance(x, Expression) and x.array is None]
    if wanted:
        values = _in_two_rows(wanted, size)
        rows = [jnp.broadcast_to(values[x], (2, size)) for x in wanted]
        vectors = lax.reduce(rows, [np.zeros((), x.dtype) for x in rows], lambda _, row: row, [0])
        for expression, vector in zip(wanted, vectors, strict=True):
            expression.array = vector
    arrays = (x.array if isinstance(x, Expression) else np.asarray(x) for x in results)
    return [jnp.broadcast_to(cast(Array, array), size) for array in arrays]


def needed_by(results: Sequence[Scalar]) -> list[Expression]:
    """The results and what they are made of, back to those computed already, operands first."""
    needed, pending = set[Expression](), list(results)
    while pending:
        if isinstance(expression := pending.pop(), Expression) and expression not in needed:
            needed.add(expression)
            if expression.array is None:
                pending += expression.operands
    return sorted(needed, key=lambda x: x.serial)


def _in_two_rows(wanted: Sequence[Expression], size: int) -> dict[Expression, Array]:
    """The values of `wanted` and of all that they need, each shared or of shape [2, size]."""
    needed = needed_by(wanted)
    # Each pass has its own dummy, or XLA would store what two passes have in common, in both rows.
    dummy = np.int32(len(needed))
    # The second row is real whatever the newest input holds. But XLA can't tell, and so does not
    # move parts of this pass out of an enclosing loop.
    vectors = [x.array for x in needed if x.array is not None and x.array.ndim]
    first = (vectors[-1] != 0).astype(np.int32) if vectors else 0
    real = lax.broadcasted_iota(np.int32, (2, size), 0) >= first
    values: dict[Expression, Array] = {}
    for expression in needed:
        if (value := expression.array) is None:
            operands = (values[x] if isinstance(x, Expression) else x for x in expression.operands)
            value = expression.function(*operands)
        # XLA would store a costly result that has several uses. This selection is its only one.
        if value.ndim == 1 or (value.ndim == 2 and expression.costly):
            other = lax.full(real.shape, dummy.astype(value.dtype))
            value = lax.select(real, jnp.broadcast_to(value, real.shape), other)
        values[expression] = value
    return values
