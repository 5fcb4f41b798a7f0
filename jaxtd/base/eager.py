"""One compiled call for a function of a point, where JAX would dispatch each operation alone."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeVar, cast

import equinox as eqx
import jax.numpy as jnp

from .._jax.frozen import frozen
from .checks import is_traced, real_array

_Function = TypeVar("_Function", bound=Callable[..., object])


def compiled_if_eager(function: _Function) -> _Function:
    """`function`, whose last argument is a point. A traced point just joins its trace."""
    compiled, signature = eqx.filter_jit(function), inspect.signature(function)

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> object:
        given = signature.bind(*args, **kwargs).arguments
        *others, point = given.values()
        if is_traced(point):
            return function(*others, jnp.asarray(point))
        point = real_array(list(given)[-1], point)
        return compiled(*(frozen(x, point.shape) if callable(x) else x for x in others), point)

    return cast(_Function, call)
