"""A user's function as it is now, whatever later happens to the variables that it reads.

`jit` knows a function by its identity alone. Given `T` again after `h` has changed in
`def T(theta): return h * theta`, it would silently run the code compiled for the old `h`.
"""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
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

    identity: Hashable
    digest: bytes
    function: Callable[[Any], Any] = dataclasses.field(compare=False)
    traced: Any = dataclasses.field(compare=False, repr=False)
    numbers: list[Any] = dataclasses.field(compare=False, repr=False)
    structure: Any = dataclasses.field(repr=False)

    def __call__(self, argument: Any) -> Any:
        outputs = jax.core.eval_jaxpr(self.traced.jaxpr, self.numbers, argument.astype(np.float64))
        if argument.dtype == np.float32:  # as in training
            outputs = [jnp.asarray(output, np.float32) for output in outputs]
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
    identity = function if isinstance(function, Hashable) else id(function)
    numbers = [np.array(x) if isinstance(x, np.ndarray) else x for x in traced.consts]
    return _Frozen(identity, _digest(traced), function, traced, numbers, jax.tree.structure(shapes))


def fingerprint(function: Callable[..., Any], *arguments: Any) -> bytes:
    """A key for `jit` that changes with the variables that a module or function reads.

    The arrays that it holds, and those that it is given, count only by their shapes.
    """
    arrays, rest = eqx.partition((function, arguments), eqx.is_array)

    def results(arrays: Any) -> Any:
        function, arguments = eqx.combine(arrays, rest)
        return eqx.filter(function(*arguments), eqx.is_array)

    return _digest(jax.make_jaxpr(results)(arrays))


def _digest(traced: Any) -> bytes:
    digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", str(traced)).encode())
    for number in _constants(traced):
        if not is_traced(number):
            is_key = jnp.issubdtype(jnp.result_type(number), jax.dtypes.prng_key)
            with jax.ensure_compile_time_eval():
                digest.update(
                    np.asarray(jax.random.key_data(number) if is_key else number).tobytes()
                )
    return digest.digest()


def _constants(traced: Any) -> Iterator[Any]:
    """The arrays in a jaxpr, at any depth, which its text leaves out."""
    yield from getattr(traced, "consts", ())
    for equation in traced.eqns:
        for inner in equation.params.values():
            for each in inner if isinstance(inner, tuple) else [inner]:
                if hasattr(each, "eqns"):
                    yield from _constants(each)
