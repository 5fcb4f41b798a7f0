"""A user's function as it is now, whatever later happens to the variables that it reads.

`jit` knows a function by its identity alone. Given `T` again after `h` has changed in
`def T(theta): return h * theta`, it would silently run the code compiled for the old `h`.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from .checks import is_traced


@dataclasses.dataclass(frozen=True)
class _Frozen:
    """Equal to another only if one function, with the same numbers in it, gave both."""

    identity: int
    digest: bytes
    function: Callable[[Any], Any] = dataclasses.field(compare=False)
    traced: Any = dataclasses.field(compare=False, repr=False)
    numbers: list[Any] = dataclasses.field(compare=False, repr=False)
    structure: Any = dataclasses.field(repr=False)

    def __call__(self, argument: Any) -> Any:
        outputs = jax.core.eval_jaxpr(self.traced.jaxpr, self.numbers, argument.astype(np.float64))
        if argument.dtype == np.float32:  # as in training
            outputs = [output.astype(np.float32) for output in outputs]
        return jax.tree.unflatten(self.structure, outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return frozen, (self.function, self.traced.in_avals[0].shape)


def frozen(function: Callable[[Any], Any], shape: tuple[int, ...]) -> Callable[[Any], Any]:
    """`function` of one float64 array of that shape. A module holds its numbers, so it is kept."""
    if isinstance(function, _Frozen) or jax.tree.structure(function) != jax.tree.structure(0):
        return function
    trace = jax.make_jaxpr(lambda x: function(x), return_shape=True)  # A new one is not cached.
    traced, shapes = trace(jax.ShapeDtypeStruct(shape, np.float64))
    if is_traced(traced.consts):
        return function
    digest, numbers = hashlib.sha256(str(traced).encode()), []
    for number in traced.consts:
        is_key = eqx.is_array(number) and jnp.issubdtype(number.dtype, jax.dtypes.prng_key)
        with jax.ensure_compile_time_eval():
            copy = np.array(jax.random.key_data(number) if is_key else number)
        digest.update(copy.tobytes())
        numbers.append(number if is_key else copy)
    structure = jax.tree.structure(shapes)
    return _Frozen(id(function), digest.digest(), function, traced, numbers, structure)
