"""The differentiability class Cᵏ of V, which autodiff can't tell, since it passes over kinks.

The count is read from V's operations, so it holds at every θ and compiles nothing. A branch on θ
gives 0 unless it is shown to be smoother, in one of three ways:

- It never switches, as in LayerNorm's max(variance, 0) (`identities.py`).
- It cancels, as the largest entry does in softmax (`offsets.py`).
- It is part of a function of one number whose pieces join smoothly, as in ELU (`piecewise.py`).
"""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..jaxprs import Traced, type_of
from ..operations import Operation, Varying, known, operations
from .identities import is_square, simplified, uniform
from .offsets import Offsets
from .piecewise import ARITHMETIC, BRANCHES, POWERS, SMOOTH, Step, continuous_derivatives

_ROUGH = {*BRANCHES, "argmax", "argmin", "atan2", "cbrt", "ceil", "clamp", "cummax", "cummin"}
_ROUGH |= {"eq", "floor", "ne", "reduce_max", "reduce_min", "reduce_window_max", "rem", "round"}
_ROUGH |= {"reduce_window_min", "scatter-max", "scatter-min", "sort", "top_k", "approx_top_k"}
_ROUGH |= {"stop_gradient"}  # Its derivative is not that of its value.
# JAX's own smooth functions, which branch only to keep their accuracy.
_SMOOTH_CALLS = {"logaddexp", "logaddexp2", "expm", "sinc", "det", "_det", "slogdet", "log_ndtr"}
_SMOOTH_CALLS |= {"_softmax", "xlogy", "xlog1py", "solve", "_solve", "inv", "log1mexp", "ndtr"}
_MOST_STEPS = 64


class _Scalar(NamedTuple):
    """An array that is one function of each entry of `source`, given by `results` in turn."""

    source: Varying
    results: tuple[Varying, ...] = ()


def count_derivatives(traced: Traced, inputs: Sequence[int | Array]) -> int:
    """How many continuous derivatives a jaxpr is sure to have, from 0 to 3.

    Each of its first `inputs` is a fixed array, or the number of an array that varies.
    """
    varying = {x: Varying() for x in inputs if isinstance(x, int)}
    operands = [varying[x] if isinstance(x, int) else known(x) for x in inputs]
    return _counted(operations(traced, operands, work_out=True, whole=_is_smooth_call))


def _counted(found: Iterable[Operation]) -> int:
    # An array's count is that of its source, capped by that of the function of one number.
    counts: dict[Varying, int] = {}
    scalars: dict[Varying, _Scalar] = {}
    offsets = Offsets()

    def settled(array: Varying, with_offset: bool = True) -> int:
        if with_offset and array in offsets:
            return 0
        source, results = scalars.get(array, _Scalar(array))
        steps = _steps(source, results)
        rough = any(step.name in BRANCHES for step in steps)
        return min(counts.get(source, SMOOTH), continuous_derivatives(steps) if rough else SMOOTH)

    kept, results = simplified(found)
    for operation in kept:
        varying = [x for x in operation.inputs if isinstance(x, Varying)]
        outputs = [x for x in operation.outputs if isinstance(x, Varying)]
        if offsets.follow(operation):
            smoothness = min(settled(x, with_offset=False) for x in varying)
        elif not any(x in offsets for x in varying) and (scalar := _extended(operation, scalars)):
            scalars[outputs[0]] = scalar
            continue
        else:
            smoothness = 0 if _is_rough(operation) else min(map(settled, varying), default=SMOOTH)
        counts |= dict.fromkeys(outputs, smoothness)
    return min(map(settled, results), default=SMOOTH)


def _extended(operation: Operation, scalars: dict[Varying, _Scalar]) -> _Scalar | None:
    """The result as a function of one number, if all the inputs are functions of the same one."""
    name, inputs = operation.name, operation.inputs
    if name not in ARITHMETIC and name not in BRANCHES:
        return None
    types = [type_of(x).dtype for x in (*operation.equation.invars, *operation.equation.outvars)]
    if any(dtype not in (np.float64, np.bool_) for dtype in types) or _is_cusp(operation):
        return None
    if name == "convert_element_type" and types[-1] == np.bool_:
        return None
    if name in POWERS and isinstance(inputs[-1], Varying) and len(inputs) > 1:
        return None
    parts = [scalars.get(x, _Scalar(x)) for x in inputs if isinstance(x, Varying)]
    constants = [uniform(x) for x in inputs if not isinstance(x, Varying)]
    if len({part.source for part in parts}) != 1 or None in constants:
        return None
    outputs = (x for x in operation.outputs if isinstance(x, Varying))
    results = (*dict.fromkeys(x for part in parts for x in part.results), *outputs)
    return _Scalar(parts[0].source, results) if len(results) <= _MOST_STEPS else None


def _steps(source: Varying, results: Sequence[Varying]) -> tuple[Step, ...]:
    numbers = {array: number for number, array in enumerate((source, *results))}
    steps = []
    for operation in (array.operation for array in results if array.operation):
        operands = [
            numbers[x] if isinstance(x, Varying) else str(uniform(x)) for x in operation.inputs
        ]
        if operation.name == "integer_pow":
            operands.append(str(operation.equation.params["y"]))
        steps.append(Step(operation.name, tuple(operands)))
    return tuple(steps)


def _is_rough(operation: Operation) -> bool:
    """Whether it branches on real numbers. Integers that vary came from a branch, or are pivots."""
    pairs = zip(operation.inputs, operation.equation.invars, strict=True)
    reals = [
        jnp.issubdtype(type_of(x).dtype, np.inexact) for y, x in pairs if isinstance(y, Varying)
    ]
    if operation.name == "convert_element_type":
        return any(reals) and not jnp.issubdtype(operation.equation.params["new_dtype"], np.inexact)
    return any(reals) and (operation.name in _ROUGH or _is_cusp(operation))


def _is_cusp(operation: Operation) -> bool:
    """Whether it is a root of a square, as in |x| = sqrt(x²)."""
    exponent = uniform(operation.inputs[-1]) if operation.name == "pow" else 1
    root = operation.name == "sqrt" or exponent is None or exponent % 1
    return bool(root) and is_square(operation.inputs[0])


def _is_smooth_call(traced: Traced) -> bool:
    about = traced.jaxpr.debug_info
    in_jax = os.path.dirname(jax.__file__) + os.sep in (about.func_src_info or "")
    return in_jax and about.func_name in _SMOOTH_CALLS
