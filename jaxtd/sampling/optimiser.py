"""An optax optimiser in the place of the plain step θ ← θ + α·direction."""

from typing import TYPE_CHECKING, Self

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from .._jax.frozen import Frozen
from ..base.checks import complaining

if TYPE_CHECKING:
    import optax


class Optimiser(eqx.Module):
    """Its two functions, with their numbers as leaves: a new learning rate compiles nothing."""

    _init: Frozen
    _update: Frozen

    @classmethod
    def of(cls, optimizer: "optax.GradientTransformation", like: PyTree) -> Self:
        """For parameters with the shapes `like`."""
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(
                f"optimizer must be an optax optimiser, such as optax.adam(1e-3), not "
                f"{type(optimizer).__name__}."
            )

        def update(arguments: PyTree) -> PyTree:
            gradients, state, parameters = arguments
            changes, later = optimizer.update(gradients, state, parameters)
            # A loop keeps each array's type, which some optimisers change in their first update.
            later = jax.tree.map(lambda new, old: jax.numpy.asarray(new, old.dtype), later, state)
            return eqx.apply_updates(parameters, changes), later

        def init(parameters: PyTree) -> PyTree:
            return jax.tree.map(_widened, optimizer.init(parameters))

        with complaining("optimizer can't step from the rule's update alone, without a loss"):
            begin = Frozen.lifted(init, like)
            return cls(begin, Frozen.lifted(update, (like, begin.recording.shapes, like)))

    @property
    def like(self) -> PyTree:
        """The shapes of the parameters."""
        return self._update.recording.shapes[0]

    def init(self, parameters: PyTree) -> PyTree:
        """Its state before the first update."""
        return self._init(parameters)

    def step(self, parameters: PyTree, direction: PyTree, state: PyTree) -> tuple[PyTree, PyTree]:
        """The next parameters and state. The optimiser's gradient is minus the direction."""
        return self._update((jax.tree.map(jax.numpy.negative, direction), state, parameters))


def _widened(leaf: Array) -> Array:
    """Not weakly typed, so that the first call's state is like every later one's."""
    return jax.numpy.asarray(leaf, jax.numpy.result_type(leaf))
