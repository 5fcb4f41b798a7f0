"""The direction of one update: the mean field, one transition's update, or a minibatch's mean."""

import abc
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._jax.wrapped import Jittable
from ..dynamics.flow import Flow
from ..dynamics.stiff_part import Coupling
from ..rules.direction import Direction, Sum, stepped
from ..rules.pointwise import Find, Pointwise
from ..rules.rule import Rule
from .draws import Seeds, substream
from .sampler import Sampler

Vectors = tuple[PyTree, ...]  # θ and any further state


class Found(NamedTuple):
    """Each vector's direction, the next memory, and a number that is huge or NaN on failure."""

    directions: list[Sum]
    memory: PyTree
    magnitude: Float[Array, ""]


class Updates(Jittable):
    """The source of a run's directions. Its `flow` also says what follows each update.

    Attributes:
        in_kernel: whether the steps between two saves are compiled whole, by `kernel_loop`.
    """

    flow: eqx.AbstractVar[Flow]
    in_kernel: eqx.AbstractVar[bool]

    def prepared(self) -> Self:
        """With what does not depend on the state computed now, and not in each step."""
        return self

    @abc.abstractmethod
    def shaped(self, vector: Float[Array, " m"]) -> PyTree:
        """θ or a further vector in the form that is fastest to update, perhaps padded."""

    @abc.abstractmethod
    def initial_memory(self, theta: Float[Array, " m"], seeds: Seeds) -> PyTree:
        """What is carried from one update to the next, before the first."""

    @abc.abstractmethod
    def __call__(self, vectors: Vectors, memory: PyTree, seeds: Seeds, count: Array) -> Found:
        """The update of the `shaped` vectors that follows `count` others."""


class MeanUpdates(Updates):
    """The field itself."""

    flow: Flow
    in_kernel: ClassVar[bool] = False  # pyright: ignore[reportIncompatibleVariableOverride]

    def prepared(self) -> Self:
        return self._replaced(flow=self.flow.prepared())

    def shaped(self, vector: Float[Array, " m"]) -> PyTree:
        return vector

    def initial_memory(self, theta: Float[Array, " m"], seeds: Seeds) -> None:
        return None

    def __call__(self, vectors: Vectors, memory: None, seeds: Seeds, count: Array) -> Found:
        state = jnp.concatenate(vectors)
        parts = self.flow.split(self.flow(state))
        return Found([[(1.0, part)] for part in parts if part is not None], None, largest(state))


class SampledUpdates(Updates):
    """The rule's update on one transition, or its mean over a minibatch of them.

    Attributes:
        coupling: the multiples of the vectors themselves that are not 0, such as weight decay.
        batch: each member of a minibatch has its own trajectory, and its own memory.
    """

    flow: Rule  # pyright: ignore[reportIncompatibleVariableOverride]
    sampler: Sampler
    coupling: Coupling
    batch: int = eqx.field(static=True)
    in_kernel: bool = eqx.field(static=True)

    def shaped(self, vector: Float[Array, " m"]) -> PyTree:
        return self.flow.pointwise(vector, self.in_kernel).parameters

    def initial_memory(self, theta: Float[Array, " m"], seeds: Seeds) -> PyTree:
        rule = self.flow
        trace = rule.initial_memory(rule.pointwise(theta, False)) if rule.has_memory else None

        def one(seeds: Seeds, member: Array | int) -> PyTree:
            return self.sampler.begin(seeds, 0, member), trace

        if self.batch == 1:
            return one(seeds, 0)
        return jax.vmap(one)(self._members(seeds), jnp.arange(self.batch))

    def __call__(self, vectors: Vectors, memory: PyTree, seeds: Seeds, count: Array) -> Found:
        rule, theta, further = self.flow, *(*vectors, None)[:2]
        v = rule.pointwise(jnp.zeros(rule.parameter_count), self.in_kernel).at(theta)

        def one(member: tuple[PyTree, Seeds]) -> tuple[tuple[Direction, ...], PyTree]:
            (row, trace), seeds = member
            transition = self.sampler.transition(seeds, count, row)
            directions, trace = rule.update(v, further, transition, trace)
            magnitude = jnp.asarray(sum(each.magnitude for each in directions))
            return directions, ((self.sampler.after(seeds, count, row), trace), magnitude)

        if self.batch == 1:
            directions, (memory, magnitude) = one((memory, seeds))
            sums = v.sums(directions)
        elif self.in_kernel:
            sums, memory, magnitude = self._in_turn(v, one, (memory, self._members(seeds)))
        else:
            members = memory, self._members(seeds)
            sums, (memory, magnitudes) = v.means(one, members, rule.optimised_vectors)
            magnitude = magnitudes.mean()
        sums += [[] for _ in vectors[len(sums) :]]
        for (changed, source), factor in self.coupling.items():
            sums[changed].append((factor, vectors[source]))
        return Found(sums, memory, magnitude)

    def _in_turn(self, v: Pointwise, one: Find, members: PyTree) -> Found:
        """A minibatch's mean, added up member by member. XLA's own sum calls a library."""

        def add(carry: tuple[list[PyTree], Array], member: PyTree) -> tuple[PyTree, PyTree]:
            directions, (memory, magnitude) = one(member)
            pairs = zip(carry[0], v.sums(directions), strict=True)
            totals = [stepped(total, 1.0, terms) for total, terms in pairs]
            return (totals, carry[1] + magnitude), memory

        zeros = [jnp.zeros_like(v.parameters)] * self.flow.optimised_vectors
        (totals, magnitude), memory = jax.lax.scan(add, (zeros, jnp.zeros(())), members)
        return Found([[(1 / self.batch, x)] for x in totals], memory, magnitude / self.batch)

    def _members(self, seeds: Seeds) -> Seeds:
        first, second = (substream(seed, 1 + jnp.arange(self.batch)) for seed in seeds)
        return first, second


def flat(vector: PyTree, m: int) -> Float[Array, " m"]:
    """The m numbers that a vector in any form stands for, without its padding."""
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(vector)])[:m]


def largest(vector: Float[Array, " size"]) -> Float[Array, ""]:
    """The largest magnitude, or NaN if any entry is, which a vectorised maximum can drop."""
    sizes = jnp.abs(vector)
    return jnp.where(jnp.isnan(sizes.sum()), np.nan, sizes.max())
