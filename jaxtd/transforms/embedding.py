"""Using a T whose θ holds all of a network's arrays with a θ that holds only some of them."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from ..values.network import Network
from ..values.value import Value


class Embedding(eqx.Module):
    """Where a network's θ lies within the longer θ of `trainable=True`."""

    longer: Float[Array, " every"]
    places: Int[Array, " m"]
    size: int = eqx.field(static=True)
    # Whether T and its flows leave the fixed arrays alone, so that nothing is lost without them.
    exact: bool = eqx.field(static=True)

    def __init__(self, value: Value, whole: Value, changes: Sequence[ArrayLike]) -> None:
        """`changes` are 𝒮, 𝒜 and T at an arbitrary θ of `whole`."""
        assert isinstance(value, Network)
        assert isinstance(whole, Network)
        constants = jax.device_put([np.zeros(value.size), np.ones(value.size)])
        zeros, ones = (whole.flatten(value.unflatten(x)) for x in constants)
        fixed, sizes = np.equal(zeros, ones), np.abs(np.asarray(changes))
        self.longer, self.places = zeros, jax.device_put(np.flatnonzero(~fixed))
        alone = (sizes[:, fixed] <= 1e-9 * sizes.max(axis=1, keepdims=True)).all()
        self.size, self.exact = value.size, bool(alone) and len(self.places) == value.size

    def is_short(self, points: ArrayLike) -> bool:
        """Whether these are the network's own θ."""
        return np.shape(points)[-1:] == (self.size,)

    def through(
        self, function: Callable[[Array], Array], points: Float[Array, "*batch m"]
    ) -> Float[Array, "*batch m"]:
        """`function` of the longer θ, with the network's fixed arrays put in and taken out."""
        if not self.exact:
            raise ValueError(
                f"T was made for a θ of all the model's {len(self.longer)} numbers, and it or its "
                f"flow moves those that are fixed in this θ of {self.size}. Make the Network with "
                "trainable=True to get the longer θ, or learn T again."
            )
        longer = jnp.broadcast_to(self.longer, (*points.shape[:-1], len(self.longer)))
        return function(longer.at[..., self.places].set(points))[..., self.places]
