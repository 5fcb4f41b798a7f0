"""The log-sum-exp trick: following the maximum that softmax subtracts, until it cancels."""

from typing import NamedTuple

from ..operations import Operand, Operation, Varying
from .identities import RESHAPES, made_by, uniform


class _Offset(NamedTuple):
    """An array is smooth + multiple·maximum or, as a `factor`, smooth·exp(multiple·maximum)."""

    maximum: Varying
    multiple: int
    factor: bool = False


class Offsets:
    """The arrays that would be smooth but for a maximum that has not yet cancelled."""

    def __init__(self) -> None:
        self._offsets: dict[Varying, _Offset] = {}

    def __contains__(self, array: Varying) -> bool:
        return array in self._offsets

    def follow(self, operation: Operation) -> bool:
        """Note the result's offset. False if it has none to follow, or can't be put that way."""
        name, output = operation.name, operation.outputs[0]
        assert isinstance(output, Varying)
        given = [self._of(x) for x in operation.inputs]
        if name == "reduce_max" and not any(given):
            offset = _Offset(output, 1)
        elif (offset := _combined(operation, given)) is None:
            return False
        if offset.multiple:
            self._offsets[output] = offset
        return True

    def _of(self, operand: Operand) -> _Offset | None:
        return self._offsets.get(operand) if isinstance(operand, Varying) else None


def _combined(operation: Operation, given: list[_Offset | None]) -> _Offset | None:
    kinds = {offset._replace(multiple=1) for offset in given if offset}
    if len(kinds) != 1:
        return None
    (kind,), multiples = kinds, [offset.multiple if offset else 0 for offset in given]
    offset, maximum = kind._replace(multiple=multiples[0]), kind.maximum.operation
    assert maximum
    match operation.name, kind.factor:
        case name, _ if name in RESHAPES:
            return offset
        case "stop_gradient", False if made_by(operation.inputs[0], "reduce_max"):
            return offset
        case ("add", False) | ("mul", True):
            return kind._replace(multiple=sum(multiples))
        case ("sub", False) | ("div", True):
            return kind._replace(multiple=multiples[0] - multiples[1])
        case ("exp", False) | ("log", True):
            return offset._replace(factor=not kind.factor)
        case "select_n", True if not given[0] and 0 in map(uniform, operation.inputs[1:]):
            return kind._replace(multiple=sum(multiples)) if len(given) == 3 else None  # A mask.
        case "reduce_sum", True if _reduced(operation) == _reduced(maximum):
            return offset
    return None


def _reduced(operation: Operation) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return operation.input_type.shape, operation.equation.params["axes"]
