"""Elementary functions in float64 from arithmetic alone, so that a CPU can vectorise them.

XLA calls the C library for most of these, one number at a time, which is several times as slow.
Each here reduces its argument to a short interval and sums a series, as in Cody and Waite (1980).
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

# π/2 in parts. All but the last give exact products with an integer below 2²⁶.
_HALF_PI = (
    1.5707963109016418,
    1.5893254712295857e-08,
    6.123233601181349e-17,
    3.9455541665632055e-24,
)
_LOG_TWO = 0.6931471803691238, 1.9082149292705877e-10  # in parts, likewise
_ROUNDER = 1.5 * 2**52  # A sum with this has no fraction, and ends in the other term's bits.
_EXPONENTIAL = [1 / math.factorial(i) for i in range(2, 14)]
_SINE = [(-1) ** i / math.factorial(2 * i + 1) for i in range(1, 11)]
_ARTANH = [1 / (2 * i + 1) for i in range(1, 10)]
_ATAN = [(-1) ** i / (2 * i + 1) for i in range(1, 20)]
_FRACTION_BITS = 52
_ROOT_HALF, _ONE = np.array([0.5**0.5, 1]).view(np.int64)


def power(x: Array, exponent: float) -> Array:
    """x to a fixed power, with a relative error near that of rounding exponent·log x."""
    if not abs(exponent) < 64:
        return jax.lax.pow(x, exponent)
    if exponent.is_integer():
        return jax.lax.integer_pow(x, int(exponent))
    return FUNCTIONS["exp"](exponent * FUNCTIONS["log"](x))


def _shifted_sine(x: Array, quarters: int) -> Array:
    """sin(x + quarters·π/2), which is ±sin r for an r = x − (2k − quarters)·π/2 within ±π/2.

    Beyond 1e8, r is only as accurate as x itself, whose last digit is then uncertain by as much.
    """
    k = jnp.floor(x * (1 / math.pi) + (quarters + 1) / 2)
    r = x
    for part in _HALF_PI:
        r = r - (2 * k - quarters) * part
    r = jnp.where(jnp.abs(r) > 2, 0, r)
    sign = 1 - 2 * (k - 2 * jnp.floor(k / 2))
    return jnp.clip(sign * (r + r * (r * r) * _polynomial(_SINE, r * r)), -1, 1)


def _exp(x: Array) -> Array:
    """Results below 4e-308 are 0."""
    half, rest = _exp_parts(x)
    return jnp.where(x < -708, 0, jnp.where(x > 710, np.inf, (2 + 2 * rest) * half))


def _expm1(x: Array) -> Array:
    half, rest = _exp_parts(x)
    return jnp.where(x < -40, -1, jnp.where(x > 710, np.inf, 2 * (half * rest + (half - 0.5))))


def _exp_parts(x: Array) -> tuple[Array, Array]:
    """2ᵏ⁻¹ and exp r − 1, where x = k log 2 + r. 2ᵏ itself would overflow before exp x does."""
    k = jnp.floor(x * (1 / math.log(2)) + 0.5)
    r = x - k * _LOG_TWO[0] - k * _LOG_TWO[1]
    bits = jax.lax.bitcast_convert_type(k + (_ROUNDER + 1022), np.int64) << _FRACTION_BITS
    return jax.lax.bitcast_convert_type(bits, np.float64), r + r * r * _polynomial(_EXPONENTIAL, r)


def _tanh(x: Array) -> Array:
    less_one = _expm1(2 * x)
    return jnp.where(x > 20, 1, less_one / (less_one + 2))


def _sinh(x: Array) -> Array:
    """Like `_cosh`, it overflows where exp |x| does."""
    less_one = _expm1(jnp.abs(x))
    return jnp.where(x < 0, -0.5, 0.5) * less_one * (1 + 1 / (less_one + 1))


def _cosh(x: Array) -> Array:
    growing = _exp(jnp.abs(x))
    return (growing + 1 / growing) / 2


def _atan(x: Array) -> Array:
    """atan |x| is 0, π/4 or π/2 plus atan s, for an s within ±tan(π/8)."""
    size = jnp.abs(x)

    def by_size(small: ArrayLike, middling: ArrayLike, large: ArrayLike) -> Array:
        return jnp.where(size < 2**0.5 - 1, small, jnp.where(size > 2**0.5 + 1, large, middling))

    s = _quotient(by_size(size, size - 1, -1), by_size(1, size + 1, size))
    angle = by_size(0.0, math.pi / 4, math.pi / 2) + (s + s * (s * s) * _polynomial(_ATAN, s * s))
    return jnp.where(x < 0, -angle, angle)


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
    s = _quotient(f, 2 + f)
    result = k * math.log(2) + (2 * s + 2 * s * (s * s) * _polynomial(_ARTANH, s * s))
    return jnp.where(x > 0, jnp.where(x < np.inf, result, x), jnp.where(x == 0, -np.inf, np.nan))


def _quotient(numerator: Array, denominator: Array) -> Array:
    """XLA ends a fused loop at a division whose result has several uses, but not at a product."""
    return numerator * (1 / denominator)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Estrin's scheme, whose products need not wait for each other as Horner's do."""
    terms: list[Array | float] = list(coefficients)
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [low + high * x for low, high in pairs] + terms[len(terms) // 2 * 2 :]
        x = x * x
    return jnp.asarray(terms[0])


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "sin": jax.jit(lambda x: _shifted_sine(x, 0)),
    "cos": jax.jit(lambda x: _shifted_sine(x, 1)),
    "tan": jax.jit(lambda x: _shifted_sine(x, 0) / _shifted_sine(x, 1)),
    "atan": jax.jit(_atan),
    "exp": jax.jit(_exp),
    "expm1": jax.jit(_expm1),
    "sinh": jax.jit(_sinh),
    "cosh": jax.jit(_cosh),
    "tanh": jax.jit(_tanh),
    "logistic": jax.jit(lambda x: 1 / (1 + _exp(-x))),
    "log": jax.jit(_log),
    "log1p": jax.jit(lambda x: _log(1 + x, x)),
}
"""By the name of the primitive that each replaces."""
