"""Closure conversion of a user's function: it is traced once, and known to `jit` by its operations.

`jit` knows a function by its identity alone, and a module by its class and shapes. Given `T` again
after `h` has changed in `def T(theta): return h * theta`, it would silently run the code compiled
for the old `h`. `jax.closure_convert` does not help, since it caches by identity too, and leaves
concrete numbers in the function.

Every function that a user passes goes through `frozen`, or `Frozen.lifted` if new numbers in it
must compile nothing.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from . import jaxprs
from .jaxprs import Traced
from .tracing import is_traced
from .wrapped import Wrapped

Like = Array | np.generic | jax.ShapeDtypeStruct


class Recording:
    """A function's operations, to be run on other arrays of the same shapes.

    Two are equal if they have the same operations, with the same numbers in them, and equal `tag`s.

    Attributes:
        traced: the jaxpr, whose inputs are the leaves of the arguments.
        shapes: the shapes of the results.
    """

    def __init__(self, traced: Traced, shapes: PyTree, tag: Hashable = None) -> None:
        self.traced, self.shapes = traced, shapes
        self._constants = [np.array(x) if isinstance(x, np.ndarray) else x for x in traced.consts]
        self._digest, self._tag = _digest(traced), tag
        self._source: tuple[Callable[..., PyTree], PyTree] | None = None

    @classmethod
    def of(cls, function: Callable[..., PyTree], *arguments: PyTree) -> Self:
        """The recording of `function` on arrays like `arguments`."""
        recording = cls(*jaxprs.trace(function, *arguments))
        recording._source = function, jax.tree.structure(arguments)
        return recording

    @property
    def lasts(self) -> bool:
        """Whether it can be kept, which it can't if the function reads a traced variable."""
        return not is_traced(self._constants)

    def __call__(self, *arguments: PyTree) -> PyTree:
        leaves = jax.tree.leaves(arguments)
        types = list(map(jax.typeof, leaves))
        if self._source and any(x.manual_axis_type.varying for x in types):
            return self._source[0](*arguments)  # `shard_map` with check_vma needs other operations.
        inputs = [
            x if given.dtype == wanted.dtype else jnp.asarray(x, wanted.dtype)
            for x, given, wanted in zip(leaves, types, self._inputs(), strict=True)
        ]
        outputs = jaxprs.evaluate(self.traced, *inputs, constants=self._constants)
        return jax.tree.unflatten(jax.tree.structure(self.shapes), outputs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Recording):
            return False
        return self._digest == other._digest and self._tag == other._tag

    def __hash__(self) -> int:
        return hash(self._digest)

    def __reduce__(self) -> tuple[Callable[..., "Recording"], tuple[PyTree, ...]]:
        if self._source is None:
            raise TypeError("A function whose numbers were lifted out can't be pickled.")
        function, structure = self._source
        like = [
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in self._inputs()
        ]
        return Recording.of, (function, *jax.tree.unflatten(structure, like))

    def _inputs(self) -> Sequence[jaxprs.ArrayType]:
        return list(map(jaxprs.type_of, self.traced.jaxpr.invars))


class Frozen(eqx.Module):
    """A function of one array. Its leaves are the numbers that may change without compiling."""

    held: PyTree
    recording: Recording = eqx.field(static=True, repr=False)

    @classmethod
    def lifted(cls, function: Callable[[PyTree], PyTree], like: PyTree[Like]) -> Self:
        """`function` of any pytree of arrays, with every number that it reads as a leaf.

        Other functions of the same form then share its compiled code, such as optax schedules with
        other rates. XLA can no longer simplify that code for the numbers at hand.
        """
        traced, shapes = jaxprs.trace(function, like)
        traced, numbers = jaxprs.lifted(traced)
        # Callbacks and custom derivatives print alike, so they are told apart by their identity.
        parameters = tuple(map(jaxprs.plain_parameters, jaxprs.equations(traced)))
        return cls(numbers, Recording(traced, shapes, parameters))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result, if that is one array."""
        return self.recording.shapes.shape

    def __call__(self, argument: PyTree) -> PyTree:
        outputs = self.recording(self.held, argument)
        if getattr(argument, "dtype", None) == np.float32:  # as in training
            return jax.tree.map(lambda output: jnp.asarray(output, np.float32), outputs)
        return outputs


def frozen(
    function: Callable[[Array], PyTree], like: tuple[int, ...] | Like
) -> Callable[[Array], PyTree]:
    """`function` of one array like `like`, where a shape stands for a float64 array.

    The arrays that it holds as a pytree stay leaves, so new ones compile nothing. Other numbers
    are compiled in, as they are now.
    """
    if is_frozen(function):
        return function
    is_leaf = jax.tree.structure(function) == jax.tree.structure(0)
    # A bound method is hashed by the identity of its object.
    held = Wrapped(
        function.__call__ if is_leaf and not isinstance(function, Hashable) else function
    )
    like = jax.ShapeDtypeStruct(like, np.float64) if isinstance(like, tuple) else like
    recording = Recording.of(_applied, held, like)
    return Frozen(held, recording) if recording.lasts else function


def is_frozen(function: object) -> bool:
    """Whether it is a module of jaxtd's, or a method of one. Those freeze what they are given."""
    owner = getattr(function, "__self__", function)
    return isinstance(owner, eqx.Module) and type(owner).__module__.startswith("jaxtd.")


def _applied(function: Wrapped, argument: Array) -> PyTree:
    return function.unwrap()(argument)


def _digest(traced: Traced) -> bytes:
    """A hash of a jaxpr's text, less memory addresses, and of the arrays that the text omits."""
    digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", str(traced)).encode())
    inner = (x for equation in jaxprs.equations(traced) for x in jaxprs.inner_jaxprs(equation))
    for array in (x for each in (traced, *inner) for x in each.consts if not is_traced(x)):
        is_key = jnp.issubdtype(jnp.result_type(array), jax.dtypes.prng_key)
        with jax.ensure_compile_time_eval():
            digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return digest.digest()
