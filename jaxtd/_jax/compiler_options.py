"""XLA's options for one function, where JAX has only a global setting."""

from collections.abc import Callable

import jax
from jaxtyping import PyTree


def quickly_compiled(
    function: Callable[..., PyTree], static_argnums: tuple[int, ...]
) -> Callable[..., PyTree]:
    """`jax.jit` with fewer of LLVM's passes, for a function that is never called under a trace.

    A solver's step is hundreds of small kernels, which compile a fifth sooner this way and run as
    fast.
    """
    options = {"xla_backend_optimization_level": 1}
    return jax.jit(function, static_argnums=static_argnums, compiler_options=options)
