"""A user's function as it is now, whatever later happens to the variables that it reads.

`jit` knows a function by its identity alone, and a module by its class and shapes. Given `T` again
after `h` has changed in `def T(theta): return h * theta`, it would silently run the code compiled
for the old `h`.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ..base.checks import is_traced
from .wrapped import Wrapped


class Recording:
    """The operations of `function` on arrays like `arguments`, to be run on other such arrays.

    Two are equal if they have the same operations, with the same numbers in them.
    """

    def __init__(self, function: Callable[..., PyTree], *arguments: PyTree) -> None:
        trace = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)  # Never cached.
        self.traced, self.shapes = trace(*arguments)
        self._function, self._arguments = function, jax.tree.structure(arguments)
        self._numbers = [
            np.array(x) if isinstance(x, np.ndarray) else x for x in self.traced.consts
        ]
        self._digest = _digest(self.traced)

    @property
    def lasts(self) -> bool:
        """Whether it can be kept, which it can't if the function reads a traced variable."""
        return not is_traced(self._numbers)

    def __call__(self, *arguments: PyTree) -> PyTree:
        pairs = zip(jax.tree.leaves(arguments), self.traced.in_avals, strict=True)
        inputs = [x if x.dtype == like.dtype else x.astype(like.dtype) for x, like in pairs]
        if any(jax.typeof(x).manual_axis_type.varying for x in inputs):
            return self._function(*arguments)  # `shard_map` with check_vma needs other operations.
        outputs = jax.core.eval_jaxpr(self.traced.jaxpr, self._numbers, *inputs)
        return jax.tree.unflatten(jax.tree.structure(self.shapes), outputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recording) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        shapes = [
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type)
            for x in self.traced.in_avals
        ]
        return Recording, (self._function, *jax.tree.unflatten(self._arguments, shapes))


class Frozen(eqx.Module):
    """A function of one array. Its leaves are the arrays that the function held as a pytree."""

    function: Wrapped
    recording: Recording = eqx.field(static=True, repr=False)

    def __call__(self, argument: Array) -> PyTree:
        outputs = self.recording(self.function, argument)
        if argument.dtype == np.float32:  # as in training
            return jax.tree.map(lambda output: jnp.asarray(output, np.float32), outputs)
        return outputs


def frozen(function: Callable[[Any], Any], shape: tuple[int, ...]) -> Callable[[Any], Any]:
    """`function` of one float64 array of that shape. New arrays in a module compile nothing."""
    if is_frozen(function):
        return function
    is_leaf = jax.tree.structure(function) == jax.tree.structure(0)
    # A bound method is hashed by the identity of its object.
    held = Wrapped(
        function.__call__ if is_leaf and not isinstance(function, Hashable) else function
    )
    recording = Recording(_applied, held, jax.ShapeDtypeStruct(shape, np.float64))
    return Frozen(held, recording) if recording.lasts else function


def is_frozen(function: Callable[..., Any]) -> bool:
    """Whether it is a module of jaxtd's, or a method of one. Those freeze what they are given."""
    owner = getattr(function, "__self__", function)
    return isinstance(owner, eqx.Module) and type(owner).__module__.startswith("jaxtd.")


def fingerprint(function: Callable[..., Any], *arguments: Any) -> bytes:
    """A key for `jit` that changes with the variables that a module or function reads.

    The arrays that it holds, and those that it is given, count only by their shapes.
    """
    arrays, rest = eqx.partition((function, arguments), eqx.is_array)

    def results(arrays: Any) -> Any:
        function, arguments = eqx.combine(arrays, rest)
        return eqx.filter(function(*arguments), eqx.is_array)

    return _digest(jax.make_jaxpr(results)(arrays))


def _applied(function: Wrapped, argument: Array) -> PyTree:
    return function.unwrap()(argument)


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
