"""A traced function's operations, each with what is known of its inputs. Nothing is compiled."""

import enum
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from ..base.checks import is_traced


class Unknown(enum.Enum):
    """Numbers that were not worked out: fixed ones, or ones that change with θ."""

    FIXED = enum.auto()
    VARYING = enum.auto()


class Operation(NamedTuple):
    """One jaxpr equation. Each of its inputs is a NumPy array or `Unknown`."""

    equation: Any
    inputs: list[Any]

    @property
    def name(self) -> str:
        """The primitive's name."""
        return self.equation.primitive.name

    @property
    def varies(self) -> bool:
        """Whether an input changes with θ."""
        return any(given is Unknown.VARYING for given in self.inputs)


def operations(traced: Any, work_out: bool = False) -> Generator[Operation, None, list[Any]]:
    """Those of a jaxpr of θ, at any depth. With `work_out`, NumPy finds the indices on the way."""
    return _walk(traced, [Unknown.VARYING], _INDEX_ARITHMETIC if work_out else {})


def _walk(
    closed: Any, arguments: Sequence[Any], rules: dict[str, Callable[..., Any]]
) -> Generator[Operation, None, list[Any]]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known.update(zip(jaxpr.constvars, map(_constant, getattr(closed, "consts", ())), strict=False))

    def read(atom: Any) -> Any:
        return _constant(atom.val) if isinstance(atom, Literal) else known.get(atom, Unknown.FIXED)

    for equation in jaxpr.eqns:
        operation = Operation(equation, [read(atom) for atom in equation.invars])
        yield operation
        unknown = Unknown.VARYING if operation.varies else Unknown.FIXED
        outputs = [unknown] * len(equation.outvars)
        if operation.name in _CALLS:
            inner = equation.params[_CALLS[operation.name]]
            outputs = yield from _walk(inner, operation.inputs, rules)
        elif operation.name in rules and all(isinstance(x, np.ndarray) for x in operation.inputs):
            with np.errstate(all="ignore"):
                result = rules[operation.name](*operation.inputs, **equation.params)
                outputs = [np.asarray(result).astype(equation.outvars[0].aval.dtype, copy=False)]
        else:
            for inner in jaxprs_in_params(equation.params):
                yield from _walk(inner, [unknown] * len(inner.invars), rules)
        known.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _constant(value: Any) -> Any:
    if is_traced(value):
        return Unknown.FIXED
    numbers = any(jnp.issubdtype(jnp.result_type(value), kind) for kind in (np.number, np.bool_))
    return np.asarray(value) if numbers else Unknown.FIXED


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
