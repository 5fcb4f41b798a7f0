"""Taylor arithmetic in NumPy, to find how smoothly the pieces of a function of one number join.

Bisection finds each point where a branch switches, and the Taylor series of the pieces on its two
sides are compared there. So no scale is assumed, and nothing is compiled.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

SMOOTH = 3  # the most continuous derivatives that are counted
_TERMS = SMOOTH + 2  # One more than is compared, since it bounds the effect of a rounded point.
_MOST_SWITCHES = 64
_TINY = 1e-110  # A switch this close to 0 is at 0.

Series = Float[np.ndarray, "term point"]
Sides = dict[int, Bool[np.ndarray, " point"]]


class Step(NamedTuple):
    """A JAX primitive. An operand is a constant as text, or an earlier result's number (0 is x)."""

    name: str
    operands: tuple[int | str, ...]


@functools.lru_cache(maxsize=256)
def continuous_derivatives(steps: tuple[Step, ...]) -> int:
    """Those of the last step's result, up to 3. A branch that is never seen to switch gives 0."""
    with np.errstate(all="ignore"):
        if (switches := _switches(steps)) is None:
            return 0
        points = np.where(np.abs(switches[1]) < _TINY, 0, switches[1])
        gap = 8 * np.spacing(np.abs(points)) + _TINY  # So that x > 0 and x ≥ 0 switch together.
        sides = (_run(steps, points + way * gap)[1] for way in (-1, 1))
        left, right = (_run(steps, points, _TERMS, side)[0] for side in sides)
        sizes = np.maximum(np.abs(left), np.abs(right))
        rounding = np.minimum(8 * gap * sizes[1:], 1e-6 * np.maximum(sizes[:-1], 1))
        rounding[1:] += 1e-14 * np.sqrt(sizes[:-2] * sizes[2:])  # A term that cancels to 0
        joined = np.abs(left - right)[:-1] <= 1e-12 * sizes[:-1] + rounding
        joined = (joined & np.isfinite(sizes[:-1])).all(axis=1)
    return SMOOTH if joined.all() else max(int(np.argmin(joined)) - 1, 0)


def _switches(steps: Sequence[Step]) -> Float[np.ndarray, "2 point"] | None:
    """The neighbouring floats between which a branch switches."""
    sizes = np.geomspace(1e-100, 1e100, 2001)
    grid, found = np.r_[-sizes[::-1], 0, sizes], np.empty((2, 0))
    for number, step in enumerate(steps, 1):
        if step.name not in BRANCHES:
            continue

        def side(points: np.ndarray, number: int = number) -> np.ndarray:
            return _run(steps[:number], points)[1][number]

        sides = side(grid)
        (before,) = np.nonzero(sides[1:] != sides[:-1])
        if not 0 < len(before) <= _MOST_SWITCHES:
            return None
        low, high = grid[before], grid[before + 1]
        for _ in range(64):
            middle = (low + high) / 2
            same = side(middle) == sides[before]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        found = np.c_[found, [low, high]]
        grid = np.union1d(grid, found)  # A later branch may switch close to these points.
    return found


def _run(
    steps: Sequence[Step], points: np.ndarray, terms: int = 1, sides: Sides | None = None
) -> tuple[Series, Sides]:
    """The last result's series at each point, and each branch's side, which `sides` may force."""
    one = np.eye(terms, 1) * np.ones_like(points)
    results, taken = [np.vstack([points, one[:-1]])], dict(sides or {})
    for number, (name, operands) in enumerate(steps, 1):
        inputs = [
            results[x] if isinstance(x, int) else np.where(one, float(x), 0) for x in operands
        ]
        if name in BRANCHES:
            test, pieces = BRANCHES[name]
            side = taken.setdefault(number, test(inputs[0][0], inputs[-1][0]))
            results.append(np.where(side, *pieces(one, *inputs)))
        else:
            results.append(ARITHMETIC[name](*inputs))
    return results[-1], taken


def _product(a: Series, b: Series) -> Series:
    return np.array([np.sum(a[: k + 1] * b[k::-1], axis=0) for k in range(len(a))])


def _composed(x: Series, coefficient: Callable[[int], np.ndarray]) -> Series:
    """f(x), from the k-th Taylor coefficients of f at x's value, by Horner's rule."""
    change, total = np.vstack([np.zeros_like(x[:1]), x[1:]]), np.zeros_like(x)
    for k in reversed(range(len(x))):
        total = _product(total, change)
        total[0] = coefficient(k)
    return total


def _power(x: Series, exponent: float) -> Series:
    def coefficient(k: int) -> np.ndarray:
        factor = math.prod((exponent - i) / (i + 1) for i in range(k))
        return factor * x[0] ** (exponent - k if factor else 0)

    return _composed(x, coefficient)


def _exp(x: Series, value: Callable[[np.ndarray], np.ndarray] = np.exp) -> Series:
    return _composed(x, lambda k: np.exp(x[0]) / math.factorial(k) if k else value(x[0]))


def _log(x: Series, shift: float = 0) -> Series:
    at = x[0] + shift
    return _composed(x, lambda k: -((-at) ** -k) / k if k else np.log(at))


def _tanh(x: Series) -> Series:
    slopes = [np.polynomial.Polynomial([0, 1])]  # Each derivative is a polynomial in tanh.
    for k in range(1, len(x)):
        slopes.append(slopes[-1].deriv() * np.polynomial.Polynomial([1, 0, -1]) / k)
    return _composed(x, lambda k: slopes[k](np.tanh(x[0])))


def _erf(x: Series, value: Callable[[float], float] = math.erf, sign: int = 1) -> Series:
    def coefficient(k: int) -> np.ndarray:
        if not k:
            return np.vectorize(value)(x[0])
        hermite = np.polynomial.Hermite.basis(k - 1)(-x[0])
        return sign * 2 / math.pi**0.5 * hermite * np.exp(-(x[0] ** 2)) / math.factorial(k)

    return _composed(x, coefficient)


def _truth(one: Series, *_: Series) -> tuple[Series, Series]:
    return one, 0 * one


# The second operand of a power is a constant.
POWERS = ("pow", "integer_pow")
ARITHMETIC: dict[str, Callable[..., Series]] = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "mul": _product,
    "and": _product,
    "or": np.maximum,
    "div": lambda a, b: _product(a, _power(b, -1)),
    "square": lambda x: _product(x, x),
    "sqrt": lambda x: _power(x, 0.5),
    "exp": _exp,
    "expm1": lambda x: _exp(x, np.expm1),
    "log": _log,
    "log1p": lambda x: _log(x, 1),
    "tanh": _tanh,
    "erf": _erf,
    "erfc": lambda x: _erf(x, math.erfc, -1),
    "convert_element_type": np.asarray,
    "select_n": lambda which, no, yes: np.where(which[0], yes, no),
} | dict.fromkeys(POWERS, lambda x, exponent: _power(x, exponent[0, 0]))
# The test, of the first and last operands, and the pieces where it is true and where it is false.
BRANCHES: dict[str, tuple[Callable[..., np.ndarray], Callable[..., tuple[Series, Series]]]] = {
    "lt": (np.less, _truth),
    "le": (np.less_equal, _truth),
    "gt": (np.greater, _truth),
    "ge": (np.greater_equal, _truth),
    "max": (np.greater, lambda _, a, b: (a, b)),
    "min": (np.less, lambda _, a, b: (a, b)),
    "abs": (lambda x, _: x > 0, lambda _, x: (x, -x)),
    "sign": (lambda x, _: x > 0, lambda one, _: (one, -one)),
}
