"""A traced function's operations, each with what is known of its inputs. Nothing is compiled."""

import dataclasses
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from ..base.checks import is_traced


@dataclasses.dataclass(eq=False)
class Varying:
    """Numbers that change with θ, and the operation that gives them."""

    operation: "Operation | None" = dataclasses.field(default=None, repr=False)
    is_result: bool = False  # of the whole function, or of a loop's or condition's body


# Fixed numbers are an array, or None if they were not worked out.
Operand = Varying | np.ndarray | None


class Operation(NamedTuple):
    """One jaxpr equation, with what is known of its inputs and outputs."""

    equation: Any
    inputs: list[Operand]
    outputs: list[Operand]

    @property
    def name(self) -> str:
        """The primitive's name."""
        return self.equation.primitive.name

    @property
    def varies(self) -> bool:
        """Whether an input changes with θ."""
        return any(isinstance(given, Varying) for given in self.inputs)


def operations(
    traced: Any,
    inputs: Sequence[Operand] = (),
    work_out: bool = False,
    whole: Callable[[Any], bool] = lambda _: False,
) -> Iterator[Operation]:
    """Those of a jaxpr, at any depth, except within the inner jaxprs that are left `whole`.

    `inputs` describes its first inputs, by default θ alone, and the rest are fixed. With
    `work_out`, NumPy finds the indices and other simple constants on the way.
    """
    rules = _INDEX_ARITHMETIC if work_out else {}

    def walk(
        closed: Any, arguments: Sequence[Operand]
    ) -> Generator[Operation, None, list[Operand]]:
        jaxpr = getattr(closed, "jaxpr", closed)
        found: dict[Any, Operand] = dict(zip(jaxpr.invars, arguments, strict=False))
        found.update(zip(jaxpr.constvars, map(known, getattr(closed, "consts", ())), strict=False))

        def read(atom: Any) -> Operand:
            return known(atom.val) if isinstance(atom, Literal) else found.get(atom)

        for equation in jaxpr.eqns:
            operation = Operation(equation, [read(atom) for atom in equation.invars], [])
            name, given, outputs = operation.name, operation.inputs, operation.outputs
            if name in _CALLS and not whole(equation.params[_CALLS[name]]):
                outputs = yield from walk(equation.params[_CALLS[name]], given)
            elif name in rules and all(isinstance(x, np.ndarray) for x in given):
                with np.errstate(all="ignore"):
                    result = np.asarray(rules[name](*given, **equation.params))
                    outputs.append(result.astype(equation.outvars[0].aval.dtype, copy=False))
                yield operation
            else:
                varies = operation.varies
                outputs.extend(Varying(operation) if varies else None for _ in equation.outvars)
                yield operation
                for inner in () if name in _CALLS else jaxprs_in_params(equation.params):
                    yield from body(inner, [Varying() if varies else None for _ in inner.invars])
            found.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def body(closed: Any, arguments: Sequence[Operand]) -> Iterator[Operation]:
        for result in (yield from walk(closed, arguments)):
            if isinstance(result, Varying):
                result.is_result = True

    return body(traced, inputs or [Varying()])


def known(value: Any) -> np.ndarray | None:
    """The numbers in a fixed array, unless it is traced or holds keys."""
    if is_traced(value):
        return None
    numbers = any(jnp.issubdtype(jnp.result_type(value), kind) for kind in (np.number, np.bool_))
    return np.asarray(value) if numbers else None


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs, **_: function(*inputs)


def _broadcast(x: Any, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new), shape)


def _slice(x: Any, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _reshape(x: Any, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_INDEX_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": _plain(np.add),
    "sub": _plain(np.subtract),
    "mul": _plain(np.multiply),
    "div": _plain(np.divide),  # The cast to an integer type truncates, as JAX does.
    "rem": _plain(np.fmod),
    "neg": _plain(np.negative),
    "sign": _plain(np.sign),
    "floor": _plain(np.floor),
    "min": _plain(np.minimum),
    "max": _plain(np.maximum),
    "lt": _plain(np.less),
    "gt": _plain(np.greater),
    "eq": _plain(np.equal),
    "ne": _plain(np.not_equal),
    "and": _plain(np.bitwise_and),
    "convert_element_type": _plain(np.asarray),
    "select_n": lambda which, *cases: np.choose(which, cases),
    "iota": lambda shape, dimension, **_: np.indices(shape)[dimension],
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
}
