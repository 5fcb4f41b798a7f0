"""The θ that a method is evaluated at: one vector, an array of them, or those of a whole run."""

from collections.abc import Callable
from typing import Protocol, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ..base.checks import real_numpy
from ..base.labelled import is_pandas


class HasTheta(Protocol):
    """The result of `simulate`, `mean_path`, `sample` or `equilibria`."""

    @property
    def theta(self) -> ArrayLike | None: ...


Parameters = ArrayLike | HasTheta


def is_run(theta: object) -> TypeGuard[HasTheta]:
    """Whether it is such a result. A Series is not, though it may have a label "theta"."""
    return hasattr(theta, "theta") and not is_pandas(theta)


def points_of(
    theta: Parameters, in_order: Callable[[str, ArrayLike], ArrayLike]
) -> Float[Array, "*batch m"]:
    """An array of θ, which may hold NaN, from such an array or from a run."""
    if is_run(theta):
        if theta.theta is None:
            raise ValueError("The run kept a summary in place of θ. Compute this in the summary.")
        theta = theta.theta
    given = in_order("theta", theta)  # pyright: ignore[reportArgumentType]
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(given)):
        return jnp.asarray(given, np.float64)
    real_numpy("theta", np.nan_to_num(np.asarray(given)))
    return jnp.asarray(np.asarray(given, np.float64))
