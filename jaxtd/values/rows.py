"""Value functions with a row of features for each state, which a DataFrame gives under labels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, TypeAlias

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from ..base.checks import is_traced
from ..base.labelled import Labels, places
from .value import Value

if TYPE_CHECKING:
    import pandas

Features: TypeAlias = "ArrayLike | Sequence[object] | pandas.DataFrame | pandas.Series"


class WithFeatures(Value):
    """A `Value` whose state s is described by row s of `features`."""

    features: eqx.AbstractVar[Array]
    _rows: eqx.AbstractVar[Labels | None]

    @property
    def labelled(self) -> bool:
        """Whether the features came with labels, which are still to be matched to a chain's."""
        return self._rows is not None

    def for_states(self, states: Labels) -> Self:
        """The same function on `states`, in their order. Rows of other states are left out."""
        found = places("features", self._rows or (), states, spare=True)
        features = self.features
        rows = features[found] if is_traced(features) else np.asarray(features)[found]
        with jax.ensure_compile_time_eval():
            return self._replaced(features=jax.device_put(rows), state_count=len(rows), _rows=None)
