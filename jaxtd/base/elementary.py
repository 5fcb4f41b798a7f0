"""Elementary functions in float64 from arithmetic alone, so that a CPU can vectorise them.

XLA calls the C library for these, one number at a time, which is several times as slow. Each here
reduces its argument to a short interval and sums a series, as in Cody and Waite (1980).
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array

# π/2 in parts. All but the last give exact products with an integer below 2²⁶.
_HALF_PI = (
    1.5707963109016418,
    1.5893254712295857e-08,
    6.123233601181349e-17,
    3.9455541665632055e-24,
)
_LARGEST_ANGLE = 1e8
_SINE = [(-1) ** i / math.factorial(2 * i + 1) for i in range(1, 11)]
_ARTANH = [1 / (2 * i + 1) for i in range(1, 10)]
_FRACTION_BITS = 52
_ROOT_HALF, _ONE = np.array([0.5**0.5, 1]).view(np.int64)


def power(x: Array, exponent: float) -> Array:
    """x to a fixed power, with a relative error near that of rounding exponent·log x."""
    if not abs(exponent) < 64:
        return jax.lax.pow(x, exponent)
    if exponent.is_integer():
        return jax.lax.integer_pow(x, int(exponent))
    return jnp.exp(exponent * FUNCTIONS["log"](x))


def _periodic(quarters: int, exact: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """sin(x + quarters·π/2). A batch calls `exact` only if it holds a huge angle."""

    @custom_vmap
    def function(x: Array) -> Array:
        huge, fast = jnp.abs(x) > _LARGEST_ANGLE, _shifted_sine(x, quarters)
        return jax.lax.cond(huge.any(), lambda: jnp.where(huge, exact(x), fast), lambda: fast)

    function.def_vmap(lambda size, batched, x: (function(x), True))
    return jax.jit(function)


def _shifted_sine(x: Array, quarters: int) -> Array:
    """sin(x + quarters·π/2), which is ±sin r for an r = x − (2k − quarters)·π/2 within ±π/2."""
    k = jnp.floor(x * (1 / math.pi) + (quarters + 1) / 2)
    r = x
    for part in _HALF_PI:
        r = r - (2 * k - quarters) * part
    sign = 1 - 2 * (k - 2 * jnp.floor(k / 2))
    return jnp.clip(sign * (r + r * (r * r) * _polynomial(_SINE, r * r)), -1, 1)


def _log(x: Array, less_one: Array | None = None) -> Array:
    """With x = 2ᵏ(1 + f) and 1 + f within a factor √2 of 1, log(1 + f) = 2 artanh(f / (2 + f)).

    `less_one` is x − 1, where that is known to more digits than x.
    """
    bits = jax.lax.bitcast_convert_type(x, np.int64)
    exponent = jax.lax.shift_right_logical(bits + (_ONE - _ROOT_HALF), np.int64(_FRACTION_BITS))
    f = jax.lax.bitcast_convert_type(bits + _ONE - (exponent << _FRACTION_BITS), np.float64) - 1
    k = exponent.astype(np.int32).astype(np.float64) - 1023
    if less_one is not None:
        f = jnp.where(k == 0, less_one, f)
    s = f / (2 + f)
    result = k * math.log(2) + (2 * s + 2 * s * (s * s) * _polynomial(_ARTANH, s * s))
    return jnp.where(x > 0, jnp.where(x < np.inf, result, x), jnp.where(x == 0, -np.inf, np.nan))


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "sin": _periodic(0, jax.lax.sin),
    "cos": _periodic(1, jax.lax.cos),
    "log": jax.jit(_log),
    "log1p": jax.jit(lambda x: _log(1 + x, x)),
}
"""By the name of the primitive that each replaces."""
