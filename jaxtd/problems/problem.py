"""What each built-in problem returns."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ..dynamics.bracket import Field
from ..dynamics.td import TD
from ..processes.process import Process


class Problem(NamedTuple):
    """A `TD`, the θ₀ that its source starts from, and an exact T if it comes with one."""

    td: TD
    start: Float[np.ndarray, " m"]
    transform: Field | None = None

    @property
    def process(self) -> Process:
        """The process of `td`, to pair with another value function."""
        return self.td.process

    @property
    def features(self) -> Float[Array, "n features"] | None:
        """A row of features for each state, or None if the values are a formula."""
        return getattr(self.td.value, "features", None)
