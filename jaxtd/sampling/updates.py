"""One discrete update of a run: along the mean field, or on sampled transitions."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._jax.wrapped import Jittable
from ..dynamics.flow import Flow
from ..dynamics.stiff_part import Coupling
from ..rules.direction import Sum
from ..rules.pointwise import Pointwise
from ..rules.rule import Rule
from .draws import Seeds, substream
from .sampler import Sampler

Vectors = tuple[PyTree, ...]  # θ and any further state, each in the form that `shaped` gives


class Found(NamedTuple):
    """Each vector's direction, the next memory, and a number that is huge or NaN on failure."""

    directions: list[Sum]
    memory: PyTree
    size: Float[Array, ""]


class Updates(Jittable):
    """The source of a run's directions. Its `flow` also says what follows each update."""

    flow: eqx.AbstractVar[Flow]

    @abc.abstractmethod
    def shaped(self, vector: Float[Array, " m"]) -> PyTree:
        """θ or a further vector in the form that is fastest to update, perhaps padded."""

    @abc.abstractmethod
    def initial_memory(self, theta: Float[Array, " m"], seeds: Seeds) -> PyTree:
        """What is carried from one update to the next, before the first."""

    @abc.abstractmethod
    def __call__(self, vectors: Vectors, memory: PyTree, seeds: Seeds, count: Array) -> Found:
        """The update that follows `count` others."""


class MeanUpdates(Updates):
    """The field itself."""

    flow: Flow

    def shaped(self, vector: Float[Array, " m"]) -> PyTree:
        return vector

    def initial_memory(self, theta: Float[Array, " m"], seeds: Seeds) -> None:
        return None

    def __call__(self, vectors: Vectors, memory: None, seeds: Seeds, count: Array) -> Found:
        state = jnp.concatenate(vectors)
        parts = [x for x in self.flow.split(self.flow(state)) if x is not None]
        return Found([[(1.0, part)] for part in parts], None, largest(state))


class SampledUpdates(Updates):
    """The rule's update on one transition, or its mean over a minibatch of them.

    Attributes:
        coupling: the multiples of the vectors themselves that are not 0, such as weight decay.
        batch: each member of a minibatch has its own trajectory, and its own memory.
        in_kernel: whether the loop is compiled whole.
    """

    flow: Rule  # pyright: ignore[reportIncompatibleVariableOverride]
    sampler: Sampler
    coupling: Coupling
    batch: int = eqx.field(static=True)
    in_kernel: bool = eqx.field(static=True)

    def shaped(self, vector: Float[Array, " m"]) -> PyTree:
        return self.flow.pointwise(vector, self.in_kernel).parameters

    def initial_memory(self, theta: Float[Array, " m"], seeds: Seeds) -> PyTree:
        def one(seeds: Seeds, member: Array | int) -> PyTree:
            kept = rule.initial_memory(rule.pointwise(theta, False)) if rule.has_memory else None
            return self.sampler.begin(seeds, 0, member), kept

        rule = self.flow
        if self.batch == 1:
            return one(seeds, 0)
        return jax.vmap(one)(self._members(seeds), jnp.arange(self.batch))

    def __call__(self, vectors: Vectors, memory: PyTree, seeds: Seeds, count: Array) -> Found:
        like = np.zeros(self.flow.parameter_count)
        v = self.flow.pointwise(like, self.in_kernel).at(vectors[0])  # pyright: ignore[reportArgumentType]
        if self.batch == 1:
            directions, memory = self._one(v, vectors, memory, seeds, count)
            found = Found(v.sums(directions), memory, jnp.asarray(sum(x.size for x in directions)))
        else:
            found = self._mean(v, vectors, memory, seeds, count)
        sums = found.directions + [[] for _ in vectors[len(found.directions) :]]
        for (row, column), factor in self.coupling.items():
            sums[row] = [*sums[row], (factor, vectors[column])]
        return found._replace(directions=sums)

    def _one(
        self, v: Pointwise, vectors: Vectors, memory: PyTree, seeds: Seeds, count: Array
    ) -> tuple[PyTree, PyTree]:
        row, kept = memory
        transition = self.sampler.transition(seeds, count, row)
        directions, kept = self.flow.update(v, (*vectors, None)[1], transition, kept)
        return directions, (self.sampler.after(seeds, count, row), kept)

    def _mean(
        self, v: Pointwise, vectors: Vectors, memory: PyTree, seeds: Seeds, count: Array
    ) -> Found:
        """One backward pass finds the mean, without forming each transition's gradient."""

        def one(copies: Vectors, memory: PyTree, seeds: Seeds) -> PyTree:
            directions, memory = self._one(v, vectors, memory, seeds, count)
            pairs = zip(copies, directions, strict=True)
            potential = sum(v.at(copy).potential(direction) for copy, direction in pairs)
            return potential, (memory, sum(direction.size for direction in directions))

        def mean(copies: Vectors) -> PyTree:
            potentials, rest = jax.vmap(one, (None, 0, 0))(copies, memory, self._members(seeds))
            return potentials.mean(), rest

        copies = (vectors[0],) * self.flow.optimised_vectors
        means, (memory, sizes) = jax.grad(mean, has_aux=True)(copies)
        return Found([[(1.0, each)] for each in means], memory, sizes.mean())

    def _members(self, seeds: Seeds) -> Seeds:
        first, second = (substream(seed, 1 + jnp.arange(self.batch)) for seed in seeds)
        return first, second


def largest(vector: Array) -> Float[Array, ""]:
    """The largest magnitude, or NaN if any entry is, which a vectorised maximum can drop."""
    return jnp.where(jnp.isnan(vector).any(), np.nan, jnp.max(jnp.abs(vector)))
