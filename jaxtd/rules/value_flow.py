"""The mean flow θ̇ = ∇V(θ)ᵀu − λθ of a rule that learns a value function V.

The signal u is a function of the values. For TD it is the TD errors, weighted by how often each
state is updated. λ is the weight decay.
"""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..dynamics.flow import Flow, State
from ..dynamics.stiff_part import Coupling, Product, StiffPart, block_diagonal, coupled
from ..values.linearisation import Linearisation, column_cost, linearise
from ..values.network import Network
from ..values.value import Value


class ValueFlow(Flow):
    """A flow given by its signal, from which both the field and the stiff part follow.

    A rule with further state has a second vector of θ's length, and a second row of outputs.
    """

    value: eqx.AbstractVar[Value]
    true_values: eqx.AbstractVar[Float[Array, " n"]]
    weight_decay: eqx.AbstractVar[Float[Array, ""]]

    @abc.abstractmethod
    def mean_signal(self, values: Float[Array, "*vector n"]) -> Float[Array, "*vector n"]:
        """The u in θ̇ = ∇Vᵀu, from the values of all states."""

    @property
    def size(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.vectors * self.value.size

    @property
    def vectors(self) -> int:
        """How many vectors of θ's length the state holds."""
        return 1

    @property
    def parameter_count(self) -> int:
        return self.value.size

    @property
    def output_count(self) -> int:
        return self.value.state_count

    @property
    def smoothness(self) -> int:
        return self.value.smoothness

    def __call__(self, state: State) -> State:
        outputs, velocity = self._outputs(state)
        return velocity(self._signal(outputs)) + coupled(self.coupling(), state, self.vectors)

    def coupling(self) -> Coupling:
        """The terms of the field that are multiples of θ or of the further state."""
        return {(0, 0): -self.weight_decay}

    def stiff_part(self) -> StiffPart:
        return StiffPart(
            self._outputs,
            self._signal,
            self._linearised,
            self.coupling(),
            self._influence(),
            column_cost(self.value),
            self.vectors,
            self.optimised_vectors,
        )

    def arrays(self, theta: Float[Array, " m"]) -> PyTree[Array]:
        return self.value._split(theta) if isinstance(self.value, Network) else theta

    @abc.abstractmethod
    def _influence(self) -> Float[Array, " n"]:
        """How much each state's value counts in the signal."""

    def _owner(self) -> str:
        return "the value function"

    def _outputs(self, state: State) -> tuple[Array, Product]:
        values, pull_back = jax.vjp(self.value, state)
        return values, lambda signal: pull_back(signal)[0]

    def _signal(self, outputs: Array) -> Array:
        rows = outputs if self.vectors == 1 else outputs.reshape(self.vectors, -1)
        signal = self.mean_signal(rows)
        if jnp.size(signal) != (needed := self.optimised_vectors * self.output_count):
            raise ValueError(
                f"{type(self).__name__}.mean_signal returns shape {jnp.shape(signal)}, but must "
                f"return {needed} numbers: one for each state."
            )
        return signal.ravel()

    def _linearised(self, state: State, transposed: bool) -> Linearisation:
        counts = self.vectors, self.optimised_vectors
        blocks = [linearise(self.value, part) for part in self.split(state) if part is not None]
        return block_diagonal(blocks, *(counts[::-1] if transposed else counts))

    def _expected_distance(self, start: State, horizon: Float[Array, ""]) -> Float[Array, ""]:
        """A Gauss-Newton estimate of how far θ will move.

        It is raised where V and V* nearly cancel, since rounding then makes the field noisy.
        """
        outputs, velocity = self._outputs(start)
        error, signal = self.true_values - outputs[: self.output_count], self._signal(outputs)
        sizes = error, signal, velocity(signal), self.true_values
        error, signal, speed, target = (jnp.abs(x).max() for x in sizes)
        distance = jnp.minimum(error * signal / speed, horizon * speed)  # ‖∇V‖ ≈ speed / signal
        return distance * jnp.maximum(target / error, 1)
