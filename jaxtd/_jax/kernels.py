"""Compiling a whole loop into one function of machine code, on a CPU.

XLA's CPU runtime launches each fused operation of a loop by itself, which takes longer than a
step of linear TD does. It compiles a loop whole only if that touches less than 1 KiB, and marks
it with the attribute `xla_cpu_small_call` (`small_while_loop_hoisting_pass.cc`). JAX has no option
for this, so the mark is set by hand. It changes no formula, but XLA then refuses scatters, sorts,
callbacks and calls to libraries, so the caller must admit only loops that have none.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, PyTree

from . import jaxprs
from .frozen import Frozen

# The mark is no public interface, and XLA aborts the process on a kernel that it can't compile.
# Raise this once `tests/sampling` passes on a newer JAX.
_NEWEST_JAX = (0, 12)
_ARITHMETIC = frozenset(
    {"add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "min", "max", "clamp", "floor"}
    | {"ceil", "pow", "integer_pow", "square", "sqrt", "exp", "log", "log1p", "sin", "cos"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "select_n"}
    | {"convert_element_type", "jit"}
)


def kernels_work() -> bool:
    """Whether `kernel_loop` can be used on this backend and version of JAX."""
    return jax.default_backend() == "cpu" and jax.__version_info__[:2] <= _NEWEST_JAX


def is_arithmetic(function: Frozen) -> bool:
    """Whether `function` has only elementwise operations, which any kernel can hold."""
    found = jaxprs.equations(function.recording.traced)
    return all(equation.primitive.name in _ARITHMETIC for equation in found)


def kernel_loop(
    first: Array, last: Array, step: Callable[[Array, PyTree], PyTree], state: PyTree
) -> PyTree:
    """`jax.lax.fori_loop`, compiled whole."""
    traced, _ = jaxprs.trace(lambda first: jax.lax.fori_loop(first, last, step, state), first)

    @jax.jit
    def kernel(first: Array, inputs: list[Array]) -> list[Array]:
        # XLA aborts if it finds no use for an input of a kernel. This count reads them all.
        nonzero = sum((x.ravel()[0] != 0).astype(float) for x in inputs if x.size)
        head, *others = jaxprs.evaluate(traced, first, constants=inputs)
        return [jnp.where(nonzero < 0, 0, head), *others]

    head, *others = kernel(first, traced.consts)
    # The attributes go to the operation that makes `head`, which is the call of `kernel`.
    head = set_xla_metadata(head, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(state), [head, *others])
