"""The Nyström method (Williams and Seeger 2001): a few landmark states stand for all.

The values of a network move in few directions, so those at the landmarks nearly fix the others.
The neural T reads only the landmarks, and so costs the same on a chain of any size.
"""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float, Int

from ..._jax.lapack import map_rows
from ..._jax.outer_products import factored_gradient
from ...processes.raw import RawProcess
from ...rules.td import TD
from ...values.factors import FactoredJacobian
from ...values.network import Network
from ...values.value import Value

_TANGENTS = 512  # random changes of V, which show how the states move together


class Landmarks(eqx.Module):
    """A value function and V* at some of the states."""

    value: Value
    states: Int[Array, " landmark"]
    true_values: Float[Array, " landmark"]

    @classmethod
    def of(cls, td: TD, states: Int[np.ndarray, " landmark"]) -> Self:
        """The landmarks of `td` at `states`."""
        return cls(td.value, *jax.device_put((states, np.asarray(td.true_values)[states])))

    def __call__(self, theta: Float[Array, " m"]) -> Float[Array, " landmark"]:
        value = self.value
        if not isinstance(value, Network):
            return value(theta)[self.states].astype(theta.dtype)
        return map_rows(lambda state: _entry(theta, value, state), self.states)

    def linearised(
        self, theta: Float[Array, " m"]
    ) -> tuple[Float[Array, " landmark"], FactoredJacobian]:
        """The values and their Jacobian, which has a block for each array of a usual network."""
        value = self.value
        if not isinstance(value, Network):
            return self(theta), FactoredJacobian.of([(jax.jacrev(self.__call__)(theta),)])
        shapes = jax.tree.map(_shape_of, (theta, value, self.states[0]))
        if value._calls_lapack or not (factored := factored_gradient(_entry, (), *shapes)):
            with_gradient = jax.value_and_grad(_entry)
            values, rows = map_rows(lambda state: with_gradient(theta, value, state), self.states)
            return values, FactoredJacobian.of([(rows,)])
        found = jax.vmap(factored, (None, None, 0))(theta, value, self.states)
        values, pieces = jax.tree.map(lambda x: x[:, 0], found)
        return values, FactoredJacobian.of(pieces)


class Interpolation(NamedTuple):
    """The states in the order of a pivoted QR decomposition, and the changes of V behind it."""

    order: Int[np.ndarray, " n"]
    tangents: Float[np.ndarray, "sample n"]

    @classmethod
    def fitted(
        cls, td: TD, points: Float[np.ndarray, "point m"], random: np.random.Generator
    ) -> Self:
        """From the changes of V that random changes of θ make at some of `points`."""
        chosen = points[random.integers(len(points), size=_TANGENTS)]
        tangents = np.asarray(_tangents(td.value, chosen, random.normal(size=chosen.shape)))
        tangents = np.where(np.isfinite(tangents), tangents, 0)
        weights = np.abs(td.symmetric.matrix().diagonal()) ** 0.25
        *_, order = scipy.linalg.qr(tangents * weights, mode="r", pivoting=True)
        return cls(np.asarray(order), tangents)

    def matrix(self, count: int, cutoff: float) -> Float[np.ndarray, "n landmark"]:
        """P, which gives a change of all values from that at the first `count` states."""
        if count >= len(self.order):
            return np.eye(len(self.order))[:, self.order]
        known = self.tangents[:, self.order[:count]]
        return np.linalg.lstsq(known, self.tangents, rcond=cutoff)[0].T

    def projected(self, td: TD, count: int) -> TD | None:
        """The Galerkin projection of `td`, with A replaced by PᵀAP, if it has such a form."""
        value = td.value
        if not isinstance(value, Network) or value._outputs:
            return None
        basis, whole = self.matrix(count, 1e-12), td.operator.matrix()
        matrix = basis.T @ (whole @ basis)
        target = np.linalg.lstsq(matrix, basis.T @ (whole @ np.asarray(td.true_values)))[0]
        features = jax.device_put(np.asarray(value.features)[self.order[:count]])
        few = value._replaced(features=features, state_count=count)
        return TD(RawProcess(matrix, target), few, weight_decay=td.weight_decay)


def _entry(theta: Array, network: Network, state: Array) -> Float[Array, ""]:
    return network._entry(network._split(theta), state).astype(theta.dtype)


def _shape_of(array: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jnp.shape(array), jnp.result_type(array))


@jax.jit
@jax.default_matmul_precision("highest")
def _tangents(value: Value, points: Array, changes: Array) -> Float[Array, "sample n"]:
    return jax.lax.map(lambda pair: jax.jvp(value, pair[:1], pair[1:])[1], (points, changes))
