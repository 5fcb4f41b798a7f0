"""Checks that turn bad input into an error naming its cause, before anything compiles."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import SupportsIndex, cast

import jax
import numpy as np
from jaxtyping import Array, PyTree

from .._jax.tracing import is_traced as is_traced


def require_float64() -> None:
    """Fail unless JAX computes in float64."""
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise RuntimeError(
            "jaxtd needs float64, which is off: the effect it measures is O(h²), and float32 "
            "rounding hides it. Put this line before any array or model is made:\n"
            '    jax.config.update("jax_enable_x64", True)'
        )


def finite(array: np.ndarray) -> np.ndarray:
    """Whether each member of a batch is finite throughout."""
    return np.asarray(np.isfinite(array).all(axis=tuple(range(1, array.ndim))))


def real_array(name: str, value: object) -> Array:
    """`value` as a float64 array, refused if it holds anything but finite real numbers.

    The numbers in a traced value can't be seen, so only its type is converted.
    """
    require_float64()
    if is_traced(value):
        return jax.numpy.asarray(value, dtype=np.float64)
    with jax.ensure_compile_time_eval():
        return jax.device_put(real_numpy(name, value))


def real_numpy(name: str, value: object) -> np.ndarray:
    """`value` as a new NumPy float64 array, refused if it holds anything but finite reals."""
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        where = f"{name}{list(index)}" if index else name
        found = "NaN" if np.isnan(array[index]) else array[index]
        raise ValueError(f"{where} is {found}: every entry of {name} must be finite.")
    return array


def output_shapes(function: Callable[[Array], PyTree], argument: PyTree, complaint: str) -> PyTree:
    """The shapes that a user's `function` returns, or `complaint` with the reason that it fails."""
    with complaining(complaint):
        return jax.eval_shape(lambda x: function(x), argument)  # A module may not be hashable.


@contextmanager
def complaining(complaint: str, *others: type[Exception]) -> Iterator[None]:
    """Put `complaint` in front of the error that a user's function raises on a wrong argument."""
    try:
        yield
    except (TypeError, ValueError, IndexError, RuntimeError, *others) as error:
        raise ValueError(f"{complaint}: {error}") from error


def positive_number(name: str, value: object) -> float:
    """`value` as a float, refused unless it is one finite number above 0."""
    number = real_numpy(name, value)
    if number.ndim or number <= 0:
        raise ValueError(f"{name} must be one positive number, not {value!r}.")
    return float(number)


def count(name: str, value: object, least: int = 1) -> int:
    """`value` as an int, refused unless it is a whole number of at least `least`."""
    try:
        number = operator.index(cast(SupportsIndex, value))
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}.") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number
