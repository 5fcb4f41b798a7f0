"""Algebraic simplification: removing what changes nothing, as max(variance, 0) or a NaN check."""

from collections.abc import Iterable

import numpy as np

from ..operations import Operand, Operation, Varying

RESHAPES = ("broadcast_in_dim", "reshape", "squeeze")
_SIGNED = ("abs", "max")
_REPEATABLE = (*RESHAPES, "slice")
_KEEP_SIGN = (*RESHAPES, "add", "mul", "div", "reduce_sum", "slice", "transpose")


def simplified(found: Iterable[Operation]) -> tuple[list[Operation], list[Varying]]:
    """The operations that vary with θ, less identities and repeats, and the function's results."""
    kept: list[Operation] = []
    same: dict[Varying, Operand] = {}
    first: dict[tuple[Operand, str, str], Operand] = {}
    not_negative: set[Varying] = set()

    def is_not_negative(x: Operand) -> bool:
        return x in not_negative if isinstance(x, Varying) else x is not None and not (x < 0).any()

    for operation in found:
        inputs, name = operation.inputs, operation.name
        if not operation.varies or not operation.outputs:
            continue
        output = operation.outputs[0]
        assert isinstance(output, Varying)
        inputs[:] = [same.get(x, x) if isinstance(x, Varying) else x for x in inputs]
        equal = _equal_operand(operation, [is_not_negative(x) for x in inputs if name in _SIGNED])
        if not operation.varies and equal is None:
            same |= {x: None for x in operation.outputs if isinstance(x, Varying)}
            continue
        if equal is None and name in _REPEATABLE:
            equal = first.setdefault((inputs[0], name, str(operation.equation.params)), output)
        if equal is not None and equal is not output:
            same[output] = equal
            kept.append(operation._replace(inputs=[]))
            continue
        kept.append(operation)
        if operation.output_type.dtype == np.float64 and (
            name == "exp"
            or is_square(output)
            or _is_variance(output)
            or (name in _KEEP_SIGN and all(map(is_not_negative, inputs)))
        ):
            not_negative.add(output)
    made = (x for operation in kept for x in operation.outputs if isinstance(x, Varying))
    results = [same.get(x, x) for x in made if x.is_result]
    return [x for x in kept if x.inputs], [x for x in results if isinstance(x, Varying)]


def uniform(operand: Operand) -> float | None:
    """The one real number in a fixed array whose entries are all equal."""
    if not isinstance(operand, np.ndarray) or not operand.size or np.iscomplexobj(operand):
        return None
    return float(operand.flat[0]) if (operand == operand.flat[0]).all() else None


def is_square(operand: Operand) -> bool:
    """Whether it is an even power of a varying array."""
    return _root(operand) is not None


def _equal_operand(operation: Operation, not_negative: list[bool]) -> Operand:
    """The input or constant that the result equals wherever V is finite, if there is one."""
    inputs = operation.inputs
    match operation.name:
        case "is_finite":
            return np.asarray(True)
        case "eq" | "ne" if inputs[0] is inputs[1] and inputs[0] is not None:
            return np.asarray(operation.name == "eq")
        case "eq" | "ne" if any(uniform(x) in (np.inf, -np.inf) for x in inputs):
            return np.asarray(operation.name == "ne")
        case "convert_element_type" if operation.input_type.dtype == operation.output_type.dtype:
            return inputs[0]
        case "select_n" if (which := uniform(inputs[0])) is not None:
            return inputs[1 + int(which)]
        case "abs" if not_negative[0]:
            return inputs[0]
        case "max":
            for x, other, positive in zip(inputs, inputs[::-1], not_negative, strict=True):
                if uniform(other) == -np.inf or (positive and uniform(other) == 0):
                    return x
        case name if name in RESHAPES and uniform(inputs[0]) is not None:
            return inputs[0]
    return None


def _is_variance(array: Varying) -> bool:
    """Whether it is mean(x²) − mean(x)², as flax computes a variance."""
    if not (difference := made_by(array, "sub")):
        return False
    squares, base = _averaged(difference.inputs[0]), _averaged(_root(difference.inputs[1], 2))
    return isinstance(base, Varying) and _root(squares, 2) is base


def _averaged(operand: Operand) -> Operand:
    """x, if this is mean(x) along some axes."""
    quotient = made_by(operand, "div")
    if not quotient or not (total := made_by(quotient.inputs[0], "reduce_sum")):
        return None
    shape = total.input_type.shape
    terms = np.prod([shape[axis] for axis in total.equation.params["axes"]])
    return total.inputs[0] if uniform(quotient.inputs[1]) == terms else None


def _root(operand: Operand, exponent: int | None = None) -> Operand:
    """x, if this is x to the power `exponent`, by default any even one."""
    if not (power := made_by(operand, "square", "mul", "integer_pow")):
        return None
    found, base = power.equation.params.get("y", 2), power.inputs[0]
    fits = found == exponent if exponent else found % 2 == 0
    real = power.output_type.dtype.kind == "f"
    return base if fits and real and base is power.inputs[-1] else None


def made_by(operand: Operand, *names: str) -> Operation | None:
    """The operation that gives it, reshapes aside, if that has one of these names."""
    operation = operand.operation if isinstance(operand, Varying) else None
    if operation and operation.name in RESHAPES:
        return made_by(operation.inputs[0], *names)
    return operation if operation and operation.name in names else None
