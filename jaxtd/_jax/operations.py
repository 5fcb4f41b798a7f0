"""Constant propagation: a function's operations, each with what is known of its inputs.

NumPy works out the constants. JAX's own evaluation would compile each operation.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from . import jaxprs
from .jaxprs import ArrayType, Equation, Traced, type_of
from .rearrangements import REARRANGEMENTS
from .tracing import is_traced


@dataclasses.dataclass(eq=False)
class Varying:
    """Numbers that change with θ, and the operation that gives them."""

    operation: "Operation | None" = dataclasses.field(default=None, repr=False)
    is_result: bool = False  # of the whole function, or of a loop's or condition's body


# Fixed numbers are an array, or None if they were not worked out.
Operand = Varying | np.ndarray | None


class Operation(NamedTuple):
    """One jaxpr equation, with what is known of its inputs and outputs."""

    equation: Equation
    inputs: list[Operand]
    outputs: list[Operand]

    @property
    def name(self) -> str:
        """The primitive's name."""
        return self.equation.primitive.name

    @property
    def input_type(self) -> ArrayType:
        """The shape and dtype of the first input."""
        return type_of(self.equation.invars[0])

    @property
    def output_type(self) -> ArrayType:
        """The shape and dtype of the first output."""
        return type_of(self.equation.outvars[0])

    @property
    def varies(self) -> bool:
        """Whether an input changes with θ."""
        return any(isinstance(given, Varying) for given in self.inputs)


def operations(
    traced: Traced,
    inputs: Sequence[Operand],
    work_out: bool = False,
    whole: Callable[[Traced], bool] = lambda _: False,
) -> list[Operation]:
    """Those of a jaxpr, at any depth, except within the calls that are left `whole`.

    `inputs` describes its first inputs, and the rest are fixed. With `work_out`, indices and other
    simple constants are computed on the way.
    """
    found: list[Operation] = []

    def body(equation: Equation) -> Traced | None:
        inner = jaxprs.called(equation)
        return None if inner is None or whole(inner) else inner

    def rule(equation: Equation, inputs: list[Operand]) -> list[Operand]:
        found.append(operation := Operation(equation, inputs, []))
        if work_out and (result := _worked_out(operation)) is not None:
            operation.outputs.append(result)
            return operation.outputs
        varies = operation.varies
        operation.outputs.extend(Varying(operation) if varies else None for _ in equation.outvars)
        for inner in () if operation.name in jaxprs.CALLS else jaxprs.inner_jaxprs(equation):
            follow(inner, [Varying() if varies else None for _ in inner.in_avals])
        return operation.outputs

    def follow(traced: Traced, inputs: Sequence[Operand]) -> None:
        for result in jaxprs.interpret(traced, inputs, lambda x, _: known(x), rule, body):
            if isinstance(result, Varying):
                result.is_result = True

    follow(traced, [*inputs, *[None] * (len(traced.in_avals) - len(inputs))])
    return found


def known(value: object) -> np.ndarray | None:
    """The numbers in a fixed array, unless it is traced or holds keys."""
    if is_traced(value):
        return None
    numbers = any(jnp.issubdtype(jnp.result_type(value), kind) for kind in (np.number, np.bool_))
    return np.asarray(value) if numbers else None


def _worked_out(operation: Operation) -> np.ndarray | None:
    name, inputs, parameters = operation.name, operation.inputs, operation.equation.params
    if len(operation.equation.outvars) != 1 or not all(isinstance(x, np.ndarray) for x in inputs):
        return None
    with np.errstate(all="ignore"):
        if name in _ELEMENTWISE:
            result = _ELEMENTWISE[name](*inputs)
        elif name in REARRANGEMENTS:
            result = REARRANGEMENTS[name](parameters, *inputs)
        elif name == "iota":
            result = np.indices(parameters["shape"])[parameters["dimension"]]
        else:
            return None
        like = operation.output_type
        return np.asarray(result).reshape(like.shape).astype(like.dtype, copy=False)


_ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,  # The cast to an integer type truncates, as JAX does.
    "rem": np.fmod,
    "neg": np.negative,
    "sign": np.sign,
    "floor": np.floor,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "gt": np.greater,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "convert_element_type": np.asarray,
    "select_n": lambda which, *cases: np.choose(which, cases),
}
