"""Tabular values and linear function approximation."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..base.checks import count, real_array
from ..base.labelled import Labels, is_pandas, row_labels, unlabelled
from .rows import Features, WithFeatures
from .value import Value, of_any_theta


class Tabular(Value):
    """V(θ) = θ: one parameter for each of `size` states."""

    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    smoothness: int = eqx.field(default=3, static=True)

    def __init__(self, size: int) -> None:
        self.size = self.state_count = count("size", size)

    @of_any_theta
    def __call__(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n"]:
        return theta


class Linear(WithFeatures):
    """V(θ) = Φθ, where row s of `features` (Φ) describes state s.

    Features of shape [n, A, m] give action values, with a row for each state and action.
    """

    features: Float[Array, "n m"]
    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    _rows: Labels | None = eqx.field(static=True, repr=False)
    _columns: Labels | None = eqx.field(static=True, repr=False)
    smoothness: int = eqx.field(default=3, static=True)

    def __init__(self, features: Features) -> None:
        self._columns = row_labels(features.T) if is_pandas(features) else None
        features, self._rows = unlabelled(features)
        self.features = real_array("features", features)
        if self.features.ndim not in (2, 3) or self.features.size == 0:
            raise ValueError(
                f"features has shape {self.features.shape}: it must be a matrix with a row for "
                "each state and at least one column, or [states, actions, m] for action values."
            )
        self.state_count, *actions, self.size = self.features.shape
        self.actions = actions[0] if actions else None

    @of_any_theta
    def __call__(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n"]:
        return self.features @ theta

    def jacobian(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n m"]:
        if batch := np.shape(theta)[:-1]:
            return jnp.broadcast_to(self.features, (*batch, *self.features.shape))
        return self.features
