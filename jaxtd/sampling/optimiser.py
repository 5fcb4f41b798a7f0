"""An optax optimiser in the place of the plain step θ ← θ + α·direction."""

from typing import TYPE_CHECKING, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from .._jax.frozen import Frozen
from .._jax.kernels import is_arithmetic
from ..base.checks import complaining
from ..dynamics.flow import Flow
from .updates import Vectors

if TYPE_CHECKING:
    import optax


class Optimiser(eqx.Module):
    """Its two functions, with their numbers as leaves: a new learning rate compiles nothing.

    They take a tuple of vectors, each as `Flow.arrays` gives it. optax gets θ alone, or (θ, w).
    """

    _init: Frozen
    _update: Frozen

    @classmethod
    def for_each(cls, optimizer: "optax.GradientTransformation", flows: list[Flow]) -> list[Self]:
        """One for each flow. Those with parameters of the same shapes share theirs."""
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(
                f"optimizer must be an optax optimiser, such as optax.adam(1e-3), not "
                f"{type(optimizer).__name__}."
            )
        theta, shapes = jax.ShapeDtypeStruct((flows[0].parameter_count,), np.float64), []
        for flow in flows:
            flow.require_optimiser()
            arrays = jax.eval_shape(lambda x, flow=flow: flow.arrays(x), theta)
            shapes.append((arrays,) * flow.optimised_vectors)
        first = cls._traced_on(optimizer, shapes[0])
        return [first if like == shapes[0] else cls._traced_on(optimizer, like) for like in shapes]

    @property
    def suits_kernel(self) -> bool:
        """Whether XLA can compile it into a loop's one kernel."""
        return is_arithmetic(self._update)

    def times(self, saves: Int[np.ndarray, " time"], traced: bool) -> Float[Array, " time"]:
        """The counts of steps, since its steps stand for no time in the flow."""
        return jax.device_put(saves.astype(float))

    def init(self, vectors: Vectors) -> list[Array]:
        """Its state before the first update."""
        return self._init(vectors)

    def step(
        self, vectors: Vectors, directions: Vectors, state: list[Array]
    ) -> tuple[Vectors, list[Array]]:
        """The next vectors and state. The optimiser's gradient is minus the direction."""
        return self._update((vectors, directions, state))

    @classmethod
    def _traced_on(cls, optimizer: "optax.GradientTransformation", like: Vectors) -> Self:
        initial: PyTree = None  # The shapes of optax's state, whose leaves the loop carries.

        def init(vectors: Vectors) -> list[Array]:
            nonlocal initial
            state = optimizer.init(_parameters(vectors))
            initial = jax.tree.map(lambda x: jax.typeof(x), state)
            return jax.tree.leaves(jax.tree.map(_stored, state, initial))

        def update(arguments: tuple[Vectors, Vectors, list[Array]]) -> tuple[Vectors, list[Array]]:
            vectors, directions, leaves = arguments
            state = jax.tree.map(_restored, jax.tree.structure(initial).unflatten(leaves), initial)
            gradients = jax.tree.map(jnp.negative, _parameters(directions))
            changes, state = optimizer.update(gradients, state, _parameters(vectors))
            moved = jax.tree.map(jnp.add, vectors, changes if len(vectors) > 1 else (changes,))
            return moved, jax.tree.leaves(jax.tree.map(_stored, state, initial))

        with complaining("optimizer can't step from the rule's update and parameters alone"):
            begin = Frozen.lifted(init, like)
            return cls(begin, Frozen.lifted(update, (like, like, begin.recording.shapes)))


def _parameters(vectors: Vectors) -> PyTree:
    theta, *further = vectors
    return vectors if further else theta


def _stored(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
    """A leaf of the state as a plain array, of the one type that a loop can carry."""
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    return jnp.asarray(leaf, like.dtype)


def _restored(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(jnp.zeros((), like.dtype)))
    return leaf
